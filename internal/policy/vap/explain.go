package vap

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/cel"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// The fields that hold a binding's criteria, as users are told them.
const (
	policyCriteria  = "its policy's matchConstraints"
	bindingCriteria = "spec.matchResources"
)

// Mismatches implements engine.Matcher. For an object that the rules do not match it says only that.
func (b *Binding) Mismatches(input *engine.Input) []string {
	if input.Generated {
		return []string{"the API server never sees a generated object"}
	}
	if _, matched := b.targetOf(input); !matched {
		return []string{b.unmatchedRules(input)}
	}
	labels := input.Metadata[0].Labels
	return slices.Concat(
		match.Unselected(policyCriteria+".objectSelector", b.policy.objects, "the object", labels),
		match.Unselected(bindingCriteria+".objectSelector", b.binding.objects, "the object", labels),
		match.UnselectedNamespace(policyCriteria+".namespaceSelector", b.policy.namespaces, input),
		match.UnselectedNamespace(bindingCriteria+".namespaceSelector", b.binding.namespaces, input),
	)
}

func (b *Binding) unmatchedRules(input *engine.Input) string {
	resource, _ := object.Catalog{Resources: b.environment.Resources}.Find(input.Kind())
	if !isAdmitted(resource) {
		return "the API server applies no admission policy to this kind"
	}
	if resource.Plural == "" {
		resource.Plural = guessPlural(resource.Kind, slices.Concat(b.policy.all(), b.binding.all()))
	}
	matches := func(r rules) bool {
		_, matched := b.matchRules(r, rules{}, resource, input.Metadata[0].Key)
		return matched
	}
	field, failed := policyCriteria, b.policy.rules
	if matches(failed) {
		field, failed = bindingCriteria, b.binding.rules
	}
	if failed.ExcludeResourceRules = nil; matches(failed) {
		return field + ".excludeResourceRules covers it"
	}
	if matches(failed.forAnyName()) {
		return field + ".resourceRules has other resourceNames"
	}
	return fmt.Sprintf("%s.resourceRules has no rule for the CREATE of %s at %s", field, resource.Name(), resource.Version)
}

// Inputs is what a binding's code gets for one object.
type Inputs struct {
	// Converted is the object at the version that the policy needs, or nil if that is the audited one.
	Converted *lookup.Object
	// Parameters holds the parameter objects, and ParameterFields the fields that are read of each.
	Parameters      []*lookup.Object
	ParameterFields *fieldmask.Mask
	// Skipped says why the code does not run, although the binding matches and gives no finding.
	Skipped string
}

// InputsFor takes an object that the binding matches.
func (b *Binding) InputsFor(input *engine.Input) Inputs {
	r := b.requestFor(input)
	inputs := Inputs{Converted: r.converted, ParameterFields: b.compiled.program.Parameters}
	switch {
	case r.err != nil && b.compiled.ignoresErrors():
		inputs.Skipped = fmt.Sprintf("failurePolicy is Ignore, so it passes despite this: %v", r.err)
	case r.needsConversion() && (r.converted == nil || b.environment.Files):
		inputs.Skipped = fmt.Sprintf("its policy is for %s, and the object is not available at that version", r.matched.Kind)
	case r.err == nil && len(r.parameters) == 0:
		inputs.Skipped = "it finds no parameter object, and parameterNotFoundAction is Allow"
	}
	inputs.Parameters = slices.DeleteFunc(r.parameters, func(o *lookup.Object) bool { return o == nil })
	return inputs
}

// Trace implements engine.Tracer.
func (b *Binding) Trace(ctx context.Context, input *engine.Input, reads *engine.Reads, withOutput bool, trace *engine.Trace) {
	b.Evaluate(cel.WithTrace(ctx, withOutput, trace), input, reads)
}

// Lint returns the mistakes in the code of the binding's policy.
func (b *Binding) Lint(checker *lint.Checker) []string {
	code := b.compiled.program.Code
	return slices.Concat(checker.Template(code, &apiextensionsv1.JSONSchemaProps{}),
		checker.ParameterKind(code, b.compiled.parameterKind.GroupKind()), checker.Kinds(code, b.kinds()))
}

// kinds returns the policy's rules in terms of kinds. A resource that neither Kubernetes nor the environment has keeps its name.
func (b *Binding) kinds() (selectors []match.KindSelector) {
	known := slices.Clone(b.environment.Resources)
	for kind := range object.BuiltinScopes() {
		known = append(known, object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind}))
	}
	for _, rule := range b.policy.ResourceRules {
		// The object of a subresource is of another kind, and so counts as unknown.
		selector := match.KindSelector{Groups: rule.APIGroups, Kinds: slices.Clone(rule.Resources)}
		for i, name := range selector.Kinds {
			isNamed := func(r object.Resource) bool { return r.Plural == name && match.Listed(rule.APIGroups, r.Group) }
			if found := slices.IndexFunc(known, isNamed); found >= 0 {
				selector.Kinds[i] = known[found].Kind.Kind
			}
		}
		selectors = append(selectors, selector)
	}
	return selectors
}
