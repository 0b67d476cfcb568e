package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// comparison is the result of comparing our total for a constraint with the total in its status.
type comparison string

const (
	same      comparison = "same"
	different comparison = "DIFFERENT"
	unwritten comparison = "no total in its status"
	// ownStatus proves nothing, since we would be comparing our total with itself.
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

// gatekeepers returns the constraints that Gatekeeper audits too.
func gatekeepers(constraints []api.ConstraintTotal) []api.ConstraintTotal {
	return slices.DeleteFunc(slices.Clone(constraints), func(c api.ConstraintTotal) bool {
		return c.InStatus == nil && (c.Kind == vap.BindingKind || c.Kind == podsecurity.Kind)
	})
}

func countComparisons(constraints []api.ConstraintTotal) map[comparison]int {
	counts := map[comparison]int{}
	for _, c := range constraints {
		counts[compareTotal(c)]++
	}
	return counts
}

func printComparison(out io.Writer, status api.Status) {
	rows := [][]string{{"CONSTRAINT", "SHARDKEEPER", "STATUS", "AUDITED AT", "BY", "RESULT"}}
	status.Constraints = gatekeepers(status.Constraints)
	for _, c := range status.Constraints {
		total, at, by := "-", "", ""
		if theirs := c.InStatus; theirs != nil {
			total, at, by = strconv.Itoa(theirs.TotalViolations), theirs.AuditTimestamp, theirs.Manager
		}
		ours := strconv.Itoa(c.Violations) + staleMark(c.Stale)
		rows = append(rows, []string{c.String(), ours, total, cmp.Or(at, "-"), cmp.Or(by, "-"), string(compareTotal(c))})
	}
	printTable(out, rows)
	counts := countComparisons(status.Constraints)
	fmt.Fprintf(out, "\n%d the same, %d different, %d not compared; the audit is %s\n",
		counts[same], counts[different], counts[unwritten]+counts[ownStatus], completeness(status.Problems))
	printProblems(out, status.Problems)
}

// comparisonError is nil only if another auditor agrees on every constraint.
func comparisonError(constraints []api.ConstraintTotal) error {
	switch counts := countComparisons(constraints); {
	case counts[different] > 0:
		return errFailed
	case counts[same] == 0 || counts[same] < len(constraints):
		return errors.New("the comparison needs another auditor's total in each constraint's status: " +
			"leave Gatekeeper's audit on, and run the pool on the cluster's policies with --write-status=false")
	}
	return nil
}
