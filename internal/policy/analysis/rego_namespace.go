package analysis

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// carrier is a set of values that contain input.review.namespaceObject.
type carrier uint8

const (
	carriesInput carrier = 1 << iota
	carriesReview
)

// namespaceFlow follows input and input.review through variables and function
// arguments. Many templates pass the review around and never read its Namespace,
// and following Namespaces for them would cost memory and a permission.
type namespaceFlow struct {
	compiler *ast.Compiler
	// vars merges variables of the same name, which can only add to what is found.
	vars    map[ast.Var]carrier
	grew    bool
	reaches bool
}

func readsNamespaceObject(compiler *ast.Compiler) bool {
	flow := namespaceFlow{compiler: compiler, vars: map[ast.Var]carrier{"input": carriesInput}, grew: true}
	for flow.grew && !flow.reaches {
		flow.grew = false
		for _, module := range compiler.Modules {
			for _, rule := range module.Rules {
				for ; rule != nil; rule = rule.Else {
					flow.rule(rule)
				}
			}
		}
	}
	return flow.reaches
}

func (f *namespaceFlow) rule(rule *ast.Rule) {
	for _, term := range slices.Concat(rule.Head.Ref()[1:], []*ast.Term{rule.Head.Key, rule.Head.Value}) {
		if term != nil {
			f.use(term)
		}
	}
	f.use(rule.Body)
}

// use visits a node, where any value that carries the Namespace counts as read
// unless it is only handed on.
func (f *namespaceFlow) use(node any) {
	ast.NewGenericVisitor(func(node any) bool {
		switch node := node.(type) {
		case *ast.Expr:
			return len(node.With) == 0 && f.handsOn(node)
		case ast.Ref:
			f.reaches = f.carried(node) != 0 || f.reaches
			return true
		case ast.Var:
			f.reaches = f.reaches || f.vars[node] != 0
		}
		return false
	}).Walk(node)
}

// handsOn deals with an expression that gives a value another name, and reports
// whether it was one.
func (f *namespaceFlow) handsOn(expr *ast.Expr) bool {
	if !expr.IsCall() {
		return false
	}
	operands := expr.Operands()
	if expr.IsEquality() {
		// The compiler names each local once, and binds it before any comparison.
		name, isVar := operands[0].Value.(ast.Var)
		if !isVar || !name.IsGenerated() || !isReference(operands[1]) {
			return false
		}
		f.flow(name, f.term(operands[1]))
		return true
	}
	if expr.Operator().Equal(ast.ObjectGet.Ref()) && isReference(operands[0]) {
		if key, isText := operands[1].Value.(ast.String); isText && key != "review" && key != "namespaceObject" {
			f.term(operands[0])
			f.use(ast.NewArray(operands[2:]...))
			return true
		}
	}
	functions := f.compiler.GetRulesExact(expr.Operator())
	for i, operand := range operands {
		for _, function := range functions {
			for ; function != nil; function = function.Else {
				f.pass(operand, function.Head.Args, i)
			}
		}
	}
	return len(functions) > 0
}

// pass hands an operand to parameter i of a function.
func (f *namespaceFlow) pass(operand *ast.Term, parameters ast.Args, i int) {
	if i < len(parameters) && isReference(operand) {
		if name, isVar := parameters[i].Value.(ast.Var); isVar && occurrences(parameters, name) == 1 {
			f.flow(name, f.term(operand))
			return
		}
	}
	f.use(operand)
}

func occurrences(parameters ast.Args, name ast.Var) (count int) {
	ast.WalkVars(parameters, func(v ast.Var) bool {
		if v == name {
			count++
		}
		return false
	})
	return count
}

func isReference(term *ast.Term) bool {
	switch term.Value.(type) {
	case ast.Var, ast.Ref:
		return true
	}
	return false
}

func (f *namespaceFlow) flow(name ast.Var, carried carrier) {
	if f.vars[name]|carried != f.vars[name] {
		f.vars[name] |= carried
		f.grew = true
	}
}

// term returns what a variable or a reference carries.
func (f *namespaceFlow) term(term *ast.Term) carrier {
	if ref, isRef := term.Value.(ast.Ref); isRef {
		return f.carried(ref)
	}
	return f.carried(ast.Ref{term})
}

func (f *namespaceFlow) carried(ref ast.Ref) carrier {
	var carried carrier
	if name, isVar := ref[0].Value.(ast.Var); isVar {
		carried = f.vars[name]
	} else {
		f.use(ref[0])
	}
	for _, step := range ref[1:] {
		f.use(step)
		key, isConstant := step.Value.(ast.String)
		if carried&carriesReview != 0 && (!isConstant || key == "namespaceObject") {
			f.reaches = true
		}
		if carried&carriesInput != 0 && (!isConstant || key == "review") {
			carried = carriesReview
		} else {
			carried = 0
		}
	}
	return carried
}
