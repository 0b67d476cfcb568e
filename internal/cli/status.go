package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Status prints the status of a running pool.
type Status struct {
	Client client.Client
	Format string
	// Compare prints each constraint's total beside the total in its status, which Gatekeeper's audit has written.
	Compare bool
}

// Run fails if the pool is incomplete, or with Compare unless all totals are the same.
func (s *Status) Run(ctx context.Context, streams Streams) error {
	status, err := s.Client.Status(ctx)
	if err != nil {
		return err
	}
	switch {
	case s.Format != Table:
		err = encodeOutput(streams.Out, s.Format, status)
	case s.Compare:
		printComparison(streams.Out, status)
	default:
		printStatus(streams.Out, status)
	}
	switch {
	case err != nil:
		return err
	case !status.Complete:
		return errGapOrFailure
	case s.Compare:
		return comparisonError(gatekeepers(status.Constraints))
	}
	return nil
}

func printStatus(out io.Writer, status api.Status) {
	coverage := completeness(status.Problems)
	if !status.Complete && !status.LastComplete.IsZero() {
		coverage += "; last complete at " + status.LastComplete.Format(time.RFC3339)
	}
	total := "not ready"
	if status.Violations != nil {
		total = describeTotal(*status.Violations, status.Errors, status.Exempt, status.Stale)
	}
	leader := cmp.Or(status.Leader, "none")
	if status.PoolUnknown {
		leader = "unknown"
	}
	header := [][]string{{"Audit:", coverage}, {"Violations:", total}}
	var severities []string
	for _, severity := range finding.Severities() {
		if n := status.Severities[severity]; n > 0 {
			severities = append(severities, fmt.Sprint(n, " ", severity))
		}
	}
	if len(severities) > 0 {
		header = append(header, []string{"Severities:", strings.Join(severities, ", ")})
	}
	if status.Viewer == "" {
		header = append(header, []string{"Leader:", leader})
	}
	printTable(out, header)

	workers := [][]string{{"WORKER", "SHARDS", "SLICES", "OBJECTS"}}
	for _, w := range status.Workers {
		workers = append(workers, []string{w.ID, strconv.Itoa(w.Shards), strconv.Itoa(w.Slices), strconv.Itoa(w.Objects)})
	}
	kinds := [][]string{{"KIND", "SLICES", "OBJECTS", "READER"}}
	for _, k := range status.Kinds {
		name := strings.TrimSpace(k.String() + " " + k.Selection.String())
		objects := strconv.Itoa(k.Objects) + staleMark(k.Stale)
		kinds = append(kinds, []string{name, strconv.Itoa(k.Slices), objects, cmp.Or(k.Reader, "none")})
	}
	constraints := [][]string{{"CONSTRAINT", "VIOLATIONS"}}
	for _, c := range status.Constraints {
		constraints = append(constraints, []string{c.String(), describeTotal(c.Violations, c.Errors, c.Exempt, c.Stale)})
	}
	opas := [][]string{{"OPA", "FED BY", "WHOLE", "REVISION", "LAG", "ERROR"}}
	for _, o := range status.OPAs {
		revision := o.Revision[strings.LastIndex(o.Revision, ":")+1:]
		opas = append(opas, []string{
			o.ID, cmp.Or(o.Bundle, "push"), strconv.FormatBool(o.Loaded), cmp.Or(revision, "-"),
			fmt.Sprintf("%.1fs", o.LagSeconds), cmp.Or(o.Error, "-"),
		})
	}
	targets := [][]string{{"NOTIFYING", "TYPE", "QUEUED", "LAST DELIVERY", "ERROR"}}
	for _, t := range status.Notifications {
		delivered := "-"
		if !t.LastDelivery.IsZero() {
			delivered = t.LastDelivery.Format(time.RFC3339)
		}
		targets = append(targets, []string{t.Name, t.Type, strconv.Itoa(t.Queued), delivered, cmp.Or(t.Error, "-")})
	}
	for _, rows := range [][][]string{workers, kinds, constraints, opas, targets} {
		if len(rows) > 1 {
			fmt.Fprintln(out)
			printTable(out, rows)
		}
	}
	if len(status.Problems) > 0 {
		fmt.Fprintln(out)
		printProblems(out, status.Problems)
	}
}

func describeTotal(violations, errors, exempt int, stale bool) string {
	text := strconv.Itoa(violations) + failedEvaluations(", with ", errors)
	if exempt > 0 {
		text += fmt.Sprintf(", %d of them exempt", exempt)
	}
	return text + staleMark(stale)
}

func staleMark(stale bool) string {
	if stale {
		return " (stale)"
	}
	return ""
}
