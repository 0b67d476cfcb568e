// Package cel compiles and evaluates the CEL code of Gatekeeper templates and of ValidatingAdmissionPolicies.
//
// The API server's validator decides every verdict and message, and enforces
// Kubernetes' cost limits. Callers limit the time that compiling and evaluating take.
package cel

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	celgo "github.com/google/cel-go/cel"
	celast "github.com/google/cel-go/common/ast"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/version"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

const reservedPrefix = "gatekeeper_internal_"

// These are formats for the name of a field that holds an expression.
const (
	validationField = "validations[%d].expression"
	messageField    = "validations[%d].messageExpression"

	templateConditionField  = "matchCondition[%d].expression"
	admissionConditionField = "matchConditions[%d].expression"
)

// Source is the source of a template's K8sNativeValidation engine.
type Source struct {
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

// builtinVariables returns the variables that Gatekeeper defines for every template.
func builtinVariables() []namedExpression {
	return []namedExpression{
		{Name: "anyObject", Expression: `object != null ? object : oldObject`},
		{Name: "params", Expression: `has(params.spec) && has(params.spec.parameters) ? params.spec.parameters : null`},
	}
}

// mentions reports whether any expression contains the text.
func (s Source) mentions(text string) bool {
	return s.anyExpression(func(expression string) bool { return strings.Contains(expression, text) })
}

func (s Source) anyExpression(holds func(expression string) bool) bool {
	for _, v := range s.Validations {
		if holds(v.Expression) || holds(v.MessageExpression) {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(s.Variables, s.MatchConditions), func(e namedExpression) bool { return holds(e.Expression) })
}

func (s Source) checkNames() error {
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

// Program is a compiled template. It is safe for concurrent use.
type Program struct {
	validator                       validating.Validator
	analysis                        analysis.CEL
	code                            *lint.Code
	readsNamespace, readsConstraint bool
}

// Inspect returns what the code may read, whatever its parameters.
func (p *Program) Inspect() *lint.Code { return p.code }

// Compile builds the validator for the template of a constraint kind. source.FailurePolicy must be set.
// An expression that does not compile is an error if a verdict can depend on it, and otherwise a warning.
func Compile(kind string, source Source) (_ *Program, warnings []string, err error) {
	if err := cmp.Or(source.checkNames(), strict.OneOf("failurePolicy", source.FailurePolicy, "Fail", "Ignore")); err != nil {
		return nil, nil, err
	}
	c, err := newCompiler()
	if err != nil {
		return nil, nil, err
	}
	p := &Program{analysis: analysis.CEL{Variables: map[string]celast.Expr{}}, readsNamespace: source.mentions(plugincel.NamespaceVarName)}
	// The variable params is the whole constraint, while variables.params is only its parameters.
	p.readsConstraint = source.anyExpression(func(expression string) bool {
		return strings.Count(expression, plugincel.ParamsVarName) > strings.Count(expression, "variables.params")
	})
	for i, v := range slices.Concat(builtinVariables(), source.Variables) {
		declared := plugincel.OptionalVariableDeclarations{HasParams: true}
		// A broken variable has no tree, even if an earlier one has the same name.
		if p.analysis.Variables[v.Name], err = c.variable(i-len(builtinVariables()), v, declared); err != nil {
			if source.mentions(v.Name) {
				return nil, warnings, err
			}
			warnings = append(warnings, "unused "+err.Error())
		}
	}

	var conditions, validations []plugincel.ExpressionAccessor
	for _, condition := range source.MatchConditions {
		conditions = append(conditions, &matchconditions.MatchCondition{Name: condition.Name, Expression: condition.Expression})
	}
	messages := make([]plugincel.ExpressionAccessor, len(source.Validations))
	for i, v := range source.Validations {
		validations = append(validations, &validating.ValidationCondition{Expression: v.Expression, Message: v.Message})
		if v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	var withoutParams plugincel.OptionalVariableDeclarations
	condition, conditionErr := c.expressions(templateConditionField, conditions, withoutParams, &p.analysis.Conditions)
	validation, validationErr := c.expressions(validationField, validations, withoutParams, &p.analysis.Validations)
	if err := cmp.Or(conditionErr, validationErr); err != nil {
		return nil, warnings, err
	}
	message, err := c.expressions(messageField, messages, withoutParams, &p.analysis.Messages)
	if err != nil {
		warnings = append(warnings, err.Error()+"; the plain message is used instead")
	}
	if len(validations) == 0 {
		warnings = append(warnings, "its CEL source has no validations, so every object passes")
	}

	failurePolicy := registrationv1.FailurePolicyType(source.FailurePolicy)
	var matcher matchconditions.Matcher
	if len(conditions) > 0 {
		matcher = matchconditions.NewMatcher(traced{condition, templateConditionField}, &failurePolicy, "policy", "validate", kind)
	}
	noAnnotations := skipIfPassed{plugincel.NewCondition(nil)}
	p.validator = validating.NewValidator(recordNotPassed{traced{validation, validationField}}, matcher,
		noAnnotations, skipIfPassed{message}, &failurePolicy, nil)
	p.code = p.analysis.Inspect(c.sources)
	return p, warnings, nil
}

// compiler is the API server's compiler, for one template or policy.
type compiler struct {
	composited *plugincel.CompositedCompiler
	*treeCollector
	// sources holds each expression that has been compiled.
	sources []analysis.CELSource
}

// treeCollector is a celgo.ASTValidator that collects syntax trees for the analysis. The API server's
// compiler does not expose them, and parsing every expression again would double the time to start.
type treeCollector struct{ trees []*celast.AST }

func (c *treeCollector) Name() string { return "shardkeeper.collector" }

func (c *treeCollector) Validate(_ *celgo.Env, _ celgo.ValidatorConfig, tree *celast.AST, _ *celgo.Issues) {
	c.trees = append(c.trees, tree)
}

func newCompiler() (*compiler, error) {
	c := &compiler{treeCollector: &treeCollector{}}
	environments, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions:        []celgo.EnvOption{celgo.ASTValidators(c.treeCollector)},
	})
	if err == nil {
		c.composited, err = plugincel.NewCompositedCompiler(environments)
	}
	return c, err
}

func (c *compiler) variable(index int, v namedExpression, declared plugincel.OptionalVariableDeclarations) (celast.Expr, error) {
	field := fmt.Sprintf("variables[%d].expression", index)
	c.trees = nil
	compiled := c.composited.CompileAndStoreVariable(&validating.Variable{Name: v.Name, Expression: v.Expression},
		declared, environment.StoredExpressions)
	if compiled.Error != nil {
		return nil, compileError(field, "variable "+v.Name, compiled.Error)
	}
	c.sources = append(c.sources, analysis.CELSource{Field: field, Tree: c.trees[0]})
	return c.trees[0].Expr(), nil
}

// expressions returns a usable evaluator even with an error, and stores the trees of the expressions that did compile.
// field is a format that takes an expression's index.
func (c *compiler) expressions(
	field string, all []plugincel.ExpressionAccessor, declared plugincel.OptionalVariableDeclarations, trees *[]celast.Expr,
) (_ plugincel.ConditionEvaluator, err error) {
	c.trees, *trees = nil, nil
	compiled := c.composited.CompileCondition(all, declared, environment.StoredExpressions)
	failed := len(compiled.CompilationErrors()) > 0
	for i, expression := range all {
		if expression == nil {
			continue
		}
		if failed {
			// The errors do not say which expression they are about.
			c.trees = nil
			if alone := c.composited.CompileCELExpression(expression, declared, environment.StoredExpressions); alone.Error != nil {
				err = cmp.Or(err, compileError(fmt.Sprintf(field, i), "expression", alone.Error))
				continue
			}
		}
		c.sources = append(c.sources, analysis.CELSource{Field: fmt.Sprintf(field, i), Tree: c.trees[0]})
		*trees, c.trees = append(*trees, c.trees[0].Expr()), c.trees[1:]
	}
	return compiled, err
}

// compileError starts with a position like validations[0].expression:1, and drops the source excerpt under CEL's message.
func compileError(field, what string, err error) error {
	message, _, _ := strings.Cut(err.Error(), "\n")
	line := "1"
	if found := regexp.MustCompile(`ERROR: <input>:(\d+):\d+: `).FindStringSubmatch(message); found != nil {
		line, message = found[1], strings.Replace(message, found[0], "", 1)
	}
	return fmt.Errorf("%s:%s: CEL %s: %s", field, line, what, message)
}
