package vap

import (
	"fmt"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/cel"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// matcher implements engine.Matcher with the criteria of a policy and of its binding. An object must meet both.
type matcher struct {
	policy, binding criteria
	// versions tells Kubernetes' matcher which versions each resource has.
	versions admission.ObjectInterfaces
	// targets holds the kinds that the rules can match. Unless byName is set, they match every object of those.
	targets map[scopedKind]target
	byName  bool
	// conversions holds each version that the policy may need of an object, apart from the audited one.
	conversions []target
}

// scopedKind has either scope for each kind, because that of a kind in a file may be a guess.
type scopedKind struct {
	object.Kind
	namespaced bool
}

// target is an audited resource, and the version of it that the policy's code gets.
type target struct{ audited, matched object.Resource }

func (t target) needsConversion() bool { return t.matched.Kind != t.audited.Kind }

func newMatcher(policy, binding criteria, environment engine.Environment) *matcher {
	all := slices.Concat(policy.all(), binding.all())
	m := &matcher{policy: policy, binding: binding, targets: map[scopedKind]target{}, byName: slices.ContainsFunc(all, hasNames)}
	registry := runtime.NewEquivalentResourceRegistry()
	m.versions = &admission.RuntimeObjectInterfaces{EquivalentResourceMapper: registry}
	resources := slices.Clone(environment.Resources)
	for i, resource := range resources {
		if resource.Plural == "" {
			resources[i].Plural = guessPlural(resource.Kind, all)
		}
		versions := []string{resource.Version}
		if environment.Files {
			versions = append(versions, namedVersions(all)...)
		}
		for _, version := range versions {
			api := schema.GroupVersion{Group: resource.Group, Version: version}
			registry.RegisterKindFor(api.WithResource(resources[i].Plural), "", api.WithKind(resource.Kind.Kind))
		}
	}
	variants, policyRules, bindingRules := policy.variantsByName(), policy.forAnyName(), binding.forAnyName()
	for _, resource := range slices.DeleteFunc(resources, func(r object.Resource) bool { return !r.Preferred || !isAdmitted(r) }) {
		for _, namespace := range []string{"", "any"} {
			key := object.Key{Namespace: namespace}
			if _, mayMatch := m.matchRules(policyRules, bindingRules, resource, key); !mayMatch {
				continue
			}
			for _, variant := range variants {
				if t, matched := m.matchRules(variant, rules{}, resource, key); matched {
					m.addTarget(t, namespace != "")
				}
			}
		}
	}
	return m
}

func (m *matcher) addTarget(t target, namespaced bool) {
	m.targets[scopedKind{t.audited.Kind, namespaced}] = t
	if t.needsConversion() && !slices.Contains(m.conversions, t) {
		m.conversions = append(m.conversions, t)
	}
}

// isAdmitted is false for the policies themselves, which the API server exempts, and for computed resources such as metrics.
func isAdmitted(r object.Resource) bool {
	return r.Watchable && (r.Group != Group || !strings.Contains(r.Kind.Kind, "AdmissionPolicy"))
}

// guessPlural prefers a regular plural that a rule names: the usual guess for a Gateway is gatewaies.
func guessPlural(kind object.Kind, all []registrationv1.NamedRuleWithOperations) string {
	singular := strings.ToLower(kind.Kind)
	for _, rule := range all {
		for _, name := range wholeResources(rule) {
			if match.Listed(rule.APIGroups, kind.Group) && slices.Contains([]string{singular + "s", singular + "es", singular}, name) {
				return name
			}
		}
	}
	return object.GuessResource(kind).Plural
}

// namedVersions stands in for discovery in an audit of files: any version that a rule names may be served.
func namedVersions(all []registrationv1.NamedRuleWithOperations) (versions []string) {
	for _, rule := range all {
		versions = append(versions, rule.APIVersions...)
	}
	slices.Sort(versions)
	return slices.DeleteFunc(slices.Compact(versions), func(version string) bool { return version == "*" })
}

// matchRules ignores the matcher's errors, which come only from selectors and from versions without a kind.
func (m *matcher) matchRules(policy, binding rules, resource object.Resource, key object.Key) (_ target, matched bool) {
	kubernetes, request := matching.NewMatcher(nil, nil), cel.CreateAttributes(resource, key)
	matched, _, kind, _ := kubernetes.Matches(request, m.versions, policy)
	if matched {
		matched, _, _, _ = kubernetes.Matches(request, m.versions, binding)
	}
	t := target{audited: resource, matched: resource}
	t.matched.Kind, t.matched.Preferred = object.Kind(kind), kind.Version == resource.Version
	return t, matched
}

// MayMatch reports whether the rules can match a namespaced resource. Unlike CoversKind, it also knows those that audited files lack.
func (m *matcher) MayMatch(resource object.Resource) bool {
	_, matched := m.matchRules(m.policy.forAnyName(), m.binding.forAnyName(), resource, object.Key{Namespace: "any"})
	return matched
}

// targetOf reports whether the rules match an object.
func (m *matcher) targetOf(input *engine.Input) (_ target, matched bool) {
	t, matched := m.targets[scopedKind{input.Kind(), input.NamespaceName() != ""}]
	if matched && m.byName {
		return m.matchRules(m.policy.rules, m.binding.rules, t.audited, input.Metadata[0].Key)
	}
	return t, matched
}

func (m *matcher) CoversGroup(group string) bool {
	names := func(rule registrationv1.NamedRuleWithOperations) bool { return match.Listed(rule.APIGroups, group) }
	return slices.ContainsFunc(m.policy.creating(), names) &&
		(len(m.binding.ResourceRules) == 0 || slices.ContainsFunc(m.binding.creating(), names))
}

func (m *matcher) CoversKind(kind schema.GroupKind, namespaced bool) bool {
	for key := range m.targets {
		if key.GroupKind() == kind && key.namespaced == namespaced {
			return true
		}
	}
	return false
}

func (m *matcher) CoversNamespace(string) bool { return true }

// CoversSource leaves out generated objects, which the API server never sees.
func (m *matcher) CoversSource(generated bool) bool { return !generated }

func (m *matcher) NeedsNamespace() bool {
	return !m.policy.namespaces.Empty() || !m.binding.namespaces.Empty()
}

func (m *matcher) Matches(input *engine.Input) (matched, readNamespace bool, err error) {
	meta := input.Metadata[0]
	if _, matched := m.targetOf(input); !matched || input.Generated ||
		!m.policy.objects.Matches(meta.Labels) || !m.binding.objects.Matches(meta.Labels) {
		return false, false, nil
	}
	namespaceLabels := meta.Labels
	switch {
	case meta.IsNamespace():
	case meta.Namespace == "" || !m.NeedsNamespace():
		return true, false, nil
	case input.Namespace == nil:
		return false, true, fmt.Errorf("its namespaceSelector cannot be checked: the Namespace %s is not found", meta.Namespace)
	default:
		namespaceLabels, readNamespace = input.Namespace.Labels, true
	}
	return m.policy.namespaces.Matches(namespaceLabels) && m.binding.namespaces.Matches(namespaceLabels), readNamespace, nil
}
