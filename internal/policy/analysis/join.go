package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// Join is the plan for indexing a scan of the inventory. Unless either query fails, an object affects the scan only if a solution
// of Keys matches a solution of Probes in every column.
type Join struct {
	ID string
	// Scan is the reference into the inventory.
	Scan ast.Ref
	// Keys is the query for one inventory object. It reads nothing else.
	Keys ast.Body
	// Probes is the query for one review. It does not read the scanned objects.
	Probes  ast.Body
	Columns []Column

	// skipped holds the expressions that neither query evaluates. An index would hide their errors.
	skipped []*ast.Expr
}

// Column is a variable that both queries of a Join bind.
type Column struct {
	Var   ast.Var
	Match Match
}

// Match is how the key in a column must relate to the probe.
type Match int

const (
	// Equal means that the two are equal.
	Equal Match = iota
	// Step is Equal for a step of the scanned path, such as the namespace. The probe must be a string.
	Step
	// Subset means that the key is a subset of the probe. A Join has at most one.
	Subset
)

// objectDepth is the length of a reference to one object in the inventory.
func objectDepth(ref ast.Ref) int {
	if len(ref) > 2 && ref[2].Value == ast.String("cluster") {
		return 6
	}
	return 7
}

// usableJoins returns no joins unless every read of the inventory is one, since an evaluation that uses them sees only their
// candidates.
func (r *Rego) usableJoins(w *regoWalk) (joins []*Join, obstacles []string) {
	scans := slices.Contains(slices.Collect(maps.Values(w.inventoryReaders)), true)
	for expr, isScan := range w.inventoryReaders {
		join, why := r.joins[expr], ""
		switch {
		case join == nil && isScan:
			why = "scans the inventory with no equality or subset test that can be indexed"
		case join == nil:
			why = "also reads the inventory directly"
		case slices.ContainsFunc(join.skipped, func(e *ast.Expr) bool { return w.conflicting[e] }):
			why = "is followed by a call whose results could conflict"
		default:
			joins = append(joins, join)
			continue
		}
		obstacles = append(obstacles, fmt.Sprintf("the inventory is not indexed: %s %s", location(expr), why))
	}
	slices.Sort(obstacles)
	slices.SortFunc(joins, func(a, b *Join) int { return cmp.Compare(a.ID, b.ID) })
	switch {
	case !scans:
		return nil, nil
	case len(obstacles) > 0:
		return nil, slices.Compact(obstacles)
	}
	return joins, nil
}

// findJoins searches rules and their comprehensions. It skips functions, since a probe would not know their arguments.
func findJoins(compiler *ast.Compiler, id string) map[*ast.Expr]*Join {
	joins := map[*ast.Expr]*Join{}
	if usesWith(compiler) || bindsOutput(compiler) {
		return joins
	}
	pure := newPurity(compiler)
	var search func(before, body ast.Body)
	search = func(before, body ast.Body) {
		for i, expr := range body {
			before := slices.Concat(before, body[:i])
			if join := newJoin(pure, before, expr, body[i+1:]); join != nil {
				join.ID = fmt.Sprintf("%s/%d", id, len(joins))
				joins[expr] = join
			}
			if expr.IsEquality() && !expr.Negated {
				search(before, comprehensionBody(expr.Operand(0)))
				search(before, comprehensionBody(expr.Operand(1)))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(compiler.Modules)) {
		for _, rule := range compiler.Modules[name].Rules {
			for ; rule != nil && len(rule.Head.Args) == 0; rule = rule.Else {
				search(nil, rule.Body)
			}
		}
	}
	return joins
}

func comprehensionBody(term *ast.Term) ast.Body {
	switch t := term.Value.(type) {
	case *ast.ArrayComprehension:
		return t.Body
	case *ast.SetComprehension:
		return t.Body
	case *ast.ObjectComprehension:
		return t.Body
	}
	return nil
}
