package analysis

import (
	"fmt"
	"maps"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Rego analyses one compiled template. It is safe for concurrent use.
type Rego struct {
	compiler *ast.Compiler
	entry    ast.Ref
	joins    map[*ast.Expr]*Join
}

// NewRego prepares the analysis of a template whose violations are the members of entry. id must be unique to its code.
func NewRego(compiler *ast.Compiler, entry ast.Ref, id string) *Rego {
	return &Rego{compiler: compiler, entry: entry, joins: findJoins(compiler, id)}
}

// Reads analyses the code for one constraint, and returns the joins separately as plans. review has the fields
// of input.review that are the same in every audit. Its kind is used only if kindKnown is true.
func (r *Rego) Reads(parameters ast.Value, review ast.Object, kindKnown bool) (reads engine.Reads, joins []*Join) {
	results, passing := r.walk(parameters, review, kindKnown, false), r.walk(parameters, review, kindKnown, true)
	reads, complete := readsOf(&results.walkState, &passing.walkState)
	if complete {
		reads.FalseCalls = results.falseCalls()
	}
	if complete && len(results.inventoryReaders) > 0 {
		reads.Inventory = results.inventory.Normalize()
		joins, reads.Obstacles = r.usableJoins(results)
	}
	return reads, joins
}

// regoWalk is one walk through a template.
type regoWalk struct {
	walkState
	compiler  *ast.Compiler
	input     value
	inventory *fieldmask.Mask

	// passing means that the walk marks only what the absence of results depends on.
	passing bool
	// negated is true under an odd number of nots.
	negated bool
	// conflicts counts the places walked so far that can fail the evaluation, such as rules with conflicting results.
	conflicts int
	// refusals counts the calls of builtins walked so far that may exceed a limit or be refused.
	refusals int
	// iteratedSets holds the items of the built sets that the code iterates over. A set is sorted, so the order of iteration
	// depends on everything in its items.
	iteratedSets []value

	// conflicting holds the expressions that have added to conflicts.
	conflicting map[*ast.Expr]bool
	// inventoryReaders maps each expression that reads the inventory to whether it iterates over objects.
	inventoryReaders map[*ast.Expr]bool
	// needed maps the operator of each function call to whether the call can ever hold, yield a value or fail.
	needed map[*ast.Term]bool
}

func (w *regoWalk) falseCalls() map[*ast.Term]bool {
	calls := map[*ast.Term]bool{}
	for site, needed := range w.needed {
		if !needed {
			calls[site] = true
		}
	}
	return calls
}

// scope is the state of the walk through one rule body or comprehension.
type scope struct {
	vars map[ast.Var]value
	expr *ast.Expr
	// unsatisfiable means that the body has no solution for an object that passes.
	unsatisfiable bool
	// exhaustive means that the walk continues past expressions that cannot succeed. See rewalkIfConflicting.
	exhaustive bool
	// iterates means that the body can have several solutions.
	iterates bool
	// admission means that the current expression has used a value with value.admission set.
	admission bool
}

func (s *scope) inner() *scope { return &scope{vars: maps.Clone(s.vars), expr: s.expr} }

func (r *Rego) newWalk(passing bool) *regoWalk {
	return &regoWalk{
		walkState: walkState{review: &fieldmask.Mask{}}, compiler: r.compiler, inventory: &fieldmask.Mask{}, passing: passing,
		conflicting: map[*ast.Expr]bool{}, inventoryReaders: map[*ast.Expr]bool{}, needed: map[*ast.Term]bool{},
	}
}

// walk marks what the results depend on, or if passing is true, only what the absence of results depends on.
func (r *Rego) walk(parameters ast.Value, review ast.Object, kindKnown, passing bool) *regoWalk {
	w := r.newWalk(passing)
	fields := map[string]value{}
	review.Foreach(func(key, field *ast.Term) {
		name := string(key.Value.(ast.String))
		admission := name == "operation" || name == "userInfo" || name == "oldObject"
		fields[name] = value{constants: []ast.Value{field.Value}, admission: admission}
	})
	if !kindKnown {
		fields["kind"] = computed()
	}
	for _, name := range []string{engine.FieldName, engine.FieldNamespace, engine.FieldObject, engine.FieldNamespaceObject} {
		fields[name] = fromNode(w.review.AddPath(name))
	}
	w.input = value{fields: map[string]value{"review": {fields: fields}, "parameters": constant(parameters)}}

	results := w.withEarlyExit(!passing, func() value {
		if rules := w.compiler.GetRulesExact(r.entry); w.isPlain(r.entry) && isSet(rules) {
			return w.setRules(rules, computed(), passing).keys()
		}
		return read(w.reference(&scope{}, r.entry))
	})
	if !passing {
		read(results)
	}
	return w
}

// withEarlyExit walks code that OPA may stop at its first solution. Whether OPA reaches an error then depends on the order in
// which it iterates over sets, so this marks their items.
func (w *regoWalk) withEarlyExit(may bool, walk func() value) value {
	conflicts, iteratedSets := w.conflicts, len(w.iteratedSets)
	result := walk()
	if may && w.conflicts > conflicts {
		read(w.iteratedSets[iteratedSets:]...)
	}
	return result
}

// body reports whether a body can have a solution.
func (w *regoWalk) body(s *scope, body ast.Body) bool {
	var admission *ast.Expr
	for i, expr := range body {
		if !w.advance() {
			return false
		}
		conflicts := w.conflicts
		s.expr = expr
		s.admission = false
		possible := w.expression(s, expr, s.unsatisfiable && cannotFailAfter(s, expr, body[i+1:]))
		if w.conflicts > conflicts {
			w.conflicting[expr] = true
		}
		if s.admission {
			admission = expr
		}
		switch {
		case possible:
		case s.exhaustive:
			s.bindFree(expr)
		default:
			if s.admission && !w.negated {
				w.noteAdmission(location(expr))
			}
			return false
		}
	}
	if admission != nil && w.negated && !s.exhaustive {
		w.noteAdmission(location(admission))
	}
	return true
}

// bindFree binds the variables of an expression that cannot succeed, so that an exhaustive walk can continue.
func (s *scope) bindFree(expr *ast.Expr) {
	for name := range expr.Vars(ast.VarVisitorParams{SkipClosures: true, SkipRefCallHead: true}) {
		if s.isFree(name) || (!isRoot(name) && s.vars[name].isNothing()) {
			s.vars[name] = computed()
		}
	}
}

// cannotFailAfter reports whether a call's last operand is a new variable, which the rest of the body only copies to other new
// variables. If the call succeeds, so does the body.
func cannotFailAfter(s *scope, call *ast.Expr, rest ast.Body) bool {
	operands := call.Operands()
	if len(operands) == 0 {
		return false
	}
	last, isVar := operands[len(operands)-1].Value.(ast.Var)
	named := ast.NewVarSet(last)
	for _, expr := range rest {
		if !expr.IsEquality() || expr.Negated || len(expr.With) > 0 {
			return false
		}
		name, isName := expr.Operand(0).Value.(ast.Var)
		if !isName || !s.isFree(name) || named.Contains(name) || expr.Operand(1).Value != last {
			return false
		}
		named.Add(name)
	}
	return isVar && s.isFree(last)
}

// expression reports whether an expression can succeed. unsatisfiable means that, if it is a call that assigns a result, the call
// is known to be undefined.
func (w *regoWalk) expression(s *scope, expr *ast.Expr, unsatisfiable bool) bool {
	if len(expr.With) > 0 {
		if len(expr.With) > 1 || !expr.With[0].Target.Equal(ast.NewTerm(ast.InputRootRef)) {
			w.giveUp(location(expr) + " uses with on something other than the whole input")
			return false
		}
		outer := w.input
		defer func() { w.input = outer }()
		w.input = w.term(s, expr.With[0].Value)
	}
	if !expr.Negated {
		return w.positive(s, expr, unsatisfiable)
	}
	w.negated = !w.negated
	w.withEarlyExit(true, func() value {
		inner := s.inner()
		if w.positive(inner, expr, false) == w.negated && inner.admission {
			w.noteAdmission(location(expr))
		}
		return value{}
	})
	w.negated = !w.negated
	return true
}

func (w *regoWalk) positive(s *scope, expr *ast.Expr, unsatisfiable bool) bool {
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		return w.term(s, terms).canHold()
	case []*ast.Term:
		if expr.IsEquality() {
			return w.equate(s, terms[1], terms[2])
		}
		return w.call(s, expr.Operator(), terms[1:], unsatisfiable)
	case *ast.Every:
		domain := w.term(s, terms.Domain)
		w.withEarlyExit(true, func() value {
			inner := s.inner()
			if w.unify(inner, terms.Value, w.iterate(inner, domain, terms.Key)) {
				w.body(inner, terms.Body)
			}
			return value{}
		})
		return true
	}
	w.giveUp(location(expr) + " is a kind of expression that is not followed")
	return false
}

func location(expr *ast.Expr) string {
	if expr == nil || expr.Location == nil {
		return "the template"
	}
	return fmt.Sprintf("%s:%d", expr.Location.File, expr.Location.Row)
}
