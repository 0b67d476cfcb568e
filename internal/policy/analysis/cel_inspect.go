package analysis

import (
	"strconv"

	celast "github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
)

// CELSource says where an expression is written.
type CELSource struct {
	// Field is like validations[0].expression.
	Field string
	Tree  *celast.AST
}

// Inspect returns what the code may read, whatever its parameters. sources must cover all of its expressions.
func (c *CEL) Inspect(sources []CELSource) (code *lint.Code) {
	// This runs as part of compiling, and must not fail it.
	defer func() {
		if recover() != nil {
			code = &lint.Code{}
		}
	}()
	w := c.newWalk(nil)
	w.inspector, w.sources = newInspector(), map[celast.Expr]*CELSource{}
	for i, source := range sources {
		celast.PreOrderVisit(source.Tree.Expr(), celast.NewExprVisitor(func(e celast.Expr) { w.sources[e] = &sources[i] }))
	}
	w.all(anything)
	if c.Admission {
		return w.inspector.code(lint.AdmissionCEL, &w.walkState)
	}
	return w.inspector.code(lint.TemplateCEL, &w.walkState)
}

func (w *celWalk) positionOf(e celast.Expr) position {
	source := w.sources[e]
	line := max(source.Tree.SourceInfo().GetStartLocation(e.ID()).Line(), 1)
	return position{line: source.Field + ":" + strconv.Itoa(line), column: int(e.ID())}
}

// isInput reports whether a variable of CEL holds an input that an inspection follows.
func isInput(name string) bool {
	return name == engine.FieldObject || name == "oldObject" || name == "params" || name == "request"
}

// inspectSelection leaves out that the operand may be computed, since the walk says so of every optional value.
func (w *celWalk) inspectSelection(operand celast.Expr, from, key value, literal bool) {
	if w.inspector != nil {
		from.computed = false
		w.inspector.selection(w.positionOf(operand), from, key, literal)
	}
}

// inspectCall records the arguments of a function that are keys or patterns.
func (w *celWalk) inspectCall(function string, exprs []celast.Expr, args []value) {
	switch function {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		w.inspectSelection(exprs[0], args[0], args[1], exprs[1].Kind() == celast.LiteralKind)
	case operators.In:
		at := w.positionOf(exprs[1])
		w.inspector.memberships[at] = true
		w.inspectSelection(exprs[1], args[1], args[0], exprs[0].Kind() == celast.LiteralKind)
	case overloads.Matches, "find", "findAll":
		w.inspector.argument(w.positionOf(exprs[1]), lint.Regexp, args[1])
	case "cidr":
		w.inspector.argument(w.positionOf(exprs[0]), lint.CIDR, args[0])
	}
}
