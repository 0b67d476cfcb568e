package format

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// What findings can be grouped by.
const (
	ByConstraint = "constraint"
	ByNamespace  = "namespace"
	// ByWorkload makes a group for each workload and constraint, since each constraint needs its own fix.
	ByWorkload = "workload"
)

// GroupKey is what the findings of a group have in common.
type GroupKey struct {
	Constraint finding.Constraint `json:"constraint,omitzero"`
	Namespace  string             `json:"namespace,omitempty"`
	Workload   finding.Workload   `json:"workload,omitzero"`
}

// Group summarizes the findings that share a key.
type Group struct {
	GroupKey
	Findings int `json:"findings"`
	Objects  int `json:"objects"`
	// Actions is sorted.
	Actions []string `json:"actions"`
	// Stale means that one of the findings is stale.
	Stale bool `json:"stale,omitempty"`
	// Example is the first of the findings.
	Example finding.Finding `json:"example"`

	objects map[finding.Object]struct{}
}

// Action is like "deny,warn".
func (g Group) Action() string { return strings.Join(g.Actions, ",") }

func (g *Group) add(found finding.Finding) {
	g.Findings++
	if g.Findings == 1 || finding.Compare(found, g.Example) < 0 {
		g.Example = found
	}
	g.objects[found.Object] = struct{}{}
	g.Objects = len(g.objects)
	g.Stale = g.Stale || found.Stale
	for action := range strings.SplitSeq(found.Action(), ",") {
		if i, known := slices.BinarySearch(g.Actions, action); !known {
			g.Actions = slices.Insert(g.Actions, i, action)
		}
	}
}

type grouper struct {
	by     string
	groups map[GroupKey]*Group
	out    Writer[Group]
}

// GroupBy returns a Writer that passes on groups, largest first. It leaves out baselined findings.
func GroupBy(by string, out Writer[Group]) Writer[finding.Finding] {
	return &grouper{by: by, groups: map[GroupKey]*Group{}, out: out}
}

func (g *grouper) keyOf(found finding.Finding) GroupKey {
	switch g.by {
	case ByConstraint:
		return GroupKey{Constraint: found.Constraint}
	case ByNamespace:
		return GroupKey{Namespace: found.Object.Namespace}
	}
	return GroupKey{Constraint: found.Constraint, Namespace: found.Object.Namespace, Workload: found.Owner()}
}

func (g *grouper) Write(findings []finding.Finding) error {
	for _, found := range findings {
		if found.Baselined {
			continue
		}
		key := g.keyOf(found)
		if g.groups[key] == nil {
			g.groups[key] = &Group{GroupKey: key, objects: map[finding.Object]struct{}{}}
		}
		g.groups[key].add(found)
	}
	return nil
}

func (g *grouper) Close(summary Summary) error {
	groups := make([]Group, 0, len(g.groups))
	for group := range maps.Values(g.groups) {
		groups = append(groups, *group)
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Findings, a.Findings), finding.Compare(a.Example, b.Example))
	})
	if err := g.out.Write(groups); err != nil {
		return err
	}
	return g.out.Close(summary)
}
