package policy

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// UnmatchedKinds returns a note for each kind that the match names and that no object can have.
// knowsAll reports whether known has every kind of an API group, or of all for "*".
func (c *Constraint) UnmatchedKinds(known []object.Resource, knowsAll func(group string) bool) (notes []finding.Problem) {
	for _, entry := range c.Match.spec.Kinds {
		groups := entry.Groups
		if len(groups) == 0 {
			groups = []string{"*"}
		}
		unsure := slices.ContainsFunc(groups, func(group string) bool { return !knowsAll(group) })
		for _, name := range entry.Kinds {
			matches := func(r object.Resource) bool {
				return r.Kind.Kind == name && c.Match.coversKind(r.GroupKind(), r.Namespaced)
			}
			isGenerated := func(e expansion) bool { return e.Child.Kind == name && c.Match.coversGenerated(e.Child) }
			if name == "*" || slices.ContainsFunc(known, matches) || slices.ContainsFunc(c.expansions, isGenerated) {
				continue
			}
			why := "there is no such kind"
			switch meant, found := suggestResource(known, entry, name); {
			case found && entry.selects(meant.GroupKind()):
				why = "spec.match.scope rules it out"
			case found && (!unsure || listed(groups, meant.Group)):
				why = fmt.Sprintf("did you mean %s in the API group %q?", meant.Kind.Kind, meant.Group)
			case unsure:
				continue
			}
			notes = append(notes, finding.Note(finding.NoMatch, c.Subject(), "%s in the API groups %q can never match: %s", name, groups, why))
		}
	}
	return notes
}

// suggestResource returns the resource that a name stands for, in any case or as a plural. It prefers the entry's groups.
func suggestResource(known []object.Resource, entry kindSelector, name string) (meant object.Resource, found bool) {
	for _, r := range known {
		if r.HasName(name) && (!found || listed(entry.Groups, r.Group)) {
			meant, found = r, true
		}
	}
	return meant, found
}

// ImpliedScope reports whether the match says of a kind, by its name, that its objects are or are not in namespaces.
func (c *Constraint) ImpliedScope(kind schema.GroupKind) (namespaced, implied bool) {
	names := func(entry kindSelector) bool { return entry.selects(kind) && slices.Contains(entry.Kinds, kind.Kind) }
	namespaced = c.Match.coversKind(kind, true)
	return namespaced, slices.ContainsFunc(c.Match.spec.Kinds, names) && namespaced != c.Match.coversKind(kind, false)
}
