package analysis

import (
	celast "github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/open-policy-agent/opa/v1/ast"
)

// argumentsOf returns nil unless the expression calls the function. A receiver comes first.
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

func (w *celWalk) call(call celast.CallExpr, scope locals, expected expectation) result {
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
			return result{value: computed()}
		}
	}
	args := make([]value, len(exprs))
	for i, e := range exprs {
		args[i] = w.expression(e, scope, anything).value
	}
	return result{value: strictCall(call.FunctionName(), args)}
}

// logic walks && or ||, which the value decisive settles. An error on the left does
// not keep the right from running.
func (w *celWalk) logic(operands []celast.Expr, scope locals, expected expectation, decisive bool) result {
	outcome := result{boolean(!decisive), true}
	for i, e := range operands {
		ofOperand := anything
		if expected == isTrue && (!decisive || i == len(operands)-1) {
			ofOperand = isTrue
		}
		switch found := w.expression(e, scope, ofOperand); {
		case found.is(ast.Boolean(decisive)) && found.sure:
			return found
		case found.is(ast.Boolean(decisive)):
			outcome = found
		case outcome.is(ast.Boolean(decisive)):
		case found.is(ast.Boolean(!decisive)):
			outcome = result{outcome.from(found.value), outcome.sure && found.sure}
		default:
			outcome = result{value: computed()}
		}
	}
	return outcome
}

func (w *celWalk) choice(operands []celast.Expr, scope locals, expected expectation) result {
	test := w.expression(operands[0], scope, anything)
	var found result
	switch {
	case test.is(ast.Boolean(true)):
		found = w.expression(operands[1], scope, expected)
	case test.is(ast.Boolean(false)):
		found = w.expression(operands[2], scope, expected)
	default:
		return result{value: either(w.expression(operands[1], scope, expected).value, w.expression(operands[2], scope, expected).value)}
	}
	return result{found.from(test.value), found.sure && test.sure}
}

func negation(r result) result {
	if !r.is(ast.Boolean(true)) && !r.is(ast.Boolean(false)) {
		return result{value: computed()}
	}
	return result{boolean(r.is(ast.Boolean(false))).from(r.value), r.sure}
}

// strictCall knows the functions that read less than all of their arguments. An
// optional stands for what it holds, and so must never pass for a constant.
func strictCall(function string, args []value) value {
	switch function {
	case operators.Equals:
		return equality(args[0], args[1])
	case operators.NotEquals:
		return negation(result{value: equality(args[0], args[1])}).value
	case operators.In:
		return membership(args[0], args[1])
	case operators.Index:
		// A chain of optionals that has ended never looks at the key.
		if args[1].isNothing() {
			return computed().from(args[1])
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

// equality is known only for strings, booleans and null.
func equality(a, b value) value {
	plain := func(c ast.Value) bool { _, isNumber := c.(ast.Number); return ast.IsScalar(c) && !isNumber }
	switch can := canEqual(a, b); {
	case a.isNothing() || b.isNothing() || (!can && a.are(plain) && b.are(plain)):
		return boolean(false).from(a).from(b)
	case a.isSingle() && b.isSingle() && a.are(plain) && b.are(plain):
		return boolean(true).from(a).from(b)
	}
	return computed()
}

// membership reads of a map only whether it has the key.
func membership(item, collection value) value {
	places := collection.places
	for _, p := range places {
		p.List = true
		place(p).at(item)
	}
	collection.places = nil
	if equal := equality(item, loopKeys(collection)); equal.is(ast.Boolean(false)) && len(places) == 0 {
		return equal
	}
	return computed()
}

// sum joins lists without reading their items, and reads strings and numbers.
func sum(a, b value) value {
	joined := listOf(either(a.members(), b.members()))
	for _, v := range []value{a, b} {
		v.readSize()
		joined.computed = joined.computed || v.computed || len(v.places) > 0 || (len(v.constants) > 0 && !value{constants: v.constants}.are(isArray))
	}
	return joined
}
