package search

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxNamespaces is the most namespaces whose counts are in a result.
const maxNamespaces = 500

func newActionCounts() api.ActionCounts {
	return api.ActionCounts{Actions: map[string]int{}, Effective: map[string]int{}}
}

func addActions(c api.ActionCounts, result *finding.Result, n int) {
	c.Actions[result.EnforcementAction] += n
	if result.EnforcementAction != finding.Scoped {
		c.Effective[result.EnforcementAction] += n
	}
	for i, action := range result.EnforcementActions {
		if !slices.Contains(result.EnforcementActions[:i], action) {
			c.Effective[action] += n
		}
	}
}

type countsByName map[string]api.Count

func (c countsByName) add(name string, result *finding.Result, n int) {
	count, exists := c[name]
	if !exists {
		count = api.Count{Name: name, ActionCounts: newActionCounts()}
	}
	count.Findings += n
	addActions(count.ActionCounts, result, n)
	c[name] = count
}

func (c countsByName) largestFirst() []api.Count {
	all := slices.AppendSeq(make([]api.Count, 0, len(c)), maps.Values(c))
	slices.SortFunc(all, func(a, b api.Count) int {
		return cmp.Or(cmp.Compare(b.Findings, a.Findings), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// Count counts the findings by action, constraint, kind and namespace. It leaves the result's Page empty.
func (m *Matches) Count() api.SearchResult {
	result := api.SearchResult{ActionCounts: newActionCounts()}
	constraints, kinds, namespaces := countsByName{}, countsByName{}, countsByName{}
	for _, s := range m.ranges {
		name, kind := s.name.String(), s.kind.String()
		// Rows come in long runs with the same namespace and actions. Adding a whole run at once saves map lookups.
		var run row
		length := 0
		endRun := func() {
			if length > 0 {
				result.Total += length
				addActions(result.ActionCounts, &run.Result, length)
				constraints.add(name, &run.Result, length)
				kinds.add(kind, &run.Result, length)
				namespaces.add(namespaceOf(s.kind, run.Key), &run.Result, length)
			}
		}
		for _, r := range s.rows {
			if !s.selects(r) {
				continue
			}
			if length == 0 || namespaceOf(s.kind, r.Key) != namespaceOf(s.kind, run.Key) || !sameActions(&r.Result, &run.Result) {
				endRun()
				run, length = r, 0
			}
			length++
		}
		endRun()
	}
	result.Constraints = constraints.largestFirst()
	result.Kinds = kinds.largestFirst()
	result.Namespaces = namespaces.largestFirst()[:min(len(namespaces), maxNamespaces)]
	result.NamespaceCount = len(namespaces)
	return result
}

func sameActions(a, b *finding.Result) bool {
	return a.EnforcementAction == b.EnforcementAction && slices.Equal(a.EnforcementActions, b.EnforcementActions)
}
