package analysis

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

func inventoryRoot() ast.Ref { return ast.DefaultRootRef.Append(ast.InternedTerm("inventory")) }

// document returns what a reference into data starts from, and the keys that remain.
func (w *regoWalk) document(s *scope, ref ast.Ref) (value, ast.Ref) {
	if ref.HasPrefix(inventoryRoot()) {
		scans := slices.ContainsFunc(ref[:min(len(ref), objectDepth(ref))], func(key *ast.Term) bool { return isPattern(key, s.isFree) })
		w.inventoryReaders[s.expr] = w.inventoryReaders[s.expr] || scans
		return fromNode(w.inventory), ref[2:]
	}
	for n := 2; n <= len(ref.ConstantPrefix()); n++ {
		if !w.isPlain(ref[:n]) {
			continue
		}
		rules, wanted := w.compiler.GetRulesExact(ref[:n]), computed()
		if !isSet(rules) {
			return w.singleValue(rules, nil, false), ref[n:]
		}
		if n < len(ref) {
			wanted = knownParts(s, ref[n])
		}
		return w.setRules(rules, wanted, false), ref[n:]
	}
	if len(ref.ConstantPrefix()) < 2 {
		w.giveUp(location(s.expr) + " computes a key of data")
	}
	return w.anyRules(w.compiler.GetRulesDynamicWithOpts(ref.ConstantPrefix(), ast.RulesOptions{IncludeHiddenModules: true})), ref[len(ref.ConstantPrefix()):]
}

// isPlain reports whether a path names one set, one value or one function, as opposed
// to a package or an object that rules put together.
func (w *regoWalk) isPlain(path ast.Ref) bool {
	rules := w.compiler.GetRulesExact(path)
	return len(rules) > 0 && len(w.compiler.GetRules(path)) == len(rules) &&
		!slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return !rule.Ref().Equal(path) || isSet([]*ast.Rule{rule}) != isSet(rules) })
}

func isSet(rules []*ast.Rule) bool { return rules[0].Head.RuleKind() == ast.MultiValue }

// knownParts returns the constants in a key that is asked of a set.
func knownParts(s *scope, key *ast.Term) value {
	if ast.IsConstant(key.Value) {
		return constant(key.Value)
	}
	switch t := key.Value.(type) {
	case ast.Var:
		if s.vars[t].isConstant() {
			return s.vars[t]
		}
	case ast.Object:
		known := value{fields: map[string]value{}}
		t.Foreach(func(key, field *ast.Term) {
			if name, isName := key.Value.(ast.String); isName {
				known.fields[string(name)] = knownParts(s, field)
			}
		})
		return known
	}
	return computed()
}

// bindKnown binds a rule's head to the constants asked for, as OPA does before the body.
func (s *scope) bindKnown(head *ast.Term, wanted value) {
	switch t := head.Value.(type) {
	case ast.Var:
		if wanted.isConstant() && s.isFree(t) {
			s.vars[t] = wanted
		}
	case ast.Object:
		t.Foreach(func(key, field *ast.Term) {
			if name, isName := key.Value.(ast.String); isName {
				s.bindKnown(field, wanted.atConstant(name))
			}
		})
	}
}

// rewalkIfConflicting walks rules, of which walk says whether all can succeed. One that cannot
// still counts next to a possible error: OPA's index reads ahead in its body, and
// what it finds decides whether the error is reached.
func (w *regoWalk) rewalkIfConflicting(walk func(exhaustive bool) (allPossible bool)) {
	if conflicts := w.conflicts; !walk(false) && w.conflicts > conflicts {
		walk(true)
	}
}

func (w *regoWalk) setRules(rules []*ast.Rule, wanted value, unsatisfiable bool) value {
	var items value
	for _, rule := range rules {
		w.rewalkIfConflicting(func(exhaustive bool) bool {
			s := &scope{vars: map[ast.Var]value{}, unsatisfiable: unsatisfiable && !exhaustive, exhaustive: exhaustive}
			s.bindKnown(rule.Head.Key, wanted)
			possible := w.body(s, rule.Body)
			if possible {
				items = either(items, w.term(s, rule.Head.Key))
			}
			return possible
		})
	}
	return setOf(items)
}

// singleValue returns the result of a function or a complete rule.
func (w *regoWalk) singleValue(rules []*ast.Rule, arguments []value, unsatisfiable bool) value {
	return w.withEarlyExit(true, func() value {
		var result, fallback value
		w.rewalkIfConflicting(func(exhaustive bool) bool {
			allPossible, sources := true, 0
			for _, rule := range rules {
				chain, most, possible := w.elseChain(rule, arguments, unsatisfiable && !exhaustive, exhaustive)
				if allPossible = allPossible && possible; rule.Default {
					fallback = chain
				} else {
					result, sources = either(result, chain), sources+most
				}
			}
			// Results that differ are an error, unless there are none.
			if sources > 1 && !result.isSingle() {
				if w.conflicts++; !unsatisfiable {
					read(result)
				}
			}
			return allPossible
		})
		return either(result, fallback)
	})
}

// elseChain also returns how many results the rule can give, with 2 for several.
func (w *regoWalk) elseChain(rule *ast.Rule, arguments []value, unsatisfiable, exhaustive bool) (result value, most int, allPossible bool) {
	allPossible = true
	for ; rule != nil; rule = rule.Else {
		s := &scope{vars: map[ast.Var]value{}, unsatisfiable: unsatisfiable, exhaustive: exhaustive}
		matches := len(arguments) == len(rule.Head.Args)
		for i := 0; matches && i < len(arguments); i++ {
			matches = w.unify(s, rule.Head.Args[i], arguments[i])
		}
		if exhaustive {
			s.bindFree(ast.NewExpr(ast.ArrayTerm(rule.Head.Args...)))
		}
		if (!matches && !exhaustive) || !w.body(s, rule.Body) {
			allPossible = false
			continue
		}
		if result, most = either(result, w.term(s, rule.Head.Value)), max(most, 1); s.iterates {
			most = 2
		}
	}
	return result, most, allPossible
}

// anyRules returns a document that rules put together, in ways that can conflict.
func (w *regoWalk) anyRules(rules []*ast.Rule) value {
	return w.withEarlyExit(true, func() value {
		w.conflicts++
		for _, rule := range rules {
			for ; rule != nil && len(rule.Head.Args) == 0; rule = rule.Else {
				s := &scope{vars: map[ast.Var]value{}, exhaustive: true}
				w.body(s, rule.Body)
				for _, term := range slices.Concat(rule.Head.Ref()[1:], []*ast.Term{rule.Head.Key, rule.Head.Value}) {
					if term != nil {
						read(w.term(s, term))
					}
				}
			}
		}
		return computed()
	})
}
