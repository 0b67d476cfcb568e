package analysis

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// call reports whether a call can succeed. If there is an operand after the arguments, it receives the result.
func (w *regoWalk) call(s *scope, operator ast.Ref, operands []*ast.Term, unsatisfiable bool) bool {
	arity := w.compiler.GetArity(operator)
	if arity < 0 || arity > len(operands) {
		w.giveUp(location(s.expr) + " has a call that is not followed")
		return false
	}
	arguments := make([]value, arity)
	for i := range arguments {
		if arguments[i] = w.term(s, operands[i]); arguments[i].isNothing() {
			return false
		}
	}
	var result value
	captured := arity < len(operands)
	if builtin := builtinOf(operator); builtin != nil {
		if w.inspector != nil {
			w.inspectCall(s, builtin, operands, arguments)
		}
		result = w.builtin(s, builtin, arguments)
	} else {
		errorsBefore := w.conflicts + w.refusals
		result = w.singleValue(w.compiler.GetRulesExact(operator), arguments, unsatisfiable && captured)
		site := s.expr.OperatorTerm()
		w.needed[site] = w.needed[site] || captured || result.canHold() || w.conflicts+w.refusals > errorsBefore
	}
	s.admission = s.admission || result.admission
	if captured {
		return w.unify(s, operands[arity], result)
	}
	return result.canHold()
}

// builtin returns the result of a builtin. Those not listed here read all of their arguments.
func (w *regoWalk) builtin(s *scope, builtin *ast.Builtin, args []value) value {
	if result, folded := fold(builtin, args); folded {
		return result
	}
	if w.markPredicates(builtin, args) {
		return computed().withOrigin(args[0]).withOrigin(args[1])
	}
	switch builtin {
	case ast.Equal, ast.NotEqual:
		readEquality(args[0], args[1])
	case ast.IsString, ast.IsNumber, ast.IsBoolean, ast.IsNull, ast.IsArray, ast.IsObject, ast.IsSet, ast.TypeNameBuiltin:
	case ast.Count:
		args[0].readSize()
	case ast.ObjectKeys:
		read(args[0].keys())
	case ast.Member:
		if !w.canEqual(args[0], args[1].members()) {
			return boolean(false).withOrigin(args[0]).withOrigin(args[1])
		}
	case ast.ObjectGet:
		return either(get(args[0], args[1]), args[2])
	case ast.ArrayConcat:
		return listOf(either(args[0].members(), args[1].members()))
	case ast.Or:
		return setOf(either(args[0].members(), args[1].members()))
	case ast.Sprintf, ast.Concat:
		// Whether these succeed depends only on the types of the items, so their contents matter only if the string is read.
		w.refusals++
		read(args[0])
		args[1].members()
		return value{computed: true, printed: args[1].allNodes()}
	case ast.InternalTemplateString:
		w.conflicts++
		fallthrough
	default:
		w.refusals++
		s.iterates = s.iterates || builtin.Relation
		return read(args...)
	}
	return computed()
}

// get returns the member that object.get selects. The key may be a path.
func get(o, key value) (found value) {
	if !key.isConstant() {
		return read(o, key)
	}
	for _, k := range key.constants {
		reached := o
		if path, isPath := k.(*ast.Array); isPath {
			path.Foreach(func(step *ast.Term) { reached = reached.at(constant(step.Value)) })
		} else {
			reached = o.at(constant(k))
		}
		found = either(found, reached)
	}
	return found
}

// fold evaluates a cheap builtin on constants, so that the walk can skip code which the parameters or the kind rule out.
func fold(builtin *ast.Builtin, args []value) (result value, folded bool) {
	cheap := []*ast.Builtin{
		ast.Equal, ast.NotEqual, ast.GreaterThan, ast.GreaterThanEq, ast.LessThan, ast.LessThanEq,
		ast.Count, ast.Member, ast.ObjectGet, ast.StartsWith, ast.EndsWith, ast.Contains, ast.Lower, ast.Upper,
		ast.TrimPrefix, ast.TrimSuffix,
	}
	if !slices.Contains(cheap, builtin) || slices.ContainsFunc(args, func(v value) bool { return !v.isConstant() }) {
		return value{}, false
	}
	calls := [][]*ast.Term{nil}
	for _, arg := range args {
		var longer [][]*ast.Term
		for _, call := range calls {
			for _, c := range arg.constants {
				longer = append(longer, append(slices.Clip(call), ast.NewTerm(c)))
			}
		}
		calls = longer
		result = result.withOrigin(arg)
		if len(calls) > maxConstants {
			return value{}, false
		}
	}
	for _, call := range calls {
		// An error leaves the call undefined.
		_ = topdown.GetBuiltin(builtin.Name)(topdown.BuiltinContext{Context: context.Background()}, call, func(term *ast.Term) error {
			result.addConstant(term.Value)
			return nil
		})
	}
	return result, true
}
