package policy

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// Covers reports whether the constraint is evaluated on a resource that a cluster serves.
func (c *Constraint) Covers(resource object.Resource) bool {
	return c.CanMatch(resource) && !c.seesInOtherGroup(resource.GroupKind())
}

// CanMatch reports whether an object of a resource, or one generated from it, could match.
func (c *Constraint) CanMatch(resource object.Resource) bool {
	return len(c.evaluatedKinds(resource)) > 0
}

// seesInOtherGroup keeps a wildcard from matching each Event twice, since a cluster serves the same Events in two API groups.
// Their fields differ, so a group that spec.match names is always audited. If it names neither, the core group is.
func (c *Constraint) seesInOtherGroup(kind schema.GroupKind) bool {
	core, events := schema.GroupKind{Kind: "Event"}, schema.GroupKind{Group: "events.k8s.io", Kind: "Event"}
	named := func(kind schema.GroupKind) bool {
		return slices.ContainsFunc(c.kinds, func(entry match.KindSelector) bool {
			return entry.Selects(kind) && slices.Contains(entry.Groups, kind.Group)
		})
	}
	switch kind {
	case core:
		return !named(core) && named(events)
	case events:
		return !named(events) && c.policy.CoversKind(core, true)
	}
	return false
}

// CoversGroup reports whether Covers could be true of some resource in an API group.
func (c *Constraint) CoversGroup(group string) bool {
	return c.policy.CoversGroup(group) || slices.ContainsFunc(c.expansions.LeadingTo(c.coversGenerated), func(t expansion.Template) bool {
		return slices.ContainsFunc(t.Parents, func(parent object.Kind) bool { return parent.Group == group })
	})
}

// evaluatedKinds returns the kinds that the code sees in an audit of a resource: its own, and generated ones.
func (c *Constraint) evaluatedKinds(resource object.Resource) (kinds []object.Kind) {
	if c.policy.CoversSource(false) && c.policy.CoversKind(resource.GroupKind(), resource.Namespaced) {
		kinds = append(kinds, resource.Kind)
	}
	for _, kind := range c.expansions.Descendants(resource.Kind) {
		if c.coversGenerated(kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (c *Constraint) coversGenerated(kind object.Kind) bool { return coversGenerated(c.policy, kind) }

// coversGenerated accepts either scope, since a generated object may name its own namespace.
func coversGenerated(m engine.Matcher, kind object.Kind) bool {
	return m.CoversSource(true) && (m.CoversKind(kind.GroupKind(), true) || m.CoversKind(kind.GroupKind(), false))
}

// MayMatch reports whether an object, or one generated from it, could match. It needs only the metadata, and runs no code.
func (c *Constraint) MayMatch(review *Review) bool {
	if matched, _, err := c.policy.Matches(&review.Input); matched || err != nil {
		return true
	}
	generated := c.expansions.Descendants(review.Kind())
	return slices.ContainsFunc(generated, c.coversGenerated) && c.policy.CoversNamespace(review.NamespaceName())
}

// NeedsNamespaceToMatch reports whether matching an object, or mutating or matching one generated from it,
// depends on its Namespace's labels.
func (c *Constraint) NeedsNamespaceToMatch(review *Review) bool {
	needs := func(r *Review) bool {
		_, readNamespace, _ := c.policy.Matches(&r.Input)
		return readNamespace
	}
	return needs(review) || slices.ContainsFunc(review.expand(c.expansions, c.mutators), func(child childReview) bool {
		return (child.ReadNamespace && c.mightMatchChild(review, child)) || (child.Err == nil && needs(child.review))
	})
}

// MissesPodsOf reports whether the constraint could match generated Pods, but none is generated from objects of a kind.
func (c *Constraint) MissesPodsOf(kind object.Kind) bool {
	return c.coversGenerated(expansion.PodKind()) && !slices.Contains(c.expansions.Descendants(kind), expansion.PodKind())
}

// AdmitsOnlyPodsOf reports whether the constraint is a binding that matches Pods, but not a kind. It never sees generated Pods.
func (c *Constraint) AdmitsOnlyPodsOf(kind object.Kind) bool {
	binding, isBinding := c.policy.(*vap.Binding)
	return isBinding && binding.MayMatch(object.GuessResource(expansion.PodKind())) && !c.policy.CoversKind(kind.GroupKind(), true)
}

// UnmatchedKinds returns a note for each kind in spec.match.kinds that no object can have.
// knowsAll reports whether known has every kind of an API group, or of all groups for "*".
func (c *Constraint) UnmatchedKinds(known []object.Resource, knowsAll func(group string) bool) (notes []finding.Problem) {
	for _, entry := range c.kinds {
		groups := entry.Groups
		if len(groups) == 0 {
			groups = []string{"*"}
		}
		unsure := slices.ContainsFunc(groups, func(group string) bool { return !knowsAll(group) })
		for _, name := range entry.Kinds {
			exists := func(r object.Resource) bool {
				return r.Kind.Kind == name && c.policy.CoversKind(r.GroupKind(), r.Namespaced)
			}
			generates := func(t expansion.Template) bool { return t.Child.Kind == name && c.coversGenerated(t.Child) }
			if name == "*" || slices.ContainsFunc(known, exists) || slices.ContainsFunc(c.expansions, generates) {
				continue
			}
			why := "there is no such kind"
			switch meant, found := suggestResource(known, groups, name); {
			case found && entry.Selects(meant.GroupKind()):
				why = "spec.match.scope rules it out"
			case found && (!unsure || match.Listed(groups, meant.Group)):
				why = fmt.Sprintf("did you mean %s in the API group %q?", meant.Kind.Kind, meant.Group)
			case unsure:
				continue
			}
			notes = append(notes, finding.Note(finding.NoMatch, c.Subject(),
				"%s in the API groups %q can never match: %s", name, groups, why))
		}
	}
	return notes
}

// suggestResource returns a resource whose kind or plural is name, ignoring case. It prefers the given API groups.
func suggestResource(known []object.Resource, groups []string, name string) (meant object.Resource, found bool) {
	for _, r := range known {
		if r.HasName(name) && (!found || match.Listed(groups, r.Group)) {
			meant, found = r, true
		}
	}
	return meant, found
}

// ImpliedScope tells whether a kind is namespaced, if spec.match both names the kind and has a scope.
func (c *Constraint) ImpliedScope(kind schema.GroupKind) (namespaced, implied bool) {
	names := func(entry match.KindSelector) bool {
		return entry.Selects(kind) && slices.Contains(entry.Kinds, kind.Kind)
	}
	namespaced = c.policy.CoversKind(kind, true)
	return namespaced, slices.ContainsFunc(c.kinds, names) && namespaced != c.policy.CoversKind(kind, false)
}
