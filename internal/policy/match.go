package policy

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

type matchSpec struct {
	Kinds              []kindSelector        `json:"kinds"`
	Scope              string                `json:"scope"`
	Namespaces         Globs                 `json:"namespaces"`
	ExcludedNamespaces Globs                 `json:"excludedNamespaces"`
	LabelSelector      *metav1.LabelSelector `json:"labelSelector"`
	NamespaceSelector  *metav1.LabelSelector `json:"namespaceSelector"`
	Name               Glob                  `json:"name"`
	Source             string                `json:"source"`
}

// kindSelector is one entry of spec.match.kinds.
type kindSelector struct {
	Groups []string `json:"apiGroups"`
	Kinds  []string `json:"kinds"`
}

// selects reports whether the entry covers a kind.
func (s kindSelector) selects(kind schema.GroupKind) bool {
	return listed(s.Groups, kind.Group) && listed(s.Kinds, kind.Kind)
}

func listed(names []string, name string) bool {
	return len(names) == 0 || slices.Contains(names, "*") || slices.Contains(names, name)
}

// Match is a constraint's spec.match.
type Match struct {
	spec                             matchSpec
	labelSelector, namespaceSelector labels.Selector
}

func newMatch(spec matchSpec) (Match, error) {
	labelSelector, labelErr := newSelector("spec.match.labelSelector", spec.LabelSelector)
	namespaceSelector, namespaceErr := newSelector("spec.match.namespaceSelector", spec.NamespaceSelector)
	return Match{spec: spec, labelSelector: labelSelector, namespaceSelector: namespaceSelector}, cmp.Or(
		labelErr,
		namespaceErr,
		spec.Namespaces.validate("spec.match.namespaces"),
		spec.ExcludedNamespaces.validate("spec.match.excludedNamespaces"),
		spec.Name.validate("spec.match.name"),
		oneOf("spec.match.source", cmp.Or(spec.Source, "All"), "All", "Original", "Generated"),
	)
}

func newSelector(field string, spec *metav1.LabelSelector) (labels.Selector, error) {
	if spec == nil {
		return nil, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(spec)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return selector, nil
}

// coversSource reports whether generated objects could match, or whether others could.
func (m Match) coversSource(generated bool) bool {
	return (m.spec.Source != "Generated" || generated) && (m.spec.Source != "Original" || !generated)
}

// coversGenerated ignores the scope, since a generated object may name its own namespace.
func (m Match) coversGenerated(kind object.Kind) bool {
	return m.coversSource(true) && (m.coversKind(kind.GroupKind(), true) || m.coversKind(kind.GroupKind(), false))
}

// coversGroup reports whether some kind of an API group could match.
func (m Match) coversGroup(group string) bool {
	return len(m.spec.Kinds) == 0 || slices.ContainsFunc(m.spec.Kinds, func(s kindSelector) bool { return listed(s.Groups, group) })
}

// coversKind reports whether some object of a kind could match.
func (m Match) coversKind(kind schema.GroupKind, namespaced bool) bool {
	if (m.spec.Scope == "Cluster" && namespaced) || (m.spec.Scope == "Namespaced" && !namespaced) {
		return false
	}
	return len(m.spec.Kinds) == 0 || slices.ContainsFunc(m.spec.Kinds, func(s kindSelector) bool { return s.selects(kind) })
}

// review reports whether the new or the old object matches, and whether finding
// that out took a look at the Namespace.
func (m Match) review(review *Review) (matched, readNamespace bool, err error) {
	for _, s := range review.subjects {
		if !m.coversSource(review.origin != nil) || !m.beforeNamespace(s) {
			continue
		}
		if m.namespaceSelector != nil {
			switch {
			case s.isNamespace():
				if !m.namespaceSelector.Matches(s.labels) {
					continue
				}
			case s.Namespace == "":
			case review.Namespace == nil:
				return false, true, missingNamespace(s.Name)
			default:
				if readNamespace = true; !m.namespaceSelector.Matches(review.Namespace.labels) {
					continue
				}
			}
		}
		if name := m.spec.Name; name == "" || name.matches(s.Name) || name.matchesPrefix(s.generateName) {
			return true, readNamespace, nil
		}
	}
	return false, readNamespace, nil
}

// beforeNamespace checks the fields that Gatekeeper checks before namespaceSelector.
// The order shows only in which objects get the error for a missing Namespace.
func (m Match) beforeNamespace(s subject) bool {
	switch {
	case !m.coversKind(s.kind, s.Namespace != "" && !s.isNamespace()):
	case !m.coversNamespace(effectiveNamespace(s.kind, s.Key)):
	case m.labelSelector != nil && !m.labelSelector.Matches(s.labels):
	default:
		return true
	}
	return false
}

func (m Match) coversNamespace(namespace string) bool {
	return namespace == "" || ((len(m.spec.Namespaces) == 0 || m.spec.Namespaces.matches(namespace)) && !m.spec.ExcludedNamespaces.matches(namespace))
}

// missingNamespace has Gatekeeper's wording, since it ends up in a finding.
func missingNamespace(name string) error {
	return fmt.Errorf("unable to match constraints: error matching the requested object: %s :failed to run Match criteria: "+
		"namespace selector for namespace-scoped object but missing Namespace", name)
}

// effectiveNamespace is the name that namespace globs see: empty for a cluster-scoped
// object, except that a Namespace is its own home.
func effectiveNamespace(kind schema.GroupKind, key object.Key) string {
	if kind == object.NamespaceKind().GroupKind() {
		return key.Name
	}
	return key.Namespace
}

// MatchNamespaceOf reports whether the globs name an object's namespace, or the object
// itself if it is a Namespace. They never cover other cluster-scoped objects.
func (gs Globs) MatchNamespaceOf(kind schema.GroupKind, key object.Key) bool {
	namespace := effectiveNamespace(kind, key)
	return namespace != "" && gs.matches(namespace)
}
