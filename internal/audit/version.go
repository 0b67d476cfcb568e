package audit

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Version is all policies before or after a change, with their Scope.
type Version struct {
	Set   *policy.Set
	Scope Scope
	// Constraints includes the broken ones.
	Constraints map[finding.Constraint]*policy.Constraint
}

// NewVersion returns a Version.
func NewVersion(set *policy.Set, scope Scope) Version {
	v := Version{Set: set, Scope: scope, Constraints: map[finding.Constraint]*policy.Constraint{}}
	for _, c := range set.Constraints {
		v.Constraints[c.Constraint] = c
	}
	return v
}

// CanEvaluate reports whether a constraint exists, and is neither broken nor blocked.
func (v Version) CanEvaluate(name finding.Constraint) bool {
	c := v.Constraints[name]
	return c != nil && c.Err == nil && !v.Scope.Inputs[c.Key].Blocked
}

// Only returns the Set with some of its constraints, and without its problems.
func (v Version) Only(names []finding.Constraint) *policy.Set {
	set := *v.Set
	set.Problems = nil
	set.Constraints = slices.DeleteFunc(slices.Clone(set.Constraints), func(c *policy.Constraint) bool {
		return !slices.Contains(names, c.Constraint)
	})
	return &set
}

// ScopeOf returns what NewSide needs for some constraints that can be evaluated. Their inputs come from the full Scope, because
// what a constraint finds in the inventory depends on the other constraints.
func (v Version) ScopeOf(names []finding.Constraint, catalog object.Catalog, excluded Exclusions) Scope {
	narrow := NewScope(v.Only(names), catalog, excluded)
	scope := Scope{Audited: narrow.Audited, Lookups: narrow.Lookups, Inputs: map[string]policy.Inputs{}}
	var read []object.Kind
	for _, name := range names {
		key := v.Constraints[name].Key
		scope.Inputs[key] = v.Scope.Inputs[key]
		read = append(read, scope.Inputs[key].Inventory...)
	}
	scope.Inventory = slices.DeleteFunc(slices.Clone(v.Scope.Inventory),
		func(r object.Resource) bool { return !slices.Contains(read, r.Kind) })
	return scope
}

// Affected returns, in order, the constraints whose findings on the same objects may differ between two Versions. That can happen
// without an edit to the constraint: another may add a kind to the inventory that it reads too, or an Exemption may name it.
func Affected(before, after Version) []finding.Constraint {
	exempted := append(namedByOnlyOne(before.Set, after.Set), namedByOnlyOne(after.Set, before.Set)...)
	differs := func(name finding.Constraint) bool {
		old, next := before.Constraints[name], after.Constraints[name]
		if old == nil || next == nil || old.Version != next.Version || before.CanEvaluate(name) != after.CanEvaluate(name) {
			return true
		}
		inventory := after.Scope.Inputs[next.Key].Inventory
		return (!next.Native && !slices.Equal(before.Set.AuditExcluded, after.Set.AuditExcluded)) ||
			!slices.Equal(before.Scope.Inputs[old.Key].Inventory, inventory) ||
			(len(inventory) > 0 && !slices.Equal(before.Set.SyncExcluded, after.Set.SyncExcluded)) ||
			slices.ContainsFunc(exempted, func(entry finding.Constraint) bool { return triage.Names(entry, name) })
	}
	affected := []finding.Constraint{}
	for _, c := range slices.Concat(before.Set.Constraints, after.Set.Constraints) {
		if differs(c.Constraint) {
			affected = append(affected, c.Constraint)
		}
	}
	return SortConstraints(affected)
}

// SortConstraints sorts names in place, and drops repeats.
func SortConstraints(names []finding.Constraint) []finding.Constraint {
	slices.SortFunc(names, func(a, b finding.Constraint) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(names)
}

// namedByOnlyOne returns the entries of spec.constraints in the Exemptions that a set has, and that another lacks or has edited.
func namedByOnlyOne(set, other *policy.Set) (entries []finding.Constraint) {
	specs := map[string]any{}
	for _, e := range other.Triage.Exemptions() {
		specs[e.Name] = e.Source.Object["spec"]
	}
	for _, e := range set.Triage.Exemptions() {
		if !reflect.DeepEqual(specs[e.Name], e.Source.Object["spec"]) {
			entries = append(entries, e.Constraints...)
		}
	}
	return entries
}

// Propose returns the policies after some are applied, and those among the proposed that make a difference. One that is
// equivalent to the current object does not replace it, so that only what has changed in a whole folder is evaluated.
func Propose(current, proposed []manifest.Document) (merged, changed []manifest.Document) {
	byID := map[policy.DocumentID][]manifest.Document{}
	for _, d := range proposed {
		byID[policy.IDOf(d)] = append(byID[policy.IDOf(d)], d)
	}
	unchanged := map[policy.DocumentID]bool{}
	merged = slices.DeleteFunc(slices.Clone(current), func(old manifest.Document) bool {
		id := policy.IDOf(old)
		if len(byID[id]) == 1 && equivalent(old, byID[id][0]) {
			unchanged[id] = true
			return false
		}
		return len(byID[id]) > 0
	})
	for _, d := range proposed {
		if !unchanged[policy.IDOf(d)] {
			changed = append(changed, policy.SpecOnly(d))
		}
	}
	return append(merged, changed...), changed
}

func equivalent(a, b manifest.Document) bool {
	annotations := func(d manifest.Document) map[string]string {
		all := d.Object.GetAnnotations()
		delete(all, corev1.LastAppliedConfigAnnotation)
		return all
	}
	// A misspelt field at the top must still reach the compiler, which names it.
	content := func(d manifest.Document) map[string]any {
		fields := policy.SpecOnly(d).Object.Object
		delete(fields, "metadata")
		return fields
	}
	return reflect.DeepEqual(content(a), content(b)) &&
		maps.Equal(annotations(a), annotations(b)) && maps.Equal(a.Object.GetLabels(), b.Object.GetLabels())
}
