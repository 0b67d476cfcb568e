// Package match implements a Gatekeeper constraint's spec.match, with Gatekeeper's results and error messages.
package match

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// Spec is spec.match as users write it.
type Spec struct {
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
	return Listed(s.Groups, kind.Group) && Listed(s.Kinds, kind.Kind)
}

// Listed reports whether names includes name. An empty list, or one with "*", includes every name.
func Listed(names []string, name string) bool {
	return len(names) == 0 || slices.Contains(names, "*") || slices.Contains(names, name)
}

// Matcher is a parsed Spec, and implements engine.Matcher. The zero value matches everything.
type Matcher struct {
	Spec
	labelSelector, namespaceSelector labels.Selector
}

// New parses a Spec. Even with an error, the Matcher tells which kinds the constraint was meant for.
func New(spec Spec) (Matcher, error) {
	labelSelector, labelErr := parseSelector("spec.match.labelSelector", spec.LabelSelector)
	namespaceSelector, namespaceErr := parseSelector("spec.match.namespaceSelector", spec.NamespaceSelector)
	return Matcher{Spec: spec, labelSelector: labelSelector, namespaceSelector: namespaceSelector}, cmp.Or(
		labelErr,
		namespaceErr,
		spec.Namespaces.Validate("spec.match.namespaces"),
		spec.ExcludedNamespaces.Validate("spec.match.excludedNamespaces"),
		spec.Name.validate("spec.match.name"),
		strict.OneOf("spec.match.source", cmp.Or(spec.Source, "All"), "All", "Original", "Generated"),
	)
}

func parseSelector(field string, spec *metav1.LabelSelector) (labels.Selector, error) {
	if spec == nil {
		return nil, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(spec)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return selector, nil
}

// CoversGroup implements engine.Matcher.
func (m *Matcher) CoversGroup(group string) bool {
	return len(m.Kinds) == 0 || slices.ContainsFunc(m.Kinds, func(entry KindSelector) bool { return Listed(entry.Groups, group) })
}

// CoversKind implements engine.Matcher.
func (m *Matcher) CoversKind(kind schema.GroupKind, namespaced bool) bool {
	if (m.Scope == "Cluster" && namespaced) || (m.Scope == "Namespaced" && !namespaced) {
		return false
	}
	return len(m.Kinds) == 0 || slices.ContainsFunc(m.Kinds, func(entry KindSelector) bool { return entry.Selects(kind) })
}

// CoversNamespace implements engine.Matcher.
func (m *Matcher) CoversNamespace(name string) bool {
	return name == "" || ((len(m.Namespaces) == 0 || m.Namespaces.Matches(name)) && !m.ExcludedNamespaces.Matches(name))
}

// CoversSource implements engine.Matcher.
func (m *Matcher) CoversSource(generated bool) bool {
	if generated {
		return m.Source != "Original"
	}
	return m.Source != "Generated"
}

// NeedsNamespace implements engine.Matcher.
func (m *Matcher) NeedsNamespace() bool { return m.namespaceSelector != nil }

// Matches reports whether the new or the old object matches.
func (m *Matcher) Matches(input *engine.Input) (matched, readNamespace bool, err error) {
	for _, meta := range input.Metadata {
		matched, read, err := m.MatchesObject(meta, input.Generated, input.Namespace)
		if readNamespace = readNamespace || read; matched || err != nil {
			return matched, readNamespace, err
		}
	}
	return false, readNamespace, nil
}

// MatchesObject checks the fields in Gatekeeper's order, which decides whether an object gets the error for a missing Namespace.
func (m *Matcher) MatchesObject(
	meta engine.Metadata, generated bool, namespace *engine.Namespace,
) (matched, readNamespace bool, err error) {
	if !m.CoversSource(generated) ||
		!m.CoversKind(meta.Kind, meta.Namespace != "" && !meta.IsNamespace()) ||
		!m.CoversNamespace(effectiveNamespace(meta.Kind, meta.Key)) ||
		!selects(m.labelSelector, meta.Labels) {
		return false, false, nil
	}
	selected := true
	switch {
	case m.namespaceSelector == nil:
	case meta.IsNamespace():
		selected = m.namespaceSelector.Matches(meta.Labels)
	case meta.Namespace == "":
	case namespace == nil:
		// The wording is Gatekeeper's, since it ends up in a finding.
		return false, true, fmt.Errorf("unable to match constraints: error matching the requested object: %s :failed to run "+
			"Match criteria: namespace selector for namespace-scoped object but missing Namespace", meta.Name)
	default:
		readNamespace = true
		selected = m.namespaceSelector.Matches(namespace.Labels)
	}
	return selected && (m.Name == "" || m.Name.matches(meta.Name) || m.Name.matchesPrefix(meta.GenerateName)), readNamespace, nil
}

func selects(selector labels.Selector, set labels.Set) bool {
	return selector == nil || selector.Matches(set)
}
