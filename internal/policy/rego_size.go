package policy

import (
	"fmt"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const (
	// maxTextBytes bounds what one call of a builtin may spell out.
	maxTextBytes = 16 << 20
	// maxResultBytes bounds the violations of one constraint on one object.
	maxResultBytes = 4 << 20
	// maxLiteralTerms bounds an array, set or object that a rule writes out.
	maxLiteralTerms = 1 << 20
)

// sizeError says that a value is past one of those limits.
type sizeError string

func (e sizeError) Error() string { return string(e) }

// limitOperands is for builtins that spell out their operands. Values share their parts, so a small
// one can be terabytes as text, all allocated in one step that nothing can interrupt.
func limitOperands(builtin *ast.Builtin, call topdown.BuiltinFunc) topdown.BuiltinFunc {
	return func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
		room := maxTextBytes
		for _, operand := range operands {
			room = roomAfter(operand.Value, room)
		}
		if separator, isText := operands[0].Value.(ast.String); isText && builtin == ast.Concat {
			if items, isCollection := operands[1].Value.(interface{ Len() int }); isCollection {
				room -= len(separator) * items.Len()
			}
		}
		if room < 0 {
			return topdown.Halt{Err: sizeError(fmt.Sprintf("%s was given more than the limit of %d MiB", builtin.Name, maxTextBytes>>20))}
		}
		return call(bctx, operands, next)
	}
}

// roomAfter subtracts about the length of a value as text. It stops once the room is used up.
func roomAfter(value ast.Value, room int) int {
	take := func(term *ast.Term) bool {
		room = roomAfter(term.Value, room)
		return room < 0
	}
	switch value := value.(type) {
	case ast.String:
		room -= len(value)
	case ast.Number:
		room -= len(value)
	case *ast.Array:
		value.Until(take)
	case ast.Set:
		value.Until(take)
	case ast.Object:
		value.Until(func(name, field *ast.Term) bool { return take(name) || take(field) })
	}
	return room - len(`"",`)
}

// checkLiterals refuses a rule like "b := [a, a]; c := [b, b]; ...". OPA writes such
// a value out in one step, whose size doubles with each line.
func checkLiterals(module *ast.Module) error {
	for _, rule := range module.Rules {
		terms := map[ast.Var]int{}
		var err error
		ast.WalkExprs(rule, func(expr *ast.Expr) bool {
			if !expr.IsEquality() || len(expr.Operands()) != 2 || err != nil {
				return false
			}
			for side, operand := range expr.Operands() {
				if name, isVar := operand.Value.(ast.Var); isVar {
					if terms[name] = max(terms[name], countTerms(expr.Operand(1-side), terms)); terms[name] > maxLiteralTerms {
						err = fmt.Errorf("%s:%d: the value has more than the limit of %d parts", rule.Location.File, rule.Location.Row, maxLiteralTerms)
					}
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

func countTerms(term *ast.Term, ofVars map[ast.Var]int) (count int) {
	ast.WalkTerms(term, func(part *ast.Term) bool {
		name, _ := part.Value.(ast.Var)
		count += max(ofVars[name], 1)
		_, isRef := part.Value.(ast.Ref)
		return isRef || ast.IsComprehension(part.Value)
	})
	return count
}
