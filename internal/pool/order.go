package pool

import (
	"cmp"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// rank orders problems of one severity, so that a cause is read before the many gaps that follow from it.
type rank int

const (
	// rankConnection is for what a worker reports of itself, such as an API server that does not answer.
	rankConnection rank = iota - 2
	// rankProcess is for a leader or a worker that is missing.
	rankProcess
	// rankOther is the zero value. It is for a fault of one policy, kind or OPA.
	rankOther
	// rankEffect is for what waits on one of the others, or on work in progress.
	rankEffect
)

// WithProblems returns the assessment with more problems, and all of them in order.
func (a Assessment) WithProblems(more []finding.Problem) Assessment {
	a.Problems = finding.SortProblems(slices.Concat(a.Problems, more))
	slices.SortStableFunc(a.Problems, func(x, y finding.Problem) int {
		return cmp.Or(cmp.Compare(x.Severity, y.Severity), cmp.Compare(a.ranks[x], a.ranks[y]))
	})
	return a
}

func (a *Assessment) add(order rank, problems ...finding.Problem) {
	for _, problem := range problems {
		a.Problems, a.ranks[problem] = append(a.Problems, problem), order
	}
}

func (a *Assessment) gap(order rank, code finding.Code, subject finding.Subject, format string, args ...any) {
	a.add(order, finding.Gap(code, subject, format, args...))
}
