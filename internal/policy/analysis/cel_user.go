package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	celast "github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

// UserFinder finds the CEL expressions that need to know who has sent a request. Its answer decides whether a policy is
// evaluated at all, so it goes by the syntax alone, and never gives up as the other analyses may.
type UserFinder struct {
	variables map[string]celast.Expr
	// needs holds the result for each variable that has been visited.
	needs map[string]string
}

// NewUserFinder takes a policy's variables.
func NewUserFinder(variables map[string]celast.Expr) *UserFinder {
	return &UserFinder{variables: variables, needs: map[string]string{}}
}

// Find describes the first of a field's expressions that needs a user, or returns "".
func (f *UserFinder) Find(field string, expressions []celast.Expr) string {
	for i, e := range expressions {
		if need := f.find(e, nil); need != "" {
			return fmt.Sprintf("%s[%d] reads %s", field, i, need)
		}
	}
	return ""
}

// find returns what an expression reads of the user. hidden holds the variables of the loops around it.
func (f *UserFinder) find(e celast.Expr, hidden []string) (need string) {
	global := func(e celast.Expr) string {
		if e.Kind() != celast.IdentKind || slices.Contains(hidden, e.AsIdent()) {
			return ""
		}
		return strings.TrimPrefix(e.AsIdent(), ".")
	}
	if operand, field, isField := fieldAccess(e); isField {
		switch name := global(operand); {
		case name == "variables":
			return f.variable(field)
		case name == "request" && field == "userInfo":
			return "request.userInfo"
		case name == "request":
			return ""
		}
	}
	switch name := global(e); {
	case name == "request":
		return "the whole request, which includes userInfo"
	case name == "authorizer" || strings.HasPrefix(name, "authorizer."):
		return "the authorizer"
	case name == "variables":
		for _, name := range slices.Sorted(maps.Keys(f.variables)) {
			need = cmp.Or(need, f.variable(name))
		}
		return need
	}
	if e.Kind() == celast.ComprehensionKind {
		loop := e.AsComprehension()
		inner := append(slices.Clip(hidden), loop.IterVar(), loop.IterVar2(), loop.AccuVar())
		return cmp.Or(f.find(loop.IterRange(), hidden), f.find(loop.AccuInit(), hidden), f.find(loop.LoopCondition(), inner),
			f.find(loop.LoopStep(), inner), f.find(loop.Result(), append(slices.Clip(hidden), loop.AccuVar())))
	}
	for _, child := range operandsOf(e) {
		need = cmp.Or(need, f.find(child, hidden))
	}
	return need
}

func (f *UserFinder) variable(name string) string {
	if _, visited := f.needs[name]; !visited && f.variables[name] != nil {
		f.needs[name] = "" // ends a cycle
		f.needs[name] = f.find(f.variables[name], nil)
	}
	return f.needs[name]
}

// fieldAccess recognises x.name, x.?name, x["name"] and x[?"name"].
func fieldAccess(e celast.Expr) (operand celast.Expr, field string, found bool) {
	if e.Kind() == celast.SelectKind {
		return e.AsSelect().Operand(), e.AsSelect().FieldName(), true
	}
	for _, operator := range []string{operators.OptSelect, operators.Index, operators.OptIndex} {
		if args := argumentsOf(e, operator); args != nil {
			name, isName := args[1].AsLiteral().(types.String)
			return args[0], string(name), isName
		}
	}
	return nil, "", false
}

// operandsOf returns the children of any expression but a loop.
func operandsOf(e celast.Expr) (operands []celast.Expr) {
	switch e.Kind() {
	case celast.SelectKind:
		return []celast.Expr{e.AsSelect().Operand()}
	case celast.CallKind:
		return arguments(e.AsCall())
	case celast.ListKind:
		return e.AsList().Elements()
	case celast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			operands = append(operands, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
	case celast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			operands = append(operands, field.AsStructField().Value())
		}
	default:
	}
	return operands
}
