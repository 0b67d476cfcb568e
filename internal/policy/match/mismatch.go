package match

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Mismatches implements engine.Matcher. For an object of another kind it says only that.
func (m *Matcher) Mismatches(input *engine.Input) (reasons []string) {
	meta := input.Metadata[0]
	if !m.CoversKind(meta.Kind, true) && !m.CoversKind(meta.Kind, false) {
		return []string{fmt.Sprintf("spec.match.kinds has no %s in the API group %q", meta.Kind.Kind, meta.Kind.Group)}
	}
	add := func(applies bool, format string, args ...any) {
		if applies {
			reasons = append(reasons, "spec.match."+fmt.Sprintf(format, args...))
		}
	}
	namespace := effectiveNamespace(meta.Kind, meta.Key)
	add(!m.CoversSource(input.Generated), "source is %s", m.Source)
	add(!m.CoversKind(meta.Kind, meta.Namespace != "" && !meta.IsNamespace()), "scope is %s", m.Scope)
	add(namespace != "" && len(m.Namespaces) > 0 && !m.Namespaces.Matches(namespace), "namespaces does not cover %s", namespace)
	add(m.ExcludedNamespaces.MatchNamespaceOf(meta.Kind, meta.Key), "excludedNamespaces covers %s", namespace)
	add(m.Name != "" && !m.Name.matches(meta.Name) && !m.Name.matchesPrefix(meta.GenerateName), "name is %s", m.Name)
	reasons = append(reasons, Unselected("spec.match.labelSelector", m.labelSelector, "the object", meta.Labels)...)
	return append(reasons, UnselectedNamespace("spec.match.namespaceSelector", m.namespaceSelector, input)...)
}

// Unselected says which requirements of the selector in a field the labels of something do not meet. selector may be nil.
func Unselected(field string, selector labels.Selector, owner string, set labels.Set) (reasons []string) {
	if selects(selector, set) {
		return nil
	}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if r.Matches(set) {
			continue
		}
		has := "no label " + r.Key()
		if value, found := set[r.Key()]; found {
			has = r.Key() + "=" + value
		}
		reasons = append(reasons, fmt.Sprintf("%s needs %s, and %s has %s", field, r.String(), owner, has))
	}
	return reasons
}

// UnselectedNamespace is Unselected for the Namespace of an object, or for the object if it is one.
func UnselectedNamespace(field string, selector labels.Selector, input *engine.Input) []string {
	switch meta := input.Metadata[0]; {
	case meta.IsNamespace():
		return Unselected(field, selector, "the object", meta.Labels)
	case meta.Namespace == "" || input.Namespace == nil:
		return nil
	default:
		return Unselected(field, selector, "the Namespace "+meta.Namespace, input.Namespace.Labels)
	}
}
