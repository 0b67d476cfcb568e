package cel

import (
	"context"
	"fmt"

	"github.com/google/cel-go/common/types"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// traceKey is the context key of a tracing.
type traceKey struct{}

type tracing struct {
	*engine.Trace
	withErrors bool
}

// WithTrace returns a context in which evaluations add to a trace.
func WithTrace(ctx context.Context, withErrors bool, trace *engine.Trace) context.Context {
	return context.WithValue(ctx, traceKey{}, tracing{trace, withErrors})
}

// Trace implements engine.Tracer.
func (e evaluator) Trace(ctx context.Context, input *engine.Input, reads *engine.Reads, withOutput bool, trace *engine.Trace) {
	e.Evaluate(WithTrace(ctx, withOutput, trace), input, reads)
}

// traced records what Kubernetes' validator keeps to itself: a false match condition, and an error under failurePolicy Ignore.
type traced struct {
	plugincel.ConditionEvaluator
	// field is a format that takes an expression's index.
	field string
}

func (t traced) ForInput(ctx context.Context, attributes *admission.VersionedAttributes, request *admissionv1.AdmissionRequest,
	variables plugincel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) ([]plugincel.EvaluationResult, int64, error) {
	results, remaining, err := t.ConditionEvaluator.ForInput(ctx, attributes, request, variables, namespace, budget)
	trace, isTraced := ctx.Value(traceKey{}).(tracing)
	if !isTraced {
		return results, remaining, err
	}
	trace.Validated = trace.Validated || t.field == validationField
	for i, result := range results {
		condition, isCondition := result.ExpressionAccessor.(*matchconditions.MatchCondition)
		if isCondition && result.EvalResult == types.False {
			trace.Unmet = append(trace.Unmet, fmt.Sprintf("its match condition %s is false: %s", condition.Name, condition.Expression))
		}
		if result.Error != nil && trace.withErrors {
			trace.Errors = append(trace.Errors, fmt.Sprintf(t.field+":1: %v", i, result.Error))
		} else if result.Error != nil {
			trace.Withheld = true
		}
	}
	return results, remaining, err
}
