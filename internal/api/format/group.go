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
	BySeverity = "severity"
	ByCategory = "category"
	ByOwner    = "owner"
)

// GroupKey is what the findings of a group have in common.
type GroupKey struct {
	Constraint finding.Constraint `json:"constraint,omitzero"`
	Namespace  string             `json:"namespace,omitempty"`
	Workload   finding.Workload   `json:"workload,omitzero"`
	Severity   finding.Severity   `json:"severity,omitempty"`
	Category   string             `json:"category,omitempty"`
	Owner      string             `json:"owner,omitempty"`
	// Change keeps added and fixed findings in separate groups.
	Change finding.Change `json:"change,omitempty"`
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

func (g *Group) add(found finding.Finding, order finding.Order) {
	g.Findings++
	if g.Findings == 1 || order.Compare(found, g.Example) < 0 {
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
	order  finding.Order
	groups map[GroupKey]*Group
	out    Writer[Group]
}

// GroupBy returns a Writer that passes on groups in the order of their examples, and otherwise largest first.
// It leaves out baselined and exempt findings.
func GroupBy(by string, order finding.Order, out Writer[Group]) Writer[finding.Finding] {
	if by == BySeverity && order == finding.ByConstraint {
		order = finding.BySeverity
	}
	return &grouper{by: by, order: order, groups: map[GroupKey]*Group{}, out: out}
}

func (g *grouper) keyOf(found finding.Finding) GroupKey {
	switch g.by {
	case ByConstraint:
		return GroupKey{Constraint: found.Constraint}
	case ByNamespace:
		return GroupKey{Namespace: found.Object.Namespace}
	case BySeverity:
		return GroupKey{Severity: found.Severity}
	case ByCategory:
		return GroupKey{Category: found.Category}
	case ByOwner:
		return GroupKey{Owner: found.Owner}
	}
	return GroupKey{Constraint: found.Constraint, Namespace: found.Object.Namespace, Workload: found.WorkloadOrSelf()}
}

func (g *grouper) Write(findings []finding.Finding) error {
	for _, found := range findings {
		if found.Baselined || found.Exempt() {
			continue
		}
		key := g.keyOf(found)
		key.Change = found.Change
		if g.groups[key] == nil {
			g.groups[key] = &Group{GroupKey: key, objects: map[finding.Object]struct{}{}}
		}
		g.groups[key].add(found, g.order)
	}
	return nil
}

func (g *grouper) Close(summary Summary) error {
	groups := make([]Group, 0, len(g.groups))
	for group := range maps.Values(g.groups) {
		groups = append(groups, *group)
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(g.order.KeyOf(&a.Example).Compare(g.order.KeyOf(&b.Example)),
			cmp.Compare(b.Findings, a.Findings), finding.Compare(a.Example, b.Example), cmp.Compare(a.Change, b.Change))
	})
	if err := g.out.Write(groups); err != nil {
		return err
	}
	return g.out.Close(summary)
}
