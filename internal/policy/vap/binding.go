package vap

import (
	"errors"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// Binding is a policy with one of its bindings. It implements engine.Policy and engine.LookupPolicy.
type Binding struct {
	*matcher
	// Action is the strongest of the binding's actions, as an enforcement action.
	Action string

	compiled    *Policy
	parameters  parameters
	environment engine.Environment
	// hasGiven means that the policy files hold objects of the parameters' kind.
	hasGiven bool
	needs    engine.Needs
}

// Bind checks a binding of the policy. given holds the objects of the policy's ParameterKind that are among the policy files.
func (p *Policy) Bind(
	source *unstructured.Unstructured, given []*unstructured.Unstructured, environment engine.Environment,
) (*Binding, error) {
	spec, err := decodeSpec[registrationv1.ValidatingAdmissionPolicyBindingSpec](source)
	if err != nil {
		return nil, err
	}
	b := &Binding{compiled: p, environment: environment, hasGiven: len(given) > 0}
	if b.Action, err = strongest(spec.ValidationActions); err != nil {
		return nil, err
	}
	own, err := newCriteria("spec.matchResources", spec.MatchResources)
	if err != nil {
		return nil, err
	}
	b.matcher = newMatcher(p.match, own, environment)
	if p.spec.ParamKind != nil {
		if b.parameters, err = newParameters(p.parameterKind, spec.ParamRef, given, environment); err != nil {
			return nil, err
		}
	}
	readsNamespace := p.program.ReadsNamespace
	b.needs = engine.Needs{Namespace: readsNamespace, MentionsNamespace: readsNamespace, DependsOnKind: true, Lookups: b.lookups()}
	return b, nil
}

func strongest(actions []registrationv1.ValidationAction) (string, error) {
	for _, action := range actions {
		if err := strict.OneOf("spec.validationActions", string(action), "Deny", "Warn", "Audit"); err != nil {
			return "", err
		}
	}
	switch {
	case slices.Contains(actions, registrationv1.Deny):
		return finding.Deny, nil
	case slices.Contains(actions, registrationv1.Warn):
		return finding.Warn, nil
	case len(actions) > 0:
		return finding.DryRun, nil
	}
	return "", errors.New("spec.validationActions is missing; give Deny, Warn or Audit")
}

// lookups returns the parameters' kind, and each version that the policy needs apart from the audited one. Only the API
// server can convert an object, so such a kind is read at both versions.
func (b *Binding) lookups() map[object.Resource]*fieldmask.Mask {
	lookups := map[object.Resource]*fieldmask.Mask{}
	add := func(kind object.Kind, read *fieldmask.Mask) {
		if resource, served := (object.Catalog{Resources: b.environment.Resources}).Find(kind); served {
			if lookups[resource] == nil {
				lookups[resource] = &fieldmask.Mask{}
			}
			lookups[resource].Merge(read)
		}
	}
	if b.parameters.stored {
		add(b.parameters.resource.Kind, b.compiled.program.Parameters)
	}
	if !b.environment.Files {
		for _, t := range b.conversions {
			add(t.matched.Kind, b.compiled.program.Reads.Results.Field(engine.FieldObject))
		}
	}
	return lookups
}

// Unanswerable says why stored objects cannot tell what the binding would do, or returns "".
func (b *Binding) Unanswerable() string {
	const noCreate = "no rule in %s matches the CREATE of an object, which is what a stored object stands for"
	switch {
	case len(b.policy.creating()) == 0:
		return fmt.Sprintf(noCreate, "its policy's matchConstraints")
	case len(b.binding.ResourceRules) > 0 && len(b.binding.creating()) == 0:
		return fmt.Sprintf(noCreate, "its matchResources")
	case b.compiled.program.NeedsUser != "":
		return fmt.Sprintf("its policy's %s, and a stored object has no user", b.compiled.program.NeedsUser)
	}
	return ""
}

// Resolution covers what the Environment has decided about objects that the binding matches. It leaves out which kinds
// those are, so that a new CRD does not make a wildcard evaluate every other kind again.
func (b *Binding) Resolution() string {
	return fmt.Sprint(b.parameters.resource, b.parameters.stored, b.parameters.unknown, b.conversions)
}
