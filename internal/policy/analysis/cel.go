package analysis

import (
	"fmt"
	"maps"
	"strings"

	celast "github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// CEL holds a template's type-checked expressions, with macros expanded. A variable that did not compile is nil.
type CEL struct {
	Variables                         map[string]celast.Expr
	Conditions, Validations, Messages []celast.Expr
	// Admission means that the code is a ValidatingAdmissionPolicy's. It then sees a CREATE, has none of the variables that
	// Gatekeeper defines, and may have Annotations, which are evaluated even if the object passes.
	Admission   bool
	Annotations []celast.Expr
}

// expectation is what an expression must yield for the object to pass. Code that runs only otherwise is skipped.
type expectation int

const (
	anything expectation = iota
	isTrue
	isEmpty
)

// celValue is what an expression yields if it does not end in an error.
type celValue struct {
	value
	// infallible means that it never ends in an error.
	infallible bool
}

// celWalk is one walk through a template.
type celWalk struct {
	walkState
	*CEL
	parameters ast.Value
	// parameterObject is the mask of an admission policy's params.
	parameterObject *fieldmask.Mask
	variables       map[variableUse]*celValue
	// sources is set only with an inspector.
	sources map[celast.Expr]*CELSource
}

type variableUse struct {
	name string
	expectation
}

// locals holds the variables of the loops around an expression.
type locals map[string]celValue

// Reads analyses the code for one constraint. parameters is the value of variables.params, as decoded JSON.
func (c *CEL) Reads(parameters any) engine.Reads {
	constants := ast.MustInterfaceToValue(parameters)
	reads, _ := readsOf(&c.walk(constants, anything).walkState, &c.walk(constants, isTrue).walkState)
	// CEL has no inventory.
	reads.Inventory = nil
	return reads
}

// AdmissionReads analyses an admission policy for any parameter object, and also returns the fields that it reads of one.
func (c *CEL) AdmissionReads() (_ engine.Reads, parameters *fieldmask.Mask) {
	results := c.walk(nil, anything)
	reads, complete := readsOf(&results.walkState, &c.walk(nil, isTrue).walkState)
	reads.Inventory = nil
	if !complete {
		return reads, fieldmask.Everything()
	}
	return reads, results.parameterObject.Normalize()
}

func (c *CEL) newWalk(parameters ast.Value) *celWalk {
	return &celWalk{
		walkState: walkState{review: &fieldmask.Mask{}}, CEL: c,
		parameters: parameters, parameterObject: &fieldmask.Mask{}, variables: map[variableUse]*celValue{},
	}
}

func (c *CEL) walk(parameters ast.Value, validations expectation) *celWalk {
	w := c.newWalk(parameters)
	w.all(validations)
	return w
}

func (w *celWalk) all(validations expectation) {
	for _, e := range w.Annotations {
		read(w.expression(e, nil, anything).value)
	}
	for i, e := range w.Conditions {
		if found := w.expression(e, nil, anything); read(found.value).admission && found.is(ast.Boolean(false)) {
			w.noteAdmission(fmt.Sprintf("matchCondition[%d]", i))
		}
	}
	for i, e := range w.Validations {
		if found := w.expression(e, nil, validations); read(found.value).admission && found.is(ast.Boolean(true)) {
			w.noteAdmission(fmt.Sprintf("validations[%d]", i))
		}
	}
	for _, e := range w.Messages {
		if validations == anything {
			read(w.expression(e, nil, anything).value)
		}
	}
}

func (w *celWalk) expression(e celast.Expr, scope locals, expected expectation) celValue {
	if !w.advance() {
		return celValue{}
	}
	switch e.Kind() {
	case celast.LiteralKind:
		return celValue{literal(e), true}
	case celast.IdentKind:
		return w.identifier(e.AsIdent(), scope)
	case celast.SelectKind:
		return w.selection(e.AsSelect(), scope, expected)
	case celast.CallKind:
		return w.call(e.AsCall(), scope, expected)
	case celast.ListKind:
		var items value
		for _, item := range e.AsList().Elements() {
			items = either(items, w.expression(item, scope, anything).value)
		}
		// If an item marked with ? is not an optional, the error message prints it.
		if len(e.AsList().OptionalIndices()) > 0 {
			items = read(items)
		}
		return celValue{listOf(items), e.AsList().Size() == 0}
	case celast.MapKind:
		return celValue{value: w.mapLiteral(e.AsMap(), scope)}
	case celast.ComprehensionKind:
		return celValue{value: w.loop(e.AsComprehension(), scope, expected)}
	default:
		w.giveUp("it has a kind of expression that is not followed")
		return celValue{}
	}
}

// literal treats numbers as unknown, since CEL distinguishes int, uint and double, and constants do not.
func literal(e celast.Expr) value {
	switch c := e.AsLiteral().(type) {
	case types.String:
		return constant(ast.String(c))
	case types.Bool:
		return boolean(bool(c))
	case types.Null:
		return constant(ast.Null{})
	}
	return computed()
}

func (w *celWalk) identifier(name string, scope locals) celValue {
	if local, found := scope[name]; found {
		return local
	}
	name = strings.TrimPrefix(name, ".")
	if w.inspector != nil && isInput(name) {
		return celValue{value: w.inspector.variable(name)}
	}
	switch name {
	case engine.FieldObject:
		return celValue{fromNode(w.review.AddPath(engine.FieldObject)), true}
	case "params":
		return celValue{value: either(w.parameterNode(), computed())}
	case "oldObject":
		return celValue{value: value{constants: []ast.Value{ast.Null{}}, admission: true}}
	case engine.FieldNamespaceObject:
		// The Namespace is converted to a corev1.Namespace, which adds and drops fields, so paths within it are not followed.
		return celValue{value: read(fromNode(w.review.AddPath(engine.FieldNamespaceObject)))}
	case "request":
		return celValue{value: read(fromNode(w.review.AddPath(engine.FieldName)), fromNode(w.review.AddPath(engine.FieldNamespace)))}
	case "variables":
		w.giveUp("it uses variables other than by name")
	}
	return celValue{value: computed()}
}

// parameterNode is nothing for a template, whose params is its constraint, and so the same for every object.
func (w *celWalk) parameterNode() value {
	if !w.Admission {
		return value{}
	}
	return fromNode(w.parameterObject)
}

// operation is empty in Gatekeeper's audit.
func (w *celWalk) operation() ast.String {
	if w.Admission {
		return "CREATE"
	}
	return ""
}

func isGlobal(e celast.Expr, name string, scope locals) bool {
	_, hidden := scope[name]
	return e.Kind() == celast.IdentKind && e.AsIdent() == name && !hidden
}

func (w *celWalk) selection(e celast.SelectExpr, scope locals, expected expectation) celValue {
	name := e.FieldName()
	switch isRequest := isGlobal(e.Operand(), "request", scope) && w.inspector == nil; {
	case isGlobal(e.Operand(), "variables", scope) && e.IsTestOnly():
		w.variable(name, anything)
		return celValue{value: computed()}
	case isGlobal(e.Operand(), "variables", scope):
		return w.variable(name, expected)
	case isRequest && (name == engine.FieldName || name == engine.FieldNamespace):
		return celValue{value: read(fromNode(w.review.AddPath(name)))}
	case isRequest && name == "operation" && !e.IsTestOnly():
		return celValue{value: value{constants: []ast.Value{w.operation()}, admission: true}}
	case isRequest && !strings.Contains(name, "__"):
		return celValue{value: computed()}
	}
	operand := w.expression(e.Operand(), scope, anything)
	w.inspectSelection(e.Operand(), operand.value, constant(ast.String(name)), true)
	field := operand.at(constant(ast.String(name)))
	if !e.IsTestOnly() {
		return celValue{value: field}
	}
	if operand.isConstant() && field.isNothing() {
		return celValue{boolean(false).withOrigin(operand.value), operand.infallible && operand.allConstants(isObject)}
	}
	if operand.allConstants(func(c ast.Value) bool { return isObject(c) && c.(ast.Object).Get(ast.StringTerm(name)) != nil }) {
		return celValue{boolean(true), operand.infallible}
	}
	return celValue{value: computed()}
}

func isObject(c ast.Value) bool { _, is := c.(ast.Object); return is }
func isArray(c ast.Value) bool  { _, is := c.(*ast.Array); return is }

func (w *celWalk) variable(name string, expected expectation) celValue {
	switch {
	case w.Admission:
	case name == "params" && w.inspector != nil:
		return celValue{value: w.inspector.variable("variables", name)}
	case name == "params":
		return celValue{constant(w.parameters), true}
	case name == "anyObject":
		return w.identifier(engine.FieldObject, nil)
	}
	use := variableUse{name, expected}
	known, begun := w.variables[use]
	if e := w.Variables[name]; !begun && e != nil {
		// A nil entry detects a variable that refers to itself.
		w.variables[use] = nil
		found := w.expression(e, nil, expected)
		known = &found
		w.variables[use] = known
	}
	if known == nil {
		w.giveUp("the variable " + name + " is broken or needs itself")
		return celValue{}
	}
	return *known
}

func (w *celWalk) mapLiteral(e celast.MapExpr, scope locals) value {
	built, named := value{fields: map[string]value{}}, true
	for _, entry := range e.Entries() {
		var name ast.String
		key := w.expression(entry.AsMapEntry().Key(), scope, anything)
		read(key.value)
		if key.isSingle() {
			name, _ = key.constants[0].(ast.String)
		}
		named = named && name != "" && !entry.AsMapEntry().IsOptional()
		built.fields[string(name)] = either(built.fields[string(name)], w.expression(entry.AsMapEntry().Value(), scope, anything).value)
	}
	if !named {
		return read(built)
	}
	return built
}

// loop follows individual items through map and filter. For other macros, it marks everything that they accumulate.
func (w *celWalk) loop(e celast.ComprehensionExpr, outer locals, expected expectation) value {
	test, item, buildsList := listStep(e)
	// A map without a filter is empty only if its range is, and then its body never runs.
	neverRuns := buildsList && test == nil && expected == isEmpty
	ofRange := anything
	if neverRuns {
		ofRange = isEmpty
	}
	collection := w.expression(e.IterRange(), outer, ofRange).value
	if w.inspector != nil {
		w.inspector.iteration(w.positionOf(e.IterRange()), collection)
	}
	accumulator := w.expression(e.AccuInit(), outer, anything)
	scope := locals{}
	maps.Copy(scope, outer)
	if members := collection.members(); !members.isNothing() && !neverRuns {
		scope[e.IterVar()] = celValue{loopKeys(collection), true}
		if e.HasIterVar2() {
			scope[e.IterVar()], scope[e.IterVar2()] = celValue{computed(), true}, celValue{members, true}
		}
		if buildsList {
			if test != nil && (!w.expression(test, scope, anything).canHold() || expected == isEmpty) {
				return listOf(value{})
			}
			return listOf(w.expression(item, scope, anything).value)
		}
		accumulator = celValue{value: read(accumulator.value)}
		scope[e.AccuVar()] = accumulator
		read(w.expression(e.LoopCondition(), scope, anything).value, w.expression(e.LoopStep(), scope, anything).value)
	}
	scope = locals{}
	maps.Copy(scope, outer)
	scope[e.AccuVar()] = accumulator
	return w.expression(e.Result(), scope, anything).value
}

// loopKeys is what a loop with one variable gets: the items of a list, or the keys of a map.
func loopKeys(collection value) value {
	isList := onlyLists(collection) && collection.fields == nil
	return either(collection.members(), value{computed: !isList})
}

// listStep recognises the loop that map and filter expand to: it starts with [], and its step is test ? sum + [item] : sum.
func listStep(e celast.ComprehensionExpr) (test, item celast.Expr, found bool) {
	// Users cannot name a variable that starts with @, so only the macro itself can read this accumulator.
	isSum := func(x celast.Expr) bool {
		return x.Kind() == celast.IdentKind && x.AsIdent() == e.AccuVar() && strings.HasPrefix(e.AccuVar(), "@")
	}
	isList := func(x celast.Expr, size int) bool {
		return x.Kind() == celast.ListKind && x.AsList().Size() == size && len(x.AsList().OptionalIndices()) == 0
	}
	step := e.LoopStep()
	if args := argumentsOf(step, operators.Conditional); args != nil && isSum(args[2]) {
		test, step = args[0], args[1]
	}
	args := argumentsOf(step, operators.Add)
	if args == nil || !isSum(args[0]) || !isList(args[1], 1) || !isList(e.AccuInit(), 0) || !isSum(e.Result()) ||
		e.LoopCondition().AsLiteral() != types.True {
		return nil, nil, false
	}
	return test, args[1].AsList().Elements()[0], true
}
