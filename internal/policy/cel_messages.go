package policy

import (
	"context"
	"slices"

	"github.com/google/cel-go/common/types"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
)

// untrueKey finds a *bool in an evaluation's context: whether any validation did not hold.
// Kubernetes' validator computes all messages regardless, which doubles its cost.
type untrueKey struct{}

// noting evaluates validations, and notes whether they all held.
type noting struct{ cel.ConditionEvaluator }

func (n noting) ForInput(ctx context.Context, attributes *admission.VersionedAttributes, request *admissionv1.AdmissionRequest,
	variables cel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) ([]cel.EvaluationResult, int64, error) {
	results, remaining, err := n.ConditionEvaluator.ForInput(ctx, attributes, request, variables, namespace, budget)
	*ctx.Value(untrueKey{}).(*bool) = err != nil || slices.ContainsFunc(results, func(r cel.EvaluationResult) bool { return r.Error != nil || r.EvalResult != types.True })
	return results, remaining, err
}

// onlyIfFailed evaluates nothing when every validation held.
type onlyIfFailed struct{ cel.ConditionEvaluator }

func (o onlyIfFailed) ForInput(ctx context.Context, attributes *admission.VersionedAttributes, request *admissionv1.AdmissionRequest,
	variables cel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) ([]cel.EvaluationResult, int64, error) {
	if !*ctx.Value(untrueKey{}).(*bool) {
		return nil, budget, nil
	}
	return o.ConditionEvaluator.ForInput(ctx, attributes, request, variables, namespace, budget)
}
