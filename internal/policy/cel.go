package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	celast "github.com/google/cel-go/common/ast"
	"github.com/open-policy-agent/opa/v1/ast"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

const reservedPrefix = "gatekeeper_internal_"

type celSource struct {
	Validations []struct {
		Expression        string `json:"expression"`
		Message           string `json:"message"`
		MessageExpression string `json:"messageExpression"`
	} `json:"validations"`
	Variables []namedExpression `json:"variables"`
	// The key is singular in Gatekeeper, which ignores matchConditions.
	MatchConditions []namedExpression `json:"matchCondition"`
	FailurePolicy   string            `json:"failurePolicy"`
	GenerateVAP     bool              `json:"generateVAP"`
}

type namedExpression struct {
	Name       string `json:"name"`
	Expression string `json:"expression"`
}

// builtinVariables are the two that Gatekeeper defines for every template.
func builtinVariables() []namedExpression {
	return []namedExpression{
		{Name: "anyObject", Expression: `object != null ? object : oldObject`},
		{Name: "params", Expression: `has(params.spec) && has(params.spec.parameters) ? params.spec.parameters : null`},
	}
}

// mentions reports whether any expression contains the text.
func (s celSource) mentions(text string) bool {
	for _, v := range s.Validations {
		if strings.Contains(v.Expression, text) || strings.Contains(v.MessageExpression, text) {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(s.Variables, s.MatchConditions), func(e namedExpression) bool {
		return strings.Contains(e.Expression, text)
	})
}

func (s celSource) checkNames() error {
	for _, e := range slices.Concat(s.Variables, s.MatchConditions) {
		if strings.HasPrefix(e.Name, reservedPrefix) {
			return fmt.Errorf("the name %s has the reserved prefix %s", e.Name, reservedPrefix)
		}
	}
	for _, v := range s.Variables {
		if slices.ContainsFunc(builtinVariables(), func(b namedExpression) bool { return b.Name == v.Name }) {
			return fmt.Errorf("the variable name %s is reserved", v.Name)
		}
	}
	return nil
}

// loadCEL builds the validator that the API server uses for a
// ValidatingAdmissionPolicy. An expression that does not compile breaks the
// template, unless no verdict can depend on it.
func (t *template) loadCEL(source celSource, options Options) error {
	onFailure := cmp.Or(source.FailurePolicy, options.CELFailurePolicy)
	if err := cmp.Or(source.checkNames(), oneOf("failurePolicy", onFailure, "Fail", "Ignore")); err != nil {
		return err
	}
	checked, code := &checkedExpressions{}, &analysis.CEL{Variables: map[string]celast.Expr{}}
	compiler, err := newCELCompiler(checked)
	if err != nil {
		return err
	}
	for _, v := range slices.Concat(builtinVariables(), source.Variables) {
		variable := &validating.Variable{Name: v.Name, Expression: v.Expression}
		compiled := compiler.CompileAndStoreVariable(variable, cel.OptionalVariableDeclarations{HasParams: true}, environment.StoredExpressions)
		delete(code.Variables, v.Name)
		switch expressions := checked.take(); {
		case compiled.Error == nil:
			code.Variables[v.Name] = expressions[0]
		case source.mentions(v.Name):
			return fmt.Errorf("CEL variable %s: %s", v.Name, firstLine(compiled.Error))
		default:
			t.notes = append(t.notes, fmt.Sprintf("unused CEL variable %s: %s", v.Name, firstLine(compiled.Error)))
		}
	}

	var conditions, validations, messages []cel.ExpressionAccessor
	for _, c := range source.MatchConditions {
		conditions = append(conditions, &matchconditions.MatchCondition{Name: c.Name, Expression: c.Expression})
	}
	for i, v := range source.Validations {
		validations = append(validations, &validating.ValidationCondition{Expression: v.Expression, Message: v.Message})
		if messages = append(messages, nil); v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	compile := func(field string, expressions []cel.ExpressionAccessor, into *[]celast.Expr) (cel.ConditionEvaluator, error) {
		compiled := compiler.CompileCondition(expressions, cel.OptionalVariableDeclarations{}, environment.StoredExpressions)
		*into = checked.take()
		if errs := compiled.CompilationErrors(); len(errs) > 0 {
			return compiled, fmt.Errorf("CEL %s: %s", field, firstLine(errs[0]))
		}
		return compiled, nil
	}
	matching, matchErr := compile("matchCondition", conditions, &code.Conditions)
	validation, validationErr := compile("validation", validations, &code.Validations)
	if err := cmp.Or(matchErr, validationErr); err != nil {
		return err
	}
	messaging, err := compile("messageExpression", messages, &code.Messages)
	if err != nil {
		t.notes = append(t.notes, err.Error()+"; the plain message is used instead")
	}
	if len(validations) == 0 {
		t.notes = append(t.notes, "its CEL source has no validations, so every object passes")
	}

	policy := registrationv1.FailurePolicyType(onFailure)
	var matcher matchconditions.Matcher
	if len(conditions) > 0 {
		matcher = matchconditions.NewMatcher(matching, &policy, "policy", "validate", t.kind)
	}
	t.program = celProgram{validating.NewValidator(noting{validation}, matcher, onlyIfFailed{cel.NewCondition(nil)}, onlyIfFailed{messaging}, &policy, nil), code}
	t.needs = Needs{Namespace: source.mentions(cel.NamespaceVarName), MentionsNamespace: source.mentions(cel.NamespaceVarName)}
	return nil
}

// firstLine drops the source excerpt under a CEL error.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

type celProgram struct {
	validator validating.Validator
	analysis  *analysis.CEL
}

// celEvaluator is a template with one constraint.
type celEvaluator struct {
	celProgram
	constraint celParams
	parameters ast.Value
}

// celParams spares the validator from encoding and decoding the constraint each time.
type celParams struct{ *unstructured.Unstructured }

func (p celParams) ToUnstructured() any { return p.Object }

func (p celProgram) bind(constraint *unstructured.Unstructured) (evaluator, error) {
	parameters, err := parametersOf(constraint, ast.Null{})
	return celEvaluator{p, celParams{constraint}, parameters}, err
}

func (e celEvaluator) readsKind() bool                  { return false }
func (e celEvaluator) reads(object.Kind) analysis.Reads { return e.analysis.Reads(e.parameters) }

func (e celEvaluator) evaluate(ctx context.Context, review *Review, _ *shortcut) (found evalResult) {
	var namespace *corev1.Namespace
	if visible := review.visibleNamespace(); visible != nil {
		namespace = visible.forCEL()
	}
	attributes := review.celAttributes()
	result := e.validator.Validate(context.WithValue(ctx, untrueKey{}, &found.untrue), attributes.GetResource(), attributes, e.constraint, namespace, celconfig.PerCallLimit, nil)
	found.aborted = ctx.Err() != nil
	for _, decision := range result.Decisions {
		if decision.Action == validating.ActionDeny {
			found.overBudget = found.overBudget || isOverCostBudget(decision)
			found.violations = append(found.violations, violation{message: decision.Message, failed: decision.Evaluation == validating.EvalError})
		}
	}
	return found
}

// isOverCostBudget goes by the message, which is all that the validator gives.
func isOverCostBudget(decision validating.PolicyDecision) bool {
	return decision.Evaluation == validating.EvalError &&
		(strings.Contains(decision.Message, "running out of cost budget") || strings.Contains(decision.Message, "cost limit exceeded"))
}

func (r *Review) celAttributes() *admission.VersionedAttributes {
	if r.forCEL != nil {
		return r.forCEL
	}
	request := &r.request
	current, old := orNil(r.object), orNil(r.oldObject)
	if request.Operation == admissionv1.Delete {
		current = nil
	}
	who := &user.DefaultInfo{Name: request.UserInfo.Username, UID: request.UserInfo.UID, Groups: request.UserInfo.Groups, Extra: map[string][]string{}}
	for key, values := range request.UserInfo.Extra {
		who.Extra[key] = values
	}
	kind := schema.GroupVersionKind(request.Kind)
	r.forCEL = &admission.VersionedAttributes{
		Attributes: admission.NewAttributesRecord(current, old, kind, request.Namespace, request.Name,
			schema.GroupVersionResource(request.Resource), request.SubResource, admission.Operation(request.Operation),
			orNil(r.options), request.DryRun != nil && *request.DryRun, who),
		VersionedKind:      kind,
		VersionedObject:    admission.NewLazyObject(current),
		VersionedOldObject: admission.NewLazyObject(old),
	}
	return r.forCEL
}

// orNil keeps a nil pointer from becoming an interface that is not nil.
func orNil(o *unstructured.Unstructured) runtime.Object {
	if o == nil {
		return nil
	}
	return o
}
