package analysis

import (
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
)

// Inspect returns what the code may read, whatever its parameters.
func (r *Rego) Inspect() *lint.Code {
	w := r.newWalk(false)
	w.inspector = newInspector()
	w.input, w.inventory = w.inspector.variable("input"), w.inspector.variables.AddPath("data", "inventory")
	w.reference(&scope{}, r.entry)
	return w.inspector.code(lint.Rego, &w.walkState)
}

func positionOf(expr *ast.Expr) position {
	at := position{line: location(expr)}
	if expr != nil && expr.Location != nil {
		at.column = expr.Location.Col
	}
	return at
}

// member is value.at, for a key that is a term.
func (w *regoWalk) member(s *scope, of value, key *ast.Term) value {
	name := w.term(s, key)
	if w.inspector != nil {
		w.inspector.selection(positionOf(s.expr), of, name, isString(key.Value))
	}
	return of.at(name)
}

// inspectCall records the arguments of a builtin that are keys or patterns.
func (w *regoWalk) inspectCall(s *scope, builtin *ast.Builtin, operands []*ast.Term, args []value) {
	at := positionOf(s.expr)
	switch builtin {
	case ast.RegexMatch, ast.RegexMatchDeprecated, ast.RegexSplit, ast.RegexFind, ast.RegexFindAllStringSubmatch:
		w.inspector.argument(at, lint.Regexp, args[0])
	case ast.RegexReplace:
		w.inspector.argument(at, lint.Regexp, args[1])
	case ast.GlobMatch:
		w.inspector.argument(at, lint.Glob, args[0])
	case ast.NetCIDRContains, ast.NetCIDRExpand:
		w.inspector.argument(at, lint.CIDR, args[0])
	case ast.NetCIDRIntersects:
		w.inspector.argument(at, lint.CIDR, either(args...))
	case ast.ObjectGet:
		literal := ast.IsConstant(operands[1].Value)
		w.inspector.selection(at, args[0], args[1], literal)
		for _, key := range args[1].constants {
			if path, isPath := key.(*ast.Array); isPath {
				reached := args[0]
				path.Foreach(func(step *ast.Term) {
					w.inspector.selection(at, reached, constant(step.Value), literal)
					reached = reached.at(constant(step.Value))
				})
			}
		}
	}
}
