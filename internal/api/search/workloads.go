package search

import (
	"iter"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Workloads is a set of workloads for each constraint and namespace.
type Workloads map[finding.Constraint]map[string]map[finding.Workload]bool

// Add adds a workload.
func (w Workloads) Add(c finding.Constraint, namespace string, workload finding.Workload) {
	if w[c] == nil {
		w[c] = map[string]map[finding.Workload]bool{}
	}
	if w[c][namespace] == nil {
		w[c][namespace] = map[finding.Workload]bool{}
	}
	w[c][namespace][workload] = true
}

// Has reports whether a workload was added.
func (w Workloads) Has(c finding.Constraint, namespace string, workload finding.Workload) bool {
	return w[c][namespace][workload]
}

// OnWorkloads yields the findings on some workloads. It reads each of their namespaces once.
func (m *Matches) OnWorkloads(workloads Workloads) iter.Seq[finding.Finding] {
	return func(yield func(finding.Finding) bool) {
		for s := range m.eachRange {
			for namespace, wanted := range workloads[s.name] {
				for _, r := range inNamespaces(s.rows, namespace, namespace) {
					if wanted[s.workloadOf(r).Workload] && s.selects(r) && !yield(m.finding(s, r)) {
						return
					}
				}
			}
		}
	}
}
