package cel

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	celast "github.com/google/cel-go/common/ast"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
)

// AdmissionProgram is the compiled code of a ValidatingAdmissionPolicy. It is safe for concurrent use.
type AdmissionProgram struct {
	// NeedsUser says which expression makes a verdict depend on the user. If it is set, the program must not be evaluated.
	NeedsUser string
	Warnings  []string
	Reads     engine.Reads
	Code      *lint.Code
	// Parameters holds the fields that are read of a parameter object.
	Parameters     *fieldmask.Mask
	ReadsNamespace bool

	validator validating.Validator
}

// CompileAdmission compiles a policy as the API server does. Like the API server, it refuses any expression that does not compile.
func CompileAdmission(name string, spec *registrationv1.ValidatingAdmissionPolicySpec) (*AdmissionProgram, error) {
	c, err := newCompiler()
	if err != nil {
		return nil, err
	}
	declared := plugincel.OptionalVariableDeclarations{HasParams: spec.ParamKind != nil, HasAuthorizer: true}
	code := analysis.CEL{Admission: true, Variables: map[string]celast.Expr{}}
	for i, v := range spec.Variables {
		if code.Variables[v.Name] != nil {
			return nil, fmt.Errorf("the variable %s is defined twice", v.Name)
		}
		if code.Variables[v.Name], err = c.variable(i, namedExpression(v), declared); err != nil {
			return nil, err
		}
	}
	conditions, validations, messages, annotations := admissionExpressions(spec)
	condition, conditionErr := c.expressions(admissionConditionField, conditions, declared, &code.Conditions)
	validation, validationErr := c.expressions(validationField, validations, declared, &code.Validations)
	if err := cmp.Or(conditionErr, validationErr); err != nil {
		return nil, err
	}
	users := analysis.NewUserFinder(code.Variables)
	p := &AdmissionProgram{NeedsUser: cmp.Or(users.Find("matchConditions", code.Conditions), users.Find("validations", code.Validations))}

	// Messages and annotations decide no verdict unless they fail, so the policy can do without those that need a user.
	annotation, _, annotationErr := c.withoutUser("auditAnnotations[%d].valueExpression", annotations, declared, users, &code.Annotations)
	declared.HasAuthorizer = false
	message, dropped, messageErr := c.withoutUser(messageField, messages, declared, users, &code.Messages)
	if err := cmp.Or(annotationErr, messageErr); err != nil {
		return nil, err
	}
	for _, i := range dropped {
		p.Warnings = append(p.Warnings, fmt.Sprintf("validations[%d].messageExpression needs a user, so the plain message is used", i))
	}

	var matcher matchconditions.Matcher
	if len(conditions) > 0 {
		matcher = matchconditions.NewMatcher(traced{condition, admissionConditionField}, spec.FailurePolicy, "policy", "validate", name)
	}
	p.validator = validating.NewValidator(recordNotPassed{traced{validation, validationField}}, matcher,
		annotation, skipIfPassed{message}, spec.FailurePolicy, nil)
	p.Reads, p.Parameters = code.AdmissionReads()
	p.Code = code.Inspect(c.sources)
	// This goes by the text and not by Reads, so that --no-shortcuts does not rely on the analysis.
	encoded, _ := json.Marshal(spec)
	p.ReadsNamespace = bytes.Contains(encoded, []byte(plugincel.NamespaceVarName))
	return p, nil
}

// admissionExpressions returns a nil message for each validation that has no messageExpression.
func admissionExpressions(
	spec *registrationv1.ValidatingAdmissionPolicySpec,
) (conditions, validations, messages, annotations []plugincel.ExpressionAccessor) {
	for _, condition := range spec.MatchConditions {
		conditions = append(conditions, new(matchconditions.MatchCondition(condition)))
	}
	messages = make([]plugincel.ExpressionAccessor, len(spec.Validations))
	for i, v := range spec.Validations {
		validations = append(validations, &validating.ValidationCondition{Expression: v.Expression, Message: v.Message})
		if v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	for _, a := range spec.AuditAnnotations {
		annotations = append(annotations, &validating.AuditAnnotationCondition{Key: a.Key, ValueExpression: a.ValueExpression})
	}
	return conditions, validations, messages, annotations
}

// withoutUser is expressions, except that it replaces those that need a user by nil, and returns their indexes.
func (c *compiler) withoutUser(
	field string, all []plugincel.ExpressionAccessor, declared plugincel.OptionalVariableDeclarations,
	users *analysis.UserFinder, trees *[]celast.Expr,
) (_ plugincel.ConditionEvaluator, dropped []int, err error) {
	compiled, err := c.expressions(field, all, declared, trees)
	if err != nil {
		return nil, nil, err
	}
	remaining := *trees
	for i := range all {
		if all[i] == nil {
			continue
		}
		if users.Find(field, remaining[:1]) != "" {
			all[i], dropped = nil, append(dropped, i)
		}
		remaining = remaining[1:]
	}
	if len(dropped) > 0 {
		compiled, err = c.expressions(field, all, declared, trees)
	}
	return compiled, dropped, err
}

// Create is the request that a stored object stands for. It is not safe for concurrent use.
type Create struct {
	resource   schema.GroupVersionResource
	attributes *admission.VersionedAttributes
	namespace  *engine.Namespace
}

// NewCreate takes the request, and its object at the version that the policy has matched.
func NewCreate(request admission.Attributes, matched object.Resource, o *unstructured.Unstructured, namespace *engine.Namespace) Create {
	kind := schema.GroupVersionKind(matched.Kind)
	return Create{
		resource: kind.GroupVersion().WithResource(matched.Plural), namespace: namespace,
		attributes: &admission.VersionedAttributes{
			Attributes: request, VersionedKind: kind,
			VersionedObject: admission.NewLazyObject(o), VersionedOldObject: admission.NewLazyObject(nil),
		},
	}
}

// CreateAttributes describes the creation of an object, by no user.
func CreateAttributes(resource object.Resource, key object.Key) admission.Attributes {
	kind := schema.GroupVersionKind(resource.Kind)
	options := &metav1.CreateOptions{TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "CreateOptions"}}
	return admission.NewAttributesRecord(nil, nil, kind, key.Namespace, key.Name, kind.GroupVersion().WithResource(resource.Plural), "",
		admission.Create, options, false, nil)
}

// Validate returns what the API server would say with one parameter object, which may be nil.
func (p *AdmissionProgram) Validate(ctx context.Context, create Create, parameter *lookup.Object) engine.Result {
	var parameters runtime.Object
	if parameter != nil {
		parameters = params{parameter.Content}
	}
	return validate(ctx, func(ctx context.Context) validating.ValidateResult {
		return p.validator.Validate(ctx, create.resource, create.attributes, parameters, typedNamespace(create.namespace),
			celconfig.RuntimeCELCostBudget, nil)
	})
}
