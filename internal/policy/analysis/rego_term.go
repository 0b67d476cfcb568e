package analysis

import (
	"github.com/open-policy-agent/opa/v1/ast"
)

func isRoot(name ast.Var) bool { return ast.ReservedVars.Contains(name) }

func (s *scope) isFree(name ast.Var) bool {
	_, bound := s.vars[name]
	return !bound && !isRoot(name)
}

// isPattern reports whether a term has variables that only unification can bind.
func isPattern(term *ast.Term, isFree func(ast.Var) bool) bool {
	nested := func(term *ast.Term) bool { return isPattern(term, isFree) }
	switch t := term.Value.(type) {
	case ast.Var:
		return isFree(t)
	case *ast.Array:
		return t.Until(nested)
	case ast.Object:
		return t.Until(func(_, field *ast.Term) bool { return nested(field) })
	}
	return false
}

// term returns what a term can evaluate to.
func (w *regoWalk) term(s *scope, term *ast.Term) value {
	v := w.bounded(w.evaluate(s, term))
	s.admission = s.admission || v.admission
	return v
}

func (w *regoWalk) evaluate(s *scope, term *ast.Term) value {
	if ast.IsConstant(term.Value) {
		return constant(term.Value)
	}
	switch t := term.Value.(type) {
	case ast.Var:
		if t == ast.InputRootDocument.Value {
			return w.input
		} else if v, bound := s.vars[t]; bound {
			return v
		}
	case ast.Ref:
		return w.reference(s, t)
	case *ast.Array:
		return listOf(w.items(s, t.Foreach))
	case ast.Set:
		return setOf(w.items(s, t.Foreach))
	case ast.Object:
		return w.object(s, t)
	case *ast.ArrayComprehension:
		iteratedSets := len(w.iteratedSets)
		items := w.comprehension(s, term, t.Body, t.Term)
		read(w.iteratedSets[iteratedSets:]...)
		return listOf(items)
	case *ast.SetComprehension:
		return setOf(w.comprehension(s, term, t.Body, t.Term))
	case *ast.ObjectComprehension:
		w.conflicts++
		return read(w.comprehension(s, term, t.Body, ast.ArrayTerm(t.Key, t.Value)))
	}
	w.giveUp(location(s.expr) + " has a term that is not followed")
	return value{}
}

func (w *regoWalk) items(s *scope, each func(func(*ast.Term))) (items value) {
	each(func(item *ast.Term) { items = either(items, w.term(s, item)) })
	return items
}

func (w *regoWalk) object(s *scope, o ast.Object) value {
	built, named := value{fields: map[string]value{}}, true
	o.Foreach(func(key, field *ast.Term) {
		name, isName := key.Value.(ast.String)
		named = named && isName
		read(w.term(s, key))
		built.fields[string(name)] = either(built.fields[string(name)], w.term(s, field))
	})
	if !named {
		return read(built)
	}
	return built
}

func (w *regoWalk) comprehension(s *scope, whole *ast.Term, body ast.Body, item *ast.Term) value {
	inner := s.inner()
	// OPA evaluates an indexed comprehension once for all values of its keys, so the current values rule nothing out.
	if index := w.compiler.ComprehensionIndex(whole); index != nil {
		for _, key := range index.Keys {
			read(w.term(s, key))
			inner.vars[key.Value.(ast.Var)] = computed()
		}
	}
	if !w.body(inner, body) {
		return value{}
	}
	return w.term(inner, item)
}

func (w *regoWalk) reference(s *scope, ref ast.Ref) value {
	var v value
	rest := ref[1:]
	if ref[0].Equal(ast.DefaultRootDocument) {
		v, rest = w.document(s, ref)
	} else {
		v = w.term(s, ref[0])
	}
	for _, key := range rest {
		if isPattern(key, s.isFree) {
			v = w.iterate(s, v, key)
		} else {
			v = w.member(s, v, key)
		}
		if v = w.bounded(v); v.isNothing() {
			break
		}
	}
	return v
}

// iterate binds a pattern to the keys of a collection, and returns its members.
func (w *regoWalk) iterate(s *scope, collection value, key *ast.Term) value {
	s.iterates = true
	if w.inspector != nil {
		// One expression may iterate several times, as in containers[_].ports[_].
		at := positionOf(s.expr)
		if key.Location != nil {
			at.column = key.Location.Col
		}
		w.inspector.iteration(at, collection)
	}
	if collection.set {
		w.iteratedSets = append(w.iteratedSets, *collection.items)
	}
	if !w.unify(s, key, collection.keys()) {
		return value{}.withOrigin(collection)
	}
	return collection.members()
}

// equate reports whether two terms can unify.
func (w *regoWalk) equate(s *scope, a, b *ast.Term) bool {
	if isPattern(b, s.isFree) {
		a, b = b, a
	}
	return w.unify(s, a, w.term(s, b))
}

// unify reports whether a term can match a value, and binds its free variables.
func (w *regoWalk) unify(s *scope, term *ast.Term, v value) bool {
	if v.isNothing() {
		return false
	}
	if !isPattern(term, s.isFree) {
		return w.canEqual(w.term(s, term), v)
	}
	switch t := term.Value.(type) {
	case ast.Var:
		s.vars[t] = v
	case *ast.Array:
		return !t.Until(func(item *ast.Term) bool { return !w.unify(s, item, v.members()) })
	case ast.Object:
		v.keys()
		return !t.Until(func(key, field *ast.Term) bool { return !w.unify(s, field, w.member(s, v, key)) })
	}
	return true
}
