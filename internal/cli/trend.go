package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxTrendRows is about the height of a terminal. The JSON has every point.
const maxTrendRows = 20

// Trend prints a running pool's totals over time, and how long fixes have taken.
type Trend struct {
	Client                 client.Client
	Filter                 api.Filter
	Since, GroupBy, Format string
}

// Run fails if the pool is incomplete now, or if the filter names something that does not exist.
func (t *Trend) Run(ctx context.Context, streams Streams) error {
	if _, err := api.ParseSince(t.Since, time.Now()); err != nil {
		return fmt.Errorf("--%w", err)
	}
	query := t.Filter.Values()
	query.Set("since", t.Since)
	query.Set("groupBy", t.GroupBy)
	trend, err := t.Client.Trend(ctx, query)
	if err != nil {
		return err
	}
	if t.Format == Table {
		printTrend(streams.Out, trend)
	} else if err := encodeOutput(streams.Out, t.Format, trend); err != nil {
		return err
	}
	return concludeFiltered(streams.Err, describeFixes(trend.Fixes), withGapIfIncomplete(trend.Complete, trend.Problems))
}

func printTrend(out io.Writer, trend api.Trend) {
	points, present := sampled(trend.Points), map[string]bool{}
	for _, point := range points {
		for name := range point.Groups {
			present[name] = true
		}
	}
	groups := slices.SortedFunc(maps.Keys(present), compareGroups)
	rows := [][]string{slices.Concat([]string{"TIME", "OPEN"}, groups, []string{"EXEMPT", "AUDIT"})}
	for _, point := range points {
		cell := func(n int) string { return map[bool]string{true: strconv.Itoa(n), false: "?"}[point.Actions != nil] }
		open, cells := 0, []string{}
		for _, group := range groups {
			open, cells = open+point.Groups[group], append(cells, cell(point.Groups[group]))
		}
		state := map[bool]string{true: "complete", false: "INCOMPLETE"}[point.Complete]
		rows = append(rows,
			slices.Concat([]string{point.Time.Format(time.RFC3339), cell(open)}, cells, []string{cell(point.Exempt), state}))
	}
	if len(points) > 0 {
		printTable(out, rows)
	}
}

// compareGroups puts severities in their order, and other names in that of the alphabet.
func compareGroups(a, b string) int {
	return cmp.Or(cmp.Compare(finding.Severity(b).Rank(), finding.Severity(a).Rank()), cmp.Compare(a, b))
}

// sampled keeps the first point, and the last in each of some equal intervals.
func sampled(points []api.TrendPoint) (kept []api.TrendPoint) {
	if len(points) <= maxTrendRows {
		return points
	}
	start := points[0].Time
	interval := points[len(points)-1].Time.Sub(start)/(maxTrendRows-1) + 1
	for i, point := range points {
		if i == 0 || i == len(points)-1 || point.Time.Sub(start)/interval != points[i+1].Time.Sub(start)/interval {
			kept = append(kept, point)
		}
	}
	return kept
}

// describeFixes is like "5 violations fixed, on average after 2h (high), 3d (low)".
func describeFixes(bySeverity map[string]api.Fixes) string {
	var means []string
	count := 0
	for _, severity := range slices.SortedFunc(maps.Keys(bySeverity), compareGroups) {
		fixes := bySeverity[severity]
		count += fixes.Count
		means = append(means, fmt.Sprintf("%s (%s)", model.Duration(time.Duration(fixes.MeanSeconds)*time.Second), severity))
	}
	if count == 0 {
		return "nothing fixed in this time"
	}
	return counted(count, "violation") + " fixed, on average after " + printable(strings.Join(means, ", "))
}
