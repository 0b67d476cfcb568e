package policy

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// pureCalls finds the calls to functions that read nothing but their arguments. It
// maps the operator of each such call to the function's first rule. The keyword with
// can change what any function means, so a template that uses it has none.
func pureCalls(compiler *ast.Compiler) map[*ast.Term]*ast.Rule {
	p, calls, usesWith := purity{compiler: compiler, known: map[*ast.Rule]bool{}}, map[*ast.Term]*ast.Rule{}, false
	for _, module := range compiler.Modules {
		ast.WalkExprs(module, func(expr *ast.Expr) bool {
			if usesWith = usesWith || len(expr.With) > 0; expr.IsCall() {
				if rules := compiler.GetRulesExact(expr.Operator()); p.all(rules) {
					calls[expr.OperatorTerm()] = rules[0]
				}
			}
			return false
		})
	}
	if usesWith {
		return nil
	}
	return calls
}

// purity follows references between rules, which Rego keeps free of cycles.
type purity struct {
	compiler *ast.Compiler
	known    map[*ast.Rule]bool
}

func (p purity) all(rules []*ast.Rule) bool {
	return len(rules) > 0 && !slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return !p.rule(rule) })
}

func (p purity) rule(rule *ast.Rule) bool {
	pure, known := p.known[rule]
	if known {
		return pure
	}
	pure, p.known[rule] = true, false
	visit := func(node any) bool {
		switch node := node.(type) {
		case ast.Ref:
			pure = pure && p.reference(node)
		case ast.Var:
			pure = pure && node != "input"
		}
		return !pure
	}
	for branch := rule; branch != nil; branch = branch.Else {
		ast.NewGenericVisitor(visit).Walk(branch)
		for _, step := range branch.Head.Ref()[1:] {
			ast.NewGenericVisitor(visit).Walk(step)
		}
	}
	p.known[rule] = pure
	return pure
}

// reference takes data to be the inventory, unless it plainly names a rule.
func (p purity) reference(ref ast.Ref) bool {
	if ref.HasPrefix(ast.DefaultRootRef) {
		prefix := ref.ConstantPrefix()
		return len(p.compiler.GetRulesExact(prefix)) > 0 && p.all(p.compiler.GetRules(prefix))
	}
	return !isVolatile(ref)
}
