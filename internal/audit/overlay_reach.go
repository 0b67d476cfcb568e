package audit

import (
	"bytes"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// reach says which findings an Overlay can change. It has no constraint that cannot be evaluated after the change, because
// the findings of such a one would look fixed.
type reach struct {
	// compared holds every constraint that covers an object that the files change, and those below.
	compared []finding.Constraint
	// everywhere holds those whose policy, inventory or parameters change, which can affect any object.
	everywhere []finding.Constraint
	// inNamespaces holds those that read a Namespace that changes, and namespaces the names of those Namespaces.
	inNamespaces []finding.Constraint
	namespaces   map[string]bool
}

func (o Overlay) reach() reach {
	r := reach{everywhere: Affected(o.Before, o.After), namespaces: map[string]bool{}}
	for _, file := range o.Files[object.Namespaces()] {
		// A new Namespace has no objects but those of the files.
		if !file.Before.Deleted() && file.changesIn(o.After.Scope.Mask(object.NamespaceKind())) {
			r.namespaces[file.After.Name] = true
		}
	}
	for _, c := range o.After.Set.Usable() {
		if len(r.namespaces) > 0 && (o.After.Scope.Inputs[c.Key].Namespaces || o.exemptsByNamespace()) {
			r.inNamespaces = append(r.inNamespaces, c.Constraint)
		}
		for resource, files := range o.Files {
			if slices.Contains(o.After.Scope.Audited, resource) && c.Covers(resource) && slices.ContainsFunc(files, FileObject.changes) {
				r.compared = append(r.compared, c.Constraint)
			}
			mask, reads := o.After.inputMask(c, resource)
			if reads && slices.ContainsFunc(files, func(file FileObject) bool { return file.changesIn(mask) }) {
				r.everywhere = append(r.everywhere, c.Constraint)
			}
		}
	}
	r.compared = slices.Concat(r.compared, r.everywhere, r.inNamespaces)
	for _, names := range []*[]finding.Constraint{&r.compared, &r.everywhere, &r.inNamespaces} {
		*names = slices.DeleteFunc(SortConstraints(*names), func(name finding.Constraint) bool {
			return o.After.Constraints[name] != nil && !o.After.CanEvaluate(name)
		})
	}
	return r
}

// exemptsByNamespace reports whether an Exemption selects by the labels of Namespaces, before or after the change.
func (o Overlay) exemptsByNamespace() bool {
	return slices.ContainsFunc([]triage.Rules{o.Before.Set.Triage, o.After.Set.Triage}, func(rules triage.Rules) bool {
		rules.OwnerKey = ""
		return rules.NeedsNamespaces()
	})
}

// inputMask returns the fields that a constraint reads of a resource's objects, in the inventory or by looking them up.
func (v Version) inputMask(c *policy.Constraint, resource object.Resource) (mask *fieldmask.Mask, reads bool) {
	inputs, only := v.Scope.Inputs[c.Key], []*policy.Constraint{c}
	mask = &fieldmask.Mask{}
	if slices.Contains(inputs.Inventory, resource.Kind) {
		mask.Merge(InventoryMasks(only, v.Scope.Audited, []object.Resource{resource})[resource])
		reads = true
	}
	if slices.Contains(inputs.Lookups, resource.Kind) {
		mask.Merge(LookupMask(only, resource))
		reads = true
	}
	return mask.Normalize(), reads
}

// changesIn reports whether the object is new, or differs within a mask. A nil mask has all fields.
func (o FileObject) changesIn(mask *fieldmask.Mask) bool {
	if mask == nil || o.Before.Deleted() {
		return o.changes()
	}
	return !bytes.Equal(mask.AppendPruned(nil, o.Before.Body), mask.AppendPruned(nil, o.After.Body))
}

// covering returns those among some constraints that are evaluated on a resource, before or after the change.
func (o Overlay) covering(names []finding.Constraint, resource object.Resource) []finding.Constraint {
	return slices.DeleteFunc(slices.Clone(names), func(name finding.Constraint) bool {
		covers := func(v Version) bool { return v.CanEvaluate(name) && v.Constraints[name].Covers(resource) }
		return !covers(o.Before) && !covers(o.After)
	})
}
