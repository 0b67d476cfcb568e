package analysis

import (
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// side says whether a variable or an expression depends on the scanned object, on something outside it, or on both. Zero means a
// constant.
type side uint8

const (
	scanned side = 1 << iota
	outside
	bothSides = scanned | outside
)

// splitter sorts the expressions after a scan into the two queries of a Join.
type splitter struct {
	Join
	pure  purity
	sides map[ast.Var]side
}

// newJoin returns nil unless the expression scans the inventory, and a test that can be indexed filters the scan.
func newJoin(pure purity, before ast.Body, scan *ast.Expr, after ast.Body) *Join {
	s := &splitter{Join: Join{Keys: ast.Body{scan}, Probes: before}, pure: pure, sides: map[ast.Var]side{}}
	for _, expr := range before {
		s.bind(expr, outside)
	}
	if !s.takeComparedScan(scan) && !s.takeScan(scan) {
		return nil
	}
	// found is the Join as of its last column. Later expressions add nothing to the keys or the probes.
	found := s.Join
	for i, expr := range after {
		switch s.sideOf(expr) {
		case scanned:
			s.Keys = append(s.Keys, expr)
		case outside:
			s.Probes = append(s.Probes, expr)
		case bothSides:
			if s.takeEquality(expr) || s.takeSubset(after[i:]) {
				found = s.Join
			}
			s.skipped = append(s.skipped, expr)
		default:
			s.Keys, s.Probes = append(s.Keys, expr), append(s.Probes, expr)
		}
		s.bind(expr, s.sideOf(expr))
	}
	if !slices.ContainsFunc(found.Columns, func(c Column) bool { return c.Match != Step }) {
		return nil
	}
	return &found
}

func (s *splitter) isFree(name ast.Var) bool {
	_, bound := s.sides[name]
	return !bound && !isRoot(name)
}

func (s *splitter) bind(expr *ast.Expr, to side) {
	for name := range expr.Vars(ast.VarVisitorParams{SkipClosures: true, SkipRefCallHead: true}) {
		if s.isFree(name) && !expr.Negated {
			s.sides[name] = to
		}
	}
}

func (s *splitter) sideOf(expr *ast.Expr) (found side) {
	for name := range expr.Vars(ast.VarVisitorParams{SkipRefCallHead: true}) {
		found |= s.sides[name]
	}
	if !s.pure.node(expr) {
		found |= outside
	}
	return found
}

// takeScan accepts a reference that selects an inventory object by constants and variables, alone or unified with a variable. A
// variable that is already bound becomes a column, since it is free in Keys.
func (s *splitter) takeScan(expr *ast.Expr) bool {
	terms := expr.Operands()
	if term, alone := expr.Terms.(*ast.Term); alone {
		terms = []*ast.Term{term}
	} else if !expr.IsEquality() {
		return false
	}
	for _, term := range terms {
		switch t := term.Value.(type) {
		case ast.Ref:
			if s.Scan != nil || !s.takeSteps(t) {
				return false
			}
			s.Scan = t
		case ast.Var:
			if isRoot(t) {
				return false
			} else if !s.isFree(t) {
				s.Columns = append(s.Columns, Column{Var: t, Match: Equal})
			}
		default:
			return false
		}
	}
	s.bind(expr, scanned)
	return s.Scan != nil && !expr.Negated
}

// takeComparedScan accepts such a reference when it is unified with a reference outside the inventory.
func (s *splitter) takeComparedScan(expr *ast.Expr) bool {
	if !isCallOf(expr, ast.Equality, 2) {
		return false
	}
	intoInventory := func(term *ast.Term) bool {
		ref, isRef := term.Value.(ast.Ref)
		return isRef && ref.HasPrefix(inventoryRoot())
	}
	key, probe := expr.Operand(0), expr.Operand(1)
	if intoInventory(probe) {
		key, probe = probe, key
	}
	if _, isRef := probe.Value.(ast.Ref); !isRef || !intoInventory(key) || intoInventory(probe) {
		return false
	}
	if !s.areIndependent(key, probe) || !s.takeSteps(key.Value.(ast.Ref)) {
		return false
	}
	s.Scan = key.Value.(ast.Ref)
	s.Keys = nil
	s.addColumn(key, probe, Equal)
	s.bind(ast.NewExpr(key), scanned)
	s.bind(ast.NewExpr(probe), outside)
	return true
}

func (s *splitter) takeSteps(ref ast.Ref) bool {
	if !ref.HasPrefix(inventoryRoot()) || len(ref) < objectDepth(ref) || !ast.IsScalar(ref[2].Value) {
		return false
	}
	for i, step := range ref[1:] {
		switch name, isVar := step.Value.(ast.Var); {
		case ast.IsScalar(step.Value), isVar && s.isFree(name):
		case isVar && !isRoot(name) && i+1 < objectDepth(ref):
			s.Columns = append(s.Columns, Column{Var: name, Match: Step})
		default:
			return false
		}
	}
	return true
}

func (s *splitter) takeEquality(expr *ast.Expr) bool {
	if !isComparison(expr) {
		return false
	}
	a, b := expr.Operand(0), expr.Operand(1)
	return s.takeColumn(a, b, Equal) || s.takeColumn(b, a, Equal)
}

func isComparison(expr *ast.Expr) bool {
	return isCallOf(expr, ast.Equality, 2) || isCallOf(expr, ast.Equal, 2)
}

func isCallOf(expr *ast.Expr, builtin *ast.Builtin, operands int) bool {
	return expr.IsCall() && !expr.Negated && expr.Operator().Equal(builtin.Ref()) && len(expr.Operands()) == operands
}

// takeSubset recognises count(key - probe) == 0, which compiles to three expressions.
func (s *splitter) takeSubset(body ast.Body) bool {
	if len(body) < 3 || slices.ContainsFunc(s.Columns, func(c Column) bool { return c.Match == Subset }) {
		return false
	}
	minus, count, test := body[0], body[1], body[2]
	if !isCallOf(minus, ast.Minus, 3) || !isCallOf(count, ast.Count, 2) || !isComparison(test) {
		return false
	}
	_, isDifference := minus.Operand(2).Value.(ast.Var)
	_, isSize := count.Operand(1).Value.(ast.Var)
	return isDifference && isSize && count.Operand(0).Equal(minus.Operand(2)) && test.Operand(0).Equal(count.Operand(1)) &&
		test.Operand(1).Equal(ast.InternedTerm(0)) && s.takeColumn(minus.Operand(0), minus.Operand(1), Subset)
}

// takeColumn adds a column if the terms are on opposite sides. The caller marks the variables that they bind as bothSides.
func (s *splitter) takeColumn(key, probe *ast.Term, match Match) bool {
	if s.sideOf(ast.NewExpr(key)) != scanned || s.sideOf(ast.NewExpr(probe)) != outside || !s.areIndependent(key, probe) {
		return false
	}
	s.addColumn(key, probe, match)
	return true
}

// areIndependent reports whether each term can be evaluated without the other.
func (s *splitter) areIndependent(a, b *ast.Term) bool {
	return !isPattern(a, s.isFree) && !isPattern(b, s.isFree) && !ast.ContainsClosures(a) && !ast.ContainsClosures(b) &&
		!slices.ContainsFunc(a.Vars().Intersect(b.Vars()).Sorted(), s.isFree)
}

func (s *splitter) addColumn(key, probe *ast.Term, match Match) {
	// With a space in it, the name cannot collide with a variable of the template.
	column := ast.Var(fmt.Sprint("column ", len(s.Columns)))
	s.Columns = append(s.Columns, Column{Var: column, Match: match})
	s.Keys = append(s.Keys, ast.Equality.Expr(ast.NewTerm(column), key))
	s.Probes = append(slices.Clip(s.Probes), ast.Equality.Expr(ast.NewTerm(column), probe))
}
