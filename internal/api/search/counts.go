package search

import (
	"cmp"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxCounts is the most namespaces, and the most owners, whose counts are in a result.
const maxCounts = 500

func newActionCounts() api.ActionCounts {
	return api.ActionCounts{Actions: map[string]int{}, Effective: map[string]int{}}
}

func addResult(c *api.Count, result *finding.Result, n int) {
	c.Findings += n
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

func addActions(sum, more api.ActionCounts) {
	for action, n := range more.Actions {
		sum.Actions[action] += n
	}
	for action, n := range more.Effective {
		sum.Effective[action] += n
	}
}

type countsByName map[string]*api.Count

func (c countsByName) of(name string) *api.Count {
	count := c[name]
	if count == nil {
		count = &api.Count{Name: name, ActionCounts: newActionCounts()}
		c[name] = count
	}
	return count
}

func (c countsByName) largestFirst() []api.Count {
	all := make([]api.Count, 0, len(c))
	for _, count := range c {
		all = append(all, *count)
	}
	slices.SortFunc(all, func(a, b api.Count) int {
		return cmp.Or(cmp.Compare(b.Findings, a.Findings), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// CountObjects counts an object once for each constraint that has findings on it.
func (m *Matches) CountObjects() (objects int) {
	for s := range m.eachRange {
		var last *internedObject
		for _, r := range s.rows {
			if r.internedObject != last && s.selects(r) {
				last = r.internedObject
				objects++
			}
		}
	}
	return objects
}

// Count counts the findings in each way that a SearchResult has. It leaves the result's Page empty.
func (m *Matches) Count() api.SearchResult {
	result := api.SearchResult{ActionCounts: newActionCounts()}
	constraints, kinds, severities, categories := countsByName{}, countsByName{}, countsByName{}, countsByName{}
	namespaces, owners := countsByName{}, countsByName{}
	for s := range m.eachRange {
		inRange := api.Count{ActionCounts: newActionCounts()}
		for first, length := range s.runs {
			addResult(&inRange, &first.Result, length)
			addResult(namespaces.of(namespaceOf(s.kind, first.Key)), &first.Result, length)
			addResult(owners.of(finding.OrNone(first.marks.Owner)), &first.Result, length)
			if s.isExempt(first) {
				result.Exempt += length
			}
		}
		if inRange.Findings == 0 {
			continue
		}
		result.Total += inRange.Findings
		addActions(result.ActionCounts, inRange.ActionCounts)
		for _, count := range []*api.Count{
			constraints.of(s.name.String()), kinds.of(s.kind.String()),
			severities.of(finding.OrNone(s.guidance.Severity)), categories.of(finding.OrNone(s.guidance.Category)),
		} {
			count.Findings += inRange.Findings
			addActions(count.ActionCounts, inRange.ActionCounts)
		}
	}
	result.Constraints, result.Kinds = constraints.largestFirst(), kinds.largestFirst()
	result.Severities, result.Categories = severities.largestFirst(), categories.largestFirst()
	result.Namespaces, result.NamespaceCount = namespaces.largestFirst()[:min(len(namespaces), maxCounts)], len(namespaces)
	result.Owners, result.OwnerCount = owners.largestFirst()[:min(len(owners), maxCounts)], len(owners)
	return result
}
