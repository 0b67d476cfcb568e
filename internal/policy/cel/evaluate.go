package cel

import (
	"context"
	"encoding/json"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// evaluator is a Program with one constraint.
type evaluator struct {
	*Program
	constraint params
}

// params hands the validator a constraint's fields directly. It would otherwise encode and decode them for every object.
type params struct{ *unstructured.Unstructured }

func (p params) ToUnstructured() any { return p.Object }

// Bind returns the evaluator for a constraint, whose defaults must be filled in.
func (p *Program) Bind(constraint *unstructured.Unstructured) (engine.Evaluator, error) {
	return evaluator{p, params{constraint}}, nil
}

func (e evaluator) Needs() engine.Needs {
	return engine.Needs{Namespace: e.readsNamespace, MentionsNamespace: e.readsNamespace, OnlyParameters: !e.readsConstraint}
}

func (e evaluator) Reads(object.Kind) engine.Reads {
	parameters, _, _ := unstructured.NestedFieldNoCopy(e.constraint.Object, "spec", "parameters")
	return e.analysis.Reads(parameters)
}

func (e evaluator) Evaluate(ctx context.Context, input *engine.Input, _ *engine.Reads) engine.Result {
	attributes := engine.Convert(&input.Conversions, func() *admission.VersionedAttributes { return newAttributes(input) })
	return validate(ctx, func(ctx context.Context) validating.ValidateResult {
		namespace := typedNamespace(input.VisibleNamespace())
		return e.validator.Validate(ctx, attributes.GetResource(), attributes, e.constraint, namespace, celconfig.PerCallLimit, nil)
	})
}

// validate calls a validator, and turns whatever would deny the request into violations.
func validate(ctx context.Context, call func(context.Context) validating.ValidateResult) (result engine.Result) {
	validated := call(context.WithValue(ctx, notPassedKey{}, &result.NotPassed))
	result.Aborted = ctx.Err() != nil
	add := func(message string, isError bool) {
		result.Violations = append(result.Violations, engine.Violation{Message: message, Error: isError})
		result.OverBudget = result.OverBudget || (isError && isOverCostLimit(message))
	}
	for _, decision := range validated.Decisions {
		if decision.Action == validating.ActionDeny {
			add(decision.Message, decision.Evaluation == validating.EvalError)
		}
	}
	for _, annotation := range validated.AuditAnnotations {
		if annotation.Action == validating.AuditAnnotationActionError {
			add(annotation.Error, true)
		}
	}
	return result
}

// isOverCostLimit has to match text, because the validator returns no typed error.
func isOverCostLimit(message string) bool {
	return strings.Contains(message, "running out of cost budget") || strings.Contains(message, "cost limit exceeded")
}

func typedNamespace(namespace *engine.Namespace) *corev1.Namespace {
	if namespace == nil {
		return nil
	}
	return engine.Convert(&namespace.Conversions, func() *corev1.Namespace {
		// Ignoring the error leaves out any field of the wrong type. Only a file can have one.
		typed := &corev1.Namespace{}
		encoded, _ := json.Marshal(namespace.Object)
		_ = json.Unmarshal(encoded, typed)
		return typed
	})
}

func newAttributes(input *engine.Input) *admission.VersionedAttributes {
	request := &input.Request
	current, old := orNil(input.Object), orNil(input.OldObject)
	if request.Operation == admissionv1.Delete {
		current = nil
	}
	from := request.UserInfo
	userInfo := &user.DefaultInfo{Name: from.Username, UID: from.UID, Groups: from.Groups, Extra: map[string][]string{}}
	for key, values := range from.Extra {
		userInfo.Extra[key] = values
	}
	kind := schema.GroupVersionKind(request.Kind)
	return &admission.VersionedAttributes{
		Attributes: admission.NewAttributesRecord(current, old, kind, request.Namespace, request.Name,
			schema.GroupVersionResource(request.Resource), request.SubResource, admission.Operation(request.Operation),
			orNil(input.Options), request.DryRun != nil && *request.DryRun, userInfo),
		VersionedKind:      kind,
		VersionedObject:    admission.NewLazyObject(current),
		VersionedOldObject: admission.NewLazyObject(old),
	}
}

// orNil turns a nil pointer into a nil interface.
func orNil(o *unstructured.Unstructured) runtime.Object {
	if o == nil {
		return nil
	}
	return o
}
