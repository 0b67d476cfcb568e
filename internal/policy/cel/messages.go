package cel

import (
	"context"
	"slices"

	"github.com/google/cel-go/common/types"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
)

// Kubernetes' validator evaluates every message even when all validations hold, which doubles its cost.
// The wrappers in this file skip that work.

// notPassedKey is the context key of a pointer to the evaluation's engine.Result.NotPassed.
type notPassedKey struct{}

// recordNotPassed evaluates validations, and records whether any was false or failed.
type recordNotPassed struct{ plugincel.ConditionEvaluator }

func (r recordNotPassed) ForInput(ctx context.Context, attributes *admission.VersionedAttributes, request *admissionv1.AdmissionRequest,
	variables plugincel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) ([]plugincel.EvaluationResult, int64, error) {
	results, remaining, err := r.ConditionEvaluator.ForInput(ctx, attributes, request, variables, namespace, budget)
	*ctx.Value(notPassedKey{}).(*bool) = err != nil || slices.ContainsFunc(results, func(result plugincel.EvaluationResult) bool {
		return result.Error != nil || result.EvalResult != types.True
	})
	return results, remaining, err
}

// skipIfPassed evaluates nothing if every validation held.
type skipIfPassed struct{ plugincel.ConditionEvaluator }

func (s skipIfPassed) ForInput(ctx context.Context, attributes *admission.VersionedAttributes, request *admissionv1.AdmissionRequest,
	variables plugincel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) ([]plugincel.EvaluationResult, int64, error) {
	if !*ctx.Value(notPassedKey{}).(*bool) {
		return nil, budget, nil
	}
	return s.ConditionEvaluator.ForInput(ctx, attributes, request, variables, namespace, budget)
}
