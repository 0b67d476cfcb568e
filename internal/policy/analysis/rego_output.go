package analysis

import "github.com/open-policy-agent/opa/v1/ast"

// bindsOutput reports whether a function may be called with its output already bound, as in f(x, "low"). OPA then skips the rules
// that give another output, falls through to an else or a default, and caches that result under the arguments alone. The result of
// later calls then depends on the order of calls.
func bindsOutput(compiler *ast.Compiler) bool {
	search := outputSearch{compiler: compiler}
	for _, module := range compiler.Modules {
		ast.WalkRules(module, func(rule *ast.Rule) bool {
			search.bound = ast.NewVarSet()
			// OPA unifies the caller's key with a partial rule's head before it evaluates the body.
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

// outputSearch treats every variable that it has already visited as bound.
type outputSearch struct {
	compiler *ast.Compiler
	bound    ast.VarSet
	found    bool
}

func (s *outputSearch) walk(node any) { ast.NewGenericVisitor(s.visit).Walk(node) }

// visit returns true if it has handled the node's children itself.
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
