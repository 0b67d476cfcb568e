package analysis

import "github.com/open-policy-agent/opa/v1/ast"

// bindsOutput reports whether a function may be called with its result already given.
// OPA then skips the rules that give another, falls through to an else or a default, and
// caches that under the arguments alone. So the order of calls decides what they give.
func bindsOutput(compiler *ast.Compiler) bool {
	search := outputSearch{compiler: compiler}
	for _, module := range compiler.Modules {
		ast.WalkRules(module, func(rule *ast.Rule) bool {
			search.bound = ast.NewVarSet()
			// What a caller asks of a partial rule is unified with its head before the body runs.
			if rule.Head.Key != nil || !rule.Head.Ref().IsGround() {
				search.bound.Update(rule.Head.Vars())
			}
			search.walk(ast.NewArray(rule.Head.Args...))
			search.walk(rule.Body)
			return false
		})
	}
	return search.found
}

// outputSearch takes every variable that it has passed for bound.
type outputSearch struct {
	compiler *ast.Compiler
	bound    ast.VarSet
	found    bool
}

func (s *outputSearch) walk(node any) { ast.NewGenericVisitor(s.visit).Walk(node) }

// visit reports whether it has dealt with all that is below a node.
func (s *outputSearch) visit(node any) bool {
	switch node := node.(type) {
	case *ast.ArrayComprehension:
		s.walk(node.Body)
	case *ast.SetComprehension:
		s.walk(node.Body)
	case *ast.ObjectComprehension:
		s.walk(node.Body)
	case ast.Var:
		s.bound.Add(node)
	case *ast.Expr:
		if node.IsCall() && node.Operator().HasPrefix(ast.DefaultRootRef) {
			s.call(node.Operands(), s.compiler.GetArity(node.Operator()))
		}
		return false
	default:
		return false
	}
	return true
}

func (s *outputSearch) call(operands []*ast.Term, arity int) {
	if arity < 0 || len(operands) <= arity {
		return
	}
	s.walk(ast.NewArray(operands[:arity]...))
	output, isVar := operands[arity].Value.(ast.Var)
	s.found = s.found || !isVar || s.bound.Contains(output)
}
