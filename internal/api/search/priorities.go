package search

import (
	"cmp"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

type workloadKey struct {
	namespace string
	finding.Workload
}

func (s *rangeRows) workloadOf(r row) workloadKey {
	return workloadKey{r.Namespace, cmp.Or(r.Workload, finding.Workload{Kind: s.kind.Kind, Name: r.Name})}
}

// workloadScore is what workloads are ranked by.
type workloadScore struct {
	workloadKey
	rank, atRank, findings int
	firstSeen              int64
}

func (a *workloadScore) compare(b *workloadScore) int {
	if order := cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(b.atRank, a.atRank), cmp.Compare(b.findings, a.findings),
		cmp.Compare(a.firstSeen, b.firstSeen)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// Priorities returns the workloads to fix first: those with the highest severity, and then with the most findings of it.
// It leaves the result's Coverage empty.
func (m *Matches) Priorities(limit int) api.Priorities {
	scores := m.scoreWorkloads()
	var best []*workloadScore
	for _, score := range scores {
		if len(best) < limit || score.compare(best[limit-1]) < 0 {
			i, _ := slices.BinarySearchFunc(best, score, (*workloadScore).compare)
			best = slices.Insert(best[:min(len(best), limit-1)], i, score)
		}
	}
	result := api.Priorities{WorkloadCount: len(scores), Workloads: make([]api.WorkloadFindings, len(best))}
	for i, score := range best {
		result.Workloads[i] = m.describe(score)
	}
	return result
}

func (m *Matches) scoreWorkloads() map[workloadKey]*workloadScore {
	scores := map[workloadKey]*workloadScore{}
	for s := range m.eachRange {
		rank := s.guidance.Severity.Rank()
		var score *workloadScore
		for _, r := range s.rows {
			if !s.selects(r) {
				continue
			}
			if key := s.workloadOf(r); score == nil || key != score.workloadKey {
				if score = scores[key]; score == nil {
					score = &workloadScore{workloadKey: key, firstSeen: r.firstSeen}
					scores[key] = score
				}
			}
			if rank > score.rank {
				score.rank, score.atRank = rank, 0
			}
			if rank == score.rank {
				score.atRank++
			}
			score.findings, score.firstSeen = score.findings+1, min(score.firstSeen, r.firstSeen)
		}
	}
	return scores
}

func (m *Matches) describe(score *workloadScore) api.WorkloadFindings {
	w := api.WorkloadFindings{
		Namespace: score.namespace, Workload: score.Workload, Findings: score.findings, FirstSeen: timeOf(score.firstSeen),
	}
	for s := range m.eachRange {
		for _, r := range inNamespaces(s.rows, score.namespace, score.namespace) {
			if s.workloadOf(r) != score.workloadKey || !s.selects(r) {
				continue
			}
			// The ranges of one constraint are adjacent.
			if last := len(w.Constraints) - 1; last < 0 || w.Constraints[last].Example.Constraint != s.name {
				w.Constraints = append(w.Constraints, api.ConstraintFindings{Example: m.finding(s, r)})
			}
			w.Constraints[len(w.Constraints)-1].Findings++
		}
	}
	slices.SortStableFunc(w.Constraints, func(a, b api.ConstraintFindings) int { return finding.BySeverity.Compare(a.Example, b.Example) })
	w.Severity, w.Owner = w.Constraints[0].Example.Severity, w.Constraints[0].Example.Owner
	return w
}
