package policy

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/object"
)

type matchSpec struct {
	Kinds              []KindSelector        `json:"kinds"`
	Scope              string                `json:"scope"`
	Namespaces         Globs                 `json:"namespaces"`
	ExcludedNamespaces Globs                 `json:"excludedNamespaces"`
	LabelSelector      *metav1.LabelSelector `json:"labelSelector"`
	NamespaceSelector  *metav1.LabelSelector `json:"namespaceSelector"`
	Name               Glob                  `json:"name"`
	Source             string                `json:"source"`
}

// KindSelector is one entry of spec.match.kinds.
type KindSelector struct {
	Groups []string `json:"apiGroups"`
	Kinds  []string `json:"kinds"`
}

// Selects reports whether the entry covers a kind.
func (s KindSelector) Selects(kind schema.GroupKind) bool {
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

// Kinds returns spec.match.kinds. An empty list selects every kind.
func (m Match) Kinds() []KindSelector { return m.spec.Kinds }

// CoversGroup reports whether some kind of an API group could match.
func (m Match) CoversGroup(group string) bool {
	return len(m.spec.Kinds) == 0 || slices.ContainsFunc(m.spec.Kinds, func(s KindSelector) bool { return listed(s.Groups, group) })
}

// CoversKind reports whether some object of a kind could match.
func (m Match) CoversKind(kind schema.GroupKind, namespaced bool) bool {
	switch {
	case m.spec.Source == "Generated", m.spec.Scope == "Cluster" && namespaced, m.spec.Scope == "Namespaced" && !namespaced:
		return false
	}
	return len(m.spec.Kinds) == 0 || slices.ContainsFunc(m.spec.Kinds, func(s KindSelector) bool { return s.Selects(kind) })
}

// review reports whether the new or the old object matches, and whether finding
// that out took a look at the Namespace.
func (m Match) review(review *Review) (matched, readNamespace bool, err error) {
	for _, s := range review.subjects {
		if !m.beforeNamespace(s) {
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
	home := homeOf(s.kind, s.Key)
	switch {
	case !m.CoversKind(s.kind, s.Namespace != "" && !s.isNamespace()):
	case home != "" && len(m.spec.Namespaces) > 0 && !m.spec.Namespaces.matches(home):
	case home != "" && m.spec.ExcludedNamespaces.matches(home):
	case m.labelSelector != nil && !m.labelSelector.Matches(s.labels):
	default:
		return true
	}
	return false
}

// missingNamespace has Gatekeeper's wording, since it ends up in a finding.
func missingNamespace(name string) error {
	return fmt.Errorf("unable to match constraints: error matching the requested object: %s :failed to run Match criteria: "+
		"namespace selector for namespace-scoped object but missing Namespace", name)
}

// homeOf is the name that namespace globs see: empty for a cluster-scoped
// object, except that a Namespace is its own home.
func homeOf(kind schema.GroupKind, key object.Key) string {
	if kind == object.NamespaceKind().GroupKind() {
		return key.Name
	}
	return key.Namespace
}

// Cover reports whether the globs name an object's namespace, or the object
// itself if it is a Namespace. They never cover other cluster-scoped objects.
func (gs Globs) Cover(kind schema.GroupKind, key object.Key) bool {
	home := homeOf(kind, key)
	return home != "" && gs.matches(home)
}
