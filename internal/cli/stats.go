package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// printStats prints what each constraint has cost and what it reads, with the slowest first.
func printStats(out io.Writer, constraints []*policy.Constraint) {
	constraints = slices.DeleteFunc(slices.Clone(constraints), func(c *policy.Constraint) bool { return c.Err != nil })
	slices.SortStableFunc(constraints, func(a, b *policy.Constraint) int { return cmp.Compare(b.Cost().Time, a.Cost().Time) })
	rows := [][]string{{"CONSTRAINT", "TIME", "EVALUATIONS", "REMEMBERED", "HIT RATE"}}
	for _, c := range constraints {
		cost := c.Cost()
		rate := "-"
		if all := cost.CacheHits + cost.Evaluations; all > 0 {
			rate = fmt.Sprintf("%d%%", 100*cost.CacheHits/all)
		}
		rows = append(rows, []string{
			c.String(), cost.Time.Round(100 * time.Microsecond).String(),
			strconv.FormatInt(cost.Evaluations, 10), strconv.FormatInt(cost.CacheHits, 10), rate,
		})
	}
	printTable(out, rows)
	for _, c := range constraints {
		explanation := c.Explain()
		fmt.Fprintf(out, "\n%s\n", printable(c.String()))
		line := func(label string, items ...string) {
			if len(items) > 0 {
				fmt.Fprintf(out, "  %s: %s\n", label, printable(strings.Join(items, ", ")))
			}
		}
		line("reads", explanation.Decisive...)
		line("reads when it fails", explanation.Reported...)
		if explanation.Indexes > 0 {
			line("indexed", counted(explanation.Indexes, "scan")+" of the inventory")
		}
		for _, obstacle := range explanation.Obstacles {
			line("no shortcut", obstacle)
		}
	}
	fmt.Fprintln(out)
}
