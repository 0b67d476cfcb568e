package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
)

// comparison is how a constraint's total stands to the one in its status.
type comparison string

const (
	same      comparison = "same"
	different comparison = "DIFFERENT"
	unwritten comparison = "no total in its status"
	// ownStatus can only agree, and so shows nothing.
	ownStatus comparison = "written by Shardkeeper"
)

func compareTotal(c api.ConstraintTotal) comparison {
	switch {
	case c.InStatus == nil:
		return unwritten
	case c.InStatus.Manager == writer.Manager:
		return ownStatus
	case c.InStatus.TotalViolations != c.Violations:
		return different
	}
	return same
}

func tally(constraints []api.ConstraintTotal) map[comparison]int {
	counts := map[comparison]int{}
	for _, c := range constraints {
		counts[compareTotal(c)]++
	}
	return counts
}

func printComparison(out io.Writer, status api.Status) {
	rows := [][]string{{"CONSTRAINT", "SHARDKEEPER", "STATUS", "AUDITED AT", "BY", "RESULT"}}
	for _, c := range status.Constraints {
		total, at, by := "-", "", ""
		if held := c.InStatus; held != nil {
			total, at, by = strconv.Itoa(held.TotalViolations), held.AuditTimestamp, held.Manager
		}
		rows = append(rows, []string{c.String(), strconv.Itoa(c.Violations) + staleMark(c.Stale), total, cmp.Or(at, "-"), cmp.Or(by, "-"), string(compareTotal(c))})
	}
	printTable(out, rows)
	counts := tally(status.Constraints)
	fmt.Fprintf(out, "\n%d the same, %d different, %d not compared; the audit is %s\n",
		counts[same], counts[different], counts[unwritten]+counts[ownStatus], completeness(status.Problems))
	printProblems(out, status.Problems)
}

// comparisonOutcome is nil only if another auditor agrees on every constraint.
func comparisonOutcome(constraints []api.ConstraintTotal) error {
	switch counts := tally(constraints); {
	case counts[different] > 0:
		return errDenied
	case counts[same] == 0 || counts[same] < len(constraints):
		return errors.New("the comparison needs another auditor's total in each constraint's status: " +
			"leave Gatekeeper's audit on, and run the pool on the cluster's policies with --write-status=false")
	}
	return nil
}
