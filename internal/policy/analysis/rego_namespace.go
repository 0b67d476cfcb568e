package analysis

import (
	"github.com/open-policy-agent/opa/v1/ast"
)

// carrier says which of the two values that contain input.review.namespaceObject a variable may hold.
type carrier uint8

const (
	carriesInput carrier = 1 << iota
	carriesReview
)

// namespaceFlow tracks input and input.review through variables and function arguments. Many templates pass the review around
// without reading its Namespace, and watching Namespaces for them would cost memory and a permission.
type namespaceFlow struct {
	compiler *ast.Compiler
	// vars merges variables of the same name, which errs on the safe side.
	vars    map[ast.Var]carrier
	changed bool
	reads   bool
}

func readsNamespaceObject(compiler *ast.Compiler) bool {
	flow := namespaceFlow{compiler: compiler, vars: map[ast.Var]carrier{"input": carriesInput}, changed: true}
	for flow.changed && !flow.reads {
		flow.changed = false
		for _, module := range compiler.Modules {
			for _, rule := range module.Rules {
				for ; rule != nil; rule = rule.Else {
					flow.rule(rule)
				}
			}
		}
	}
	return flow.reads
}

func (f *namespaceFlow) rule(rule *ast.Rule) {
	for _, term := range headOutputs(rule) {
		f.use(term)
	}
	f.use(rule.Body)
}

// use visits code. Any use of a carrier counts as reading the Namespace, except passing it to another variable.
func (f *namespaceFlow) use(node any) {
	ast.NewGenericVisitor(func(node any) bool {
		switch node := node.(type) {
		case *ast.Expr:
			return len(node.With) == 0 && f.passesOn(node)
		case ast.Ref:
			f.reads = f.carried(node) != 0 || f.reads
			return true
		case ast.Var:
			f.reads = f.reads || f.vars[node] != 0
		}
		return false
	}).Walk(node)
}

// passesOn handles an assignment, a call of a user function, or an object.get of another key. It reports whether expr is one.
func (f *namespaceFlow) passesOn(expr *ast.Expr) bool {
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

// pass passes an operand to parameter i of a function.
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
		f.changed = true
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
			f.reads = true
		}
		if carried&carriesInput != 0 && (!isConstant || key == "review") {
			carried = carriesReview
		} else {
			carried = 0
		}
	}
	return carried
}
