package analysis

import (
	"slices"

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
	if w.inspector == nil {
		return of.at(name)
	}
	w.inspector.selection(positionOf(s.expr), of, name, isString(key.Value))
	return either(of.at(name), of.fields[lint.AnyMember])
}

// buildsMap reports whether the rules at a path are all like name[key] = value.
func buildsMap(compiler *ast.Compiler, path ast.Ref) bool {
	return len(compiler.GetRulesExact(path)) > 0 && !slices.ContainsFunc(compiler.GetRules(path), func(rule *ast.Rule) bool {
		ref := rule.Ref()
		return len(ref) != len(path)+1 || ref.IsGround() || rule.Head.Value == nil || isSet([]*ast.Rule{rule})
	})
}

// inspectMap follows the values of such rules, which other walks only mark. They are kept in a field that stands for any key.
func (w *regoWalk) inspectMap(rules []*ast.Rule) value {
	var values value
	for _, rule := range rules {
		if s := (&scope{vars: map[ast.Var]value{}}); w.body(s, rule.Body) {
			values = either(values, w.term(s, rule.Head.Value))
		}
	}
	return value{fields: map[string]value{lint.AnyMember: values}}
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
