package analysis

import (
	"context"
	"fmt"
	"regexp/syntax"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
)

// Policies mostly test a string against a constant, as in startswith(image, "example.com/"). Whether an object passes then
// depends only on the answer, so the walk for passes marks that predicate in place of the string. Images that differ share a pass.

// A predicate runs outside the limits of an evaluation, so its constant must be small.
const (
	maxConstantBytes     = 2048
	maxRegexInstructions = 100
)

// markPredicates handles a call that tests one value against constants. It reports false, and marks nothing, for any other.
func (w *regoWalk) markPredicates(builtin *ast.Builtin, args []value) bool {
	if !w.passing {
		return false
	}
	subject, isCheap := 0, isShort
	switch builtin {
	case ast.StartsWith, ast.EndsWith, ast.Contains, ast.AnyPrefixMatch, ast.AnySuffixMatch:
	case ast.RegexMatch, ast.RegexMatchDeprecated:
		subject, isCheap = 1, isSmallRegex
	case ast.Equal, ast.NotEqual:
		isCheap = func(c ast.Value) bool { return isString(c) && isShort(c) }
		if args[0].isConstant() {
			subject = 1
		}
	default:
		return false
	}
	tested, constants := args[subject], args[1-subject]
	if !constants.allConstants(isCheap) {
		return false
	}
	for _, node := range tested.nodes {
		// These two also take a list of strings. For the others, any type but a string gives one answer.
		node.List = node.List || builtin == ast.AnyPrefixMatch || builtin == ast.AnySuffixMatch
		for _, c := range constants.constants {
			node.AddPredicate(newPredicate(builtin, subject, c))
		}
	}
	tested.nodes = nil
	read(tested)
	return true
}

// canEqual is the function of that name, but marks only a predicate where one will do.
func (w *regoWalk) canEqual(a, b value) bool {
	if len(a.nodes)+len(b.nodes) > 0 && w.markPredicates(ast.Equal, []value{a, b}) {
		return true
	}
	return canEqual(a, b)
}

// newPredicate asks OPA's own builtin. Whether that fails depends only on the constant, so a failure can count as false.
func newPredicate(builtin *ast.Builtin, subject int, c ast.Value) fieldmask.Predicate {
	call, operands := topdown.GetBuiltin(builtin.Name), []*ast.Term{ast.NewTerm(c), ast.NewTerm(c)}
	return fieldmask.Predicate{Name: fmt.Sprint(builtin.Name, " ", c), Holds: func(text string) (holds bool) {
		operands := slices.Clone(operands)
		operands[subject] = ast.StringTerm(text)
		_ = call(topdown.BuiltinContext{Context: context.Background()}, operands, func(result *ast.Term) error {
			holds = result.Value == ast.Boolean(true)
			return nil
		})
		return holds
	}}
}

func isString(c ast.Value) bool { _, is := c.(ast.String); return is }
func isShort(c ast.Value) bool  { return c.StringLength() <= maxConstantBytes }

func isSmallRegex(c ast.Value) bool {
	if !isString(c) || !isShort(c) {
		return false
	}
	parsed, err := syntax.Parse(string(c.(ast.String)), syntax.Perl)
	if err != nil {
		return false
	}
	program, err := syntax.Compile(parsed.Simplify())
	return err == nil && len(program.Inst) <= maxRegexInstructions
}
