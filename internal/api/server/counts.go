package server

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxNamespaces is how many a search counts one by one.
const maxNamespaces = 500

// SearchResult is the answer of SearchPath: a page, and counts of all that the filter selects.
type SearchResult struct {
	Page
	Total int `json:"total"`
	ActionCounts
	// Each of these has the largest first. Namespaces may lack the smallest.
	Constraints    []Count `json:"constraints"`
	Kinds          []Count `json:"kinds"`
	Namespaces     []Count `json:"namespaces"`
	NamespaceCount int     `json:"namespaceCount"`
}

// ActionCounts counts findings by action.
type ActionCounts struct {
	// Actions is keyed by enforcementAction, and so adds up to the total.
	Actions map[string]int `json:"actions"`
	// Effective counts a scoped finding under each of its actions, as a filter selects it.
	Effective map[string]int `json:"effective"`
}

func newActionCounts() ActionCounts {
	return ActionCounts{Actions: map[string]int{}, Effective: map[string]int{}}
}

func (c ActionCounts) add(result *finding.Result, n int) {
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

// Count is the findings that have one value of a filter.
type Count struct {
	Name     string `json:"name"`
	Findings int    `json:"findings"`
	ActionCounts
}

// counts is keyed by name.
type counts map[string]*Count

func (c counts) add(name string, result *finding.Result, n int) {
	if c[name] == nil {
		c[name] = &Count{Name: name, ActionCounts: newActionCounts()}
	}
	c[name].Findings += n
	c[name].add(result, n)
}

func (c counts) largestFirst() []Count {
	all := make([]Count, 0, len(c))
	for count := range maps.Values(c) {
		all = append(all, *count)
	}
	slices.SortFunc(all, func(a, b Count) int { return cmp.Or(cmp.Compare(b.Findings, a.Findings), cmp.Compare(a.Name, b.Name)) })
	return all
}

func countMatches(some []rangeRows) SearchResult {
	m, constraints, kinds, namespaces := SearchResult{ActionCounts: newActionCounts()}, counts{}, counts{}, counts{}
	for _, s := range some {
		name, kind := s.name.String(), s.kind.String()
		// Rows come in long runs of one namespace and action, which are counted as one.
		var run row
		length := 0
		endRun := func() {
			if length > 0 {
				m.Total += length
				m.add(&run.Result, length)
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
	m.Constraints, m.Kinds, m.NamespaceCount = constraints.largestFirst(), kinds.largestFirst(), len(namespaces)
	m.Namespaces = namespaces.largestFirst()[:min(len(namespaces), maxNamespaces)]
	return m
}

func sameActions(a, b *finding.Result) bool {
	return a.EnforcementAction == b.EnforcementAction && slices.Equal(a.EnforcementActions, b.EnforcementActions)
}
