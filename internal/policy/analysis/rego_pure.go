package analysis

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// PureCalls finds the calls of functions that read nothing but their arguments, and maps the operator of each to the function's
// first rule. It finds none in a template where with or a bound output can change a function's result.
func PureCalls(compiler *ast.Compiler) map[*ast.Term]*ast.Rule {
	if usesWith(compiler) || bindsOutput(compiler) {
		return nil
	}
	p, calls := newPurity(compiler), map[*ast.Term]*ast.Rule{}
	for _, module := range compiler.Modules {
		ast.WalkExprs(module, func(expr *ast.Expr) bool {
			if expr.IsCall() {
				if rules := compiler.GetRulesExact(expr.Operator()); p.all(rules) {
					calls[expr.OperatorTerm()] = rules[0]
				}
			}
			return false
		})
	}
	return calls
}

func usesWith(compiler *ast.Compiler) (uses bool) {
	for _, module := range compiler.Modules {
		ast.WalkExprs(module, func(expr *ast.Expr) bool {
			uses = uses || len(expr.With) > 0
			return uses
		})
	}
	return uses
}

// isNondeterministic reports whether a builtin reads the clock, the network or a random source. OPA's own flag misses those that
// check a certificate's expiry.
func isNondeterministic(function ast.Ref) bool {
	builtin := ast.BuiltinMap[function.String()]
	return builtin != nil && (builtin.Nondeterministic ||
		builtin == ast.CryptoX509ParseAndVerifyCertificates || builtin == ast.CryptoX509ParseAndVerifyCertificatesWithOptions)
}

// purity decides whether rules read only their arguments. Rego forbids recursion, so its search ends.
type purity struct {
	compiler *ast.Compiler
	known    map[*ast.Rule]bool
}

func newPurity(compiler *ast.Compiler) purity {
	return purity{compiler: compiler, known: map[*ast.Rule]bool{}}
}

func (p purity) all(rules []*ast.Rule) bool {
	return len(rules) > 0 && !slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return !p.rule(rule) })
}

func (p purity) rule(rule *ast.Rule) bool {
	pure, known := p.known[rule]
	if known {
		return pure
	}
	p.known[rule] = false
	pure = true
	for branch := rule; branch != nil; branch = branch.Else {
		pure = pure && p.node(branch) && p.node(ast.NewArray(branch.Head.Ref()[1:]...))
	}
	p.known[rule] = pure
	return pure
}

// node reports whether a piece of code reads nothing but its variables.
func (p purity) node(node any) bool {
	pure := true
	ast.NewGenericVisitor(func(node any) bool {
		switch node := node.(type) {
		case ast.Ref:
			pure = pure && p.reference(node)
		case ast.Var:
			pure = pure && node != "input"
		}
		return !pure
	}).Walk(node)
	return pure
}

// reference treats any reference into data as impure, unless it names pure rules.
func (p purity) reference(ref ast.Ref) bool {
	if ref.HasPrefix(ast.DefaultRootRef) {
		prefix := ref.ConstantPrefix()
		return len(p.compiler.GetRulesExact(prefix)) > 0 && p.all(rulesBelow(p.compiler, prefix))
	}
	return !isNondeterministic(ref) && !isExternalData(ref)
}
