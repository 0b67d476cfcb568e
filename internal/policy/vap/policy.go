// Package vap evaluates ValidatingAdmissionPolicies and their bindings on stored objects.
//
// A stored object stands for a CREATE at the version in which it is read, with no user. Kubernetes' own matcher decides which
// rules it meets, and Kubernetes' own validator gives every verdict and message. A binding that needs more is never evaluated:
// see Binding.Unanswerable.
package vap

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/cel"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// The API group and the kinds.
const (
	Group       = registrationv1.GroupName
	PolicyKind  = "ValidatingAdmissionPolicy"
	BindingKind = "ValidatingAdmissionPolicyBinding"
)

// Policy is a compiled ValidatingAdmissionPolicy. It is safe for concurrent use.
type Policy struct {
	name    string
	spec    registrationv1.ValidatingAdmissionPolicySpec
	match   criteria
	program *cel.AdmissionProgram
	// parameterKind is zero if the policy has no parameters.
	parameterKind object.Kind
}

// decodeSpec refuses unknown fields, since a misspelt one could hide violations.
func decodeSpec[Spec any](source *unstructured.Unstructured) (Spec, error) {
	var parsed struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        json.RawMessage `json:"metadata"`
		Spec            Spec            `json:"spec"`
	}
	unknown, err := strict.Decode(source.Object, &parsed)
	return parsed.Spec, cmp.Or(err, unknown)
}

// Compile checks and compiles a policy. One from a file gets the defaults that the API server would give it.
func Compile(source *unstructured.Unstructured) (*Policy, error) {
	spec, err := decodeSpec[registrationv1.ValidatingAdmissionPolicySpec](source)
	if err != nil {
		return nil, err
	}
	spec.FailurePolicy = new(ptr.Deref(spec.FailurePolicy, registrationv1.Fail))
	parameterKind, hasParameters := ParameterKind(source)
	switch {
	case spec.MatchConstraints == nil || len(spec.MatchConstraints.ResourceRules) == 0:
		return nil, errors.New("spec.matchConstraints.resourceRules is missing")
	case len(spec.Validations)+len(spec.AuditAnnotations) == 0:
		return nil, errors.New("spec.validations is missing")
	case spec.ParamKind != nil && !hasParameters:
		return nil, errors.New("spec.paramKind needs a kind, and an apiVersion such as v1 or example.com/v1")
	}
	p := &Policy{name: source.GetName(), spec: spec, parameterKind: parameterKind}
	p.match, err = newCriteria("spec.matchConstraints", spec.MatchConstraints)
	if err := cmp.Or(err, strict.OneOf("spec.failurePolicy", string(*spec.FailurePolicy), "Fail", "Ignore")); err != nil {
		return nil, err
	}
	if p.program, err = cel.CompileAdmission(p.name, &p.spec); err != nil {
		return nil, err
	}
	return p, nil
}

// Warnings says where the policy's findings will differ from the API server's answers.
func (p *Policy) Warnings() []string { return p.program.Warnings }

func (p *Policy) ignoresErrors() bool { return *p.spec.FailurePolicy == registrationv1.Ignore }

// ParameterKind returns the spec.paramKind of a policy, if it has a valid one.
func ParameterKind(policy *unstructured.Unstructured) (_ object.Kind, found bool) {
	kind, _, _ := unstructured.NestedString(policy.Object, "spec", "paramKind", "kind")
	apiVersion, _, _ := unstructured.NestedString(policy.Object, "spec", "paramKind", "apiVersion")
	version, _ := schema.ParseGroupVersion(apiVersion)
	return object.Kind(version.WithKind(kind)), kind != "" && version.Version != ""
}

// PolicyName returns the name of a binding's policy.
func PolicyName(binding *unstructured.Unstructured) string {
	name, _, _ := unstructured.NestedString(binding.Object, "spec", "policyName")
	return name
}

// GeneratedFrom returns the name of the ConstraintTemplate from which Gatekeeper has generated a policy, or "".
// The name's prefix is not enough, because users may choose it too.
func GeneratedFrom(policy *unstructured.Unstructured) string {
	owners := policy.GetOwnerReferences()
	if i := slices.IndexFunc(owners, func(owner metav1.OwnerReference) bool {
		return owner.Kind == "ConstraintTemplate" && strings.HasPrefix(owner.APIVersion, "templates.gatekeeper.sh/")
	}); i >= 0 {
		return owners[i].Name
	}
	kind, _ := ParameterKind(policy)
	template := strings.ToLower(kind.Kind)
	if kind.Group == "constraints.gatekeeper.sh" && policy.GetName() == "gatekeeper-"+template {
		return template
	}
	return ""
}
