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

// classCount counts the findings whose results have the same actions. Splitting those up only at the end saves most map lookups.
type classCount struct {
	result             *finding.Result
	inRange            int
	namespaces, owners map[string]int
}

// classCounts is short, since there are few combinations of actions.
type classCounts []*classCount

func (c *classCounts) of(result *finding.Result) *classCount {
	for _, class := range *c {
		if sameClass(class.result, result) {
			return class
		}
	}
	*c = append(*c, &classCount{result: result, namespaces: map[string]int{}, owners: map[string]int{}})
	return (*c)[len(*c)-1]
}

// endRange returns what has been counted since the last call.
func (c *classCounts) endRange() api.Count {
	sum := api.Count{ActionCounts: newActionCounts()}
	for _, class := range *c {
		if class.inRange > 0 {
			addResult(&sum, class.result, class.inRange)
		}
		class.inRange = 0
	}
	return sum
}

func (c *classCounts) byName() (namespaces, owners countsByName) {
	namespaces, owners = countsByName{}, countsByName{}
	for _, class := range *c {
		for name, n := range class.namespaces {
			addResult(namespaces.of(name), class.result, n)
		}
		for name, n := range class.owners {
			addResult(owners.of(finding.OrNone(name)), class.result, n)
		}
	}
	return namespaces, owners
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
	var classes classCounts
	for s := range m.eachRange {
		for first, length := range s.runs {
			class := classes.of(&first.Result)
			class.inRange += length
			class.namespaces[namespaceOf(s.kind, first.Key)] += length
			class.owners[first.marks.Owner] += length
			if s.isExempt(first) {
				result.Exempt += length
			}
		}
		inRange := classes.endRange()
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
	namespaces, owners := classes.byName()
	result.Constraints, result.Kinds = constraints.largestFirst(), kinds.largestFirst()
	result.Severities, result.Categories = severities.largestFirst(), categories.largestFirst()
	result.Namespaces, result.NamespaceCount = namespaces.largestFirst()[:min(len(namespaces), maxCounts)], len(namespaces)
	result.Owners, result.OwnerCount = owners.largestFirst()[:min(len(owners), maxCounts)], len(owners)
	return result
}
