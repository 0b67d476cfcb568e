package analysis

import (
	"slices"

	celast "github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/open-policy-agent/opa/v1/ast"
)

// argumentsOf returns nil unless the expression calls the function. A method's receiver is its first argument.
func argumentsOf(e celast.Expr, function string) []celast.Expr {
	if e.Kind() != celast.CallKind || e.AsCall().FunctionName() != function {
		return nil
	}
	return arguments(e.AsCall())
}

func arguments(call celast.CallExpr) []celast.Expr {
	if call.IsMemberFunction() {
		return append([]celast.Expr{call.Target()}, call.Args()...)
	}
	return call.Args()
}

func (w *celWalk) call(call celast.CallExpr, scope locals, expected expectation) celValue {
	exprs := arguments(call)
	switch call.FunctionName() {
	case operators.LogicalAnd:
		return w.logic(exprs, scope, expected, false)
	case operators.LogicalOr:
		return w.logic(exprs, scope, expected, true)
	case operators.Conditional:
		return w.choice(exprs, scope, expected)
	case operators.LogicalNot:
		return negation(w.expression(exprs[0], scope, anything))
	case operators.Equals:
		if sized := argumentsOf(exprs[0], overloads.Size); expected == isTrue && len(sized) == 1 && exprs[1].AsLiteral() == types.IntZero {
			w.expression(sized[0], scope, isEmpty).readSize()
			return celValue{value: computed()}
		}
	}
	args := make([]value, len(exprs))
	for i, e := range exprs {
		args[i] = w.expression(e, scope, anything).value
	}
	if w.inspector != nil {
		w.inspectCall(call.FunctionName(), exprs, args)
	}
	return celValue{value: strictCall(call.FunctionName(), args)}
}

// logic walks && or ||. decisive is the operand value that decides the result: false for &&, true for ||. In CEL, an error on the
// left does not stop the right from being evaluated.
func (w *celWalk) logic(operands []celast.Expr, scope locals, expected expectation, decisive bool) celValue {
	outcome := celValue{boolean(!decisive), true}
	for i, e := range operands {
		ofOperand := anything
		if expected == isTrue && (!decisive || i == len(operands)-1) {
			ofOperand = isTrue
		}
		switch found := w.expression(e, scope, ofOperand); {
		case found.is(ast.Boolean(decisive)) && found.infallible:
			return found
		case found.is(ast.Boolean(decisive)):
			outcome = found
		case outcome.is(ast.Boolean(decisive)):
		case found.is(ast.Boolean(!decisive)):
			outcome = celValue{outcome.withOrigin(found.value), outcome.infallible && found.infallible}
		default:
			outcome = celValue{value: computed()}
		}
	}
	return outcome
}

func (w *celWalk) choice(operands []celast.Expr, scope locals, expected expectation) celValue {
	test := w.expression(operands[0], scope, anything)
	var found celValue
	switch {
	case test.is(ast.Boolean(true)):
		found = w.expression(operands[1], scope, expected)
	case test.is(ast.Boolean(false)):
		found = w.expression(operands[2], scope, expected)
	default:
		return celValue{value: either(w.expression(operands[1], scope, expected).value, w.expression(operands[2], scope, expected).value)}
	}
	return celValue{found.withOrigin(test.value), found.infallible && test.infallible}
}

func negation(r celValue) celValue {
	if !r.is(ast.Boolean(true)) && !r.is(ast.Boolean(false)) {
		return celValue{value: computed()}
	}
	return celValue{boolean(r.is(ast.Boolean(false))).withOrigin(r.value), r.infallible}
}

// strictCall handles functions whose arguments are all evaluated. Those not listed here read all of their arguments. An optional
// is represented by its content plus computed, so that it is never mistaken for a constant.
func strictCall(function string, args []value) value {
	switch function {
	case operators.Equals:
		return equality(args[0], args[1])
	case operators.NotEquals:
		return negation(celValue{value: equality(args[0], args[1])}).value
	case operators.In:
		return membership(args[0], args[1])
	case operators.Index:
		// Indexing an empty optional does not evaluate the key, so the call can succeed although the key cannot.
		if args[1].isNothing() {
			return computed().withOrigin(args[1])
		}
		return args[0].at(args[1])
	case operators.OptIndex, operators.OptSelect:
		return either(args[0].at(args[1]), computed())
	case "or", "orValue", "value":
		return either(append(args, computed())...)
	case "hasValue", overloads.TypeConvertType:
		return computed()
	case overloads.TypeConvertDyn:
		return args[0]
	case overloads.Size:
		args[0].readSize()
		return computed()
	case operators.Add:
		return sum(args[0], args[1])
	}
	return read(args...)
}

// equality gives a constant result only for strings, booleans and null.
func equality(a, b value) value {
	plain := func(c ast.Value) bool { _, isNumber := c.(ast.Number); return ast.IsScalar(c) && !isNumber }
	switch can := canEqual(a, b); {
	case a.isNothing() || b.isNothing() || (!can && a.allConstants(plain) && b.allConstants(plain)):
		return boolean(false).withOrigin(a).withOrigin(b)
	case a.isSingle() && b.isSingle() && a.allConstants(plain) && b.allConstants(plain):
		return boolean(true).withOrigin(a).withOrigin(b)
	}
	return computed()
}

// membership walks the in operator. It reads all of a list, but of a map only whether it has the key.
func membership(item, collection value) value {
	nodes := collection.nodes
	for _, p := range nodes {
		p.List = true
		fromNode(p).at(item)
	}
	collection.nodes = nil
	if equal := equality(item, loopKeys(collection)); equal.is(ast.Boolean(false)) && len(nodes) == 0 {
		return equal
	}
	return computed()
}

// sum walks the + operator. It reads strings and numbers, but not the items of lists.
func sum(a, b value) value {
	joined := listOf(either(a.members(), b.members()))
	for _, v := range []value{a, b} {
		v.readSize()
		joined.computed = joined.computed || !onlyLists(v)
	}
	return joined
}

// onlyLists reports whether every alternative of the value, apart from a built object, is known to be a list.
func onlyLists(v value) bool {
	return !v.computed && len(v.nodes) == 0 && !slices.ContainsFunc(v.constants, func(c ast.Value) bool { return !isArray(c) })
}
