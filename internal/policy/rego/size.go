package rego

import (
	"fmt"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const (
	// maxTextBytes bounds the operands of a builtin that turns them into text.
	maxTextBytes = 16 << 20
	// maxResultBytes bounds the violations of one constraint on one object.
	maxResultBytes = 4 << 20
	// maxLiteralTerms bounds an array, set or object that a rule builds from literals.
	maxLiteralTerms = 1 << 20
)

// sizeError says that a value exceeds one of these limits.
type sizeError string

func (e sizeError) Error() string { return string(e) }

// limitOperands guards a builtin that turns its operands into text. Values share their parts, so one that
// takes little memory can be terabytes as text, all allocated in one step that nothing can interrupt.
func limitOperands(builtin *ast.Builtin, call topdown.BuiltinFunc) topdown.BuiltinFunc {
	return func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
		budget := maxTextBytes
		for _, operand := range operands {
			budget = budgetAfter(operand.Value, budget)
		}
		if separator, isText := operands[0].Value.(ast.String); isText && builtin == ast.Concat {
			if items, isCollection := operands[1].Value.(interface{ Len() int }); isCollection {
				budget -= len(separator) * items.Len()
			}
		}
		if budget < 0 {
			return topdown.Halt{Err: sizeError(fmt.Sprintf("%s was given more than the limit of %d MiB", builtin.Name, maxTextBytes>>20))}
		}
		return call(bctx, operands, next)
	}
}

// budgetAfter subtracts the approximate length of a value as text. It returns early once the budget is negative.
func budgetAfter(value ast.Value, budget int) int {
	take := func(term *ast.Term) bool {
		budget = budgetAfter(term.Value, budget)
		return budget < 0
	}
	switch value := value.(type) {
	case ast.String:
		budget -= len(value)
	case ast.Number:
		budget -= len(value)
	case *ast.Array:
		value.Until(take)
	case ast.Set:
		value.Until(take)
	case ast.Object:
		value.Until(func(name, field *ast.Term) bool { return take(name) || take(field) })
	}
	return budget - len(`"",`)
}

// checkLiterals refuses a rule like "b := [a, a]; c := [b, b]; ...". The value
// doubles with each line, and OPA expands it in one step that nothing can interrupt.
func checkLiterals(module *ast.Module) error {
	for _, rule := range module.Rules {
		terms := map[ast.Var]int{}
		var err error
		ast.WalkExprs(rule, func(expr *ast.Expr) bool {
			if !expr.IsEquality() || len(expr.Operands()) != 2 || err != nil {
				return false
			}
			for side, operand := range expr.Operands() {
				name, isVar := operand.Value.(ast.Var)
				if !isVar {
					continue
				}
				terms[name] = max(terms[name], countTerms(expr.Operand(1-side), terms))
				if terms[name] > maxLiteralTerms {
					at := rule.Location
					err = fmt.Errorf("%s:%d: the value has more than the limit of %d parts", at.File, at.Row, maxLiteralTerms)
				}
			}
			return false
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// countTerms counts the terms in a value. ofVars has the count for each variable that has been assigned.
func countTerms(term *ast.Term, ofVars map[ast.Var]int) (count int) {
	ast.WalkTerms(term, func(part *ast.Term) bool {
		name, _ := part.Value.(ast.Var)
		count += max(ofVars[name], 1)
		_, isRef := part.Value.(ast.Ref)
		return isRef || ast.IsComprehension(part.Value)
	})
	return count
}
