package analysis

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

func inventoryRoot() ast.Ref { return ast.DefaultRootRef.Append(ast.InternedTerm("inventory")) }

// document resolves a reference into data. It returns the inventory or the rule that it starts with, and the remaining keys.
func (w *regoWalk) document(s *scope, ref ast.Ref) (value, ast.Ref) {
	if ref.HasPrefix(inventoryRoot()) {
		scans := slices.ContainsFunc(ref[:min(len(ref), objectDepth(ref))], func(key *ast.Term) bool { return isPattern(key, s.isFree) })
		w.inventoryReaders[s.expr] = w.inventoryReaders[s.expr] || scans
		return fromNode(w.inventory), ref[2:]
	}
	prefix := ref.ConstantPrefix()
	for n := 2; n <= len(prefix); n++ {
		if w.inspector != nil && buildsMap(w.compiler, ref[:n]) {
			return w.inspectMap(w.compiler.GetRules(ref[:n])), ref[n:]
		}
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
	if len(prefix) < 2 {
		w.giveUp(location(s.expr) + " computes a key of data")
	}
	return w.anyRules(rulesBelow(w.compiler, prefix)), ref[len(prefix):]
}

// rulesBelow returns every rule that contributes to the document at a path.
func rulesBelow(compiler *ast.Compiler, path ast.Ref) []*ast.Rule {
	return compiler.GetRulesDynamicWithOpts(path, ast.RulesOptions{IncludeHiddenModules: true})
}

// isPlain reports whether a path names one set, one value or one function, as opposed
// to a package or an object that rules put together.
func (w *regoWalk) isPlain(path ast.Ref) bool {
	rules := w.compiler.GetRulesExact(path)
	differs := func(rule *ast.Rule) bool { return !rule.Ref().Equal(path) || isSet([]*ast.Rule{rule}) != isSet(rules) }
	return len(rules) > 0 && len(w.compiler.GetRules(path)) == len(rules) && !slices.ContainsFunc(rules, differs)
}

func isSet(rules []*ast.Rule) bool { return rules[0].Head.RuleKind() == ast.MultiValue }

// knownParts returns the constant parts of a key that is looked up in a set.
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

// bindKnown binds the variables in a rule's head to those constants, as OPA does before it evaluates the body.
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

// rewalkIfConflicting calls walk, which reports whether all of its rules can succeed. If one cannot and an error is possible, it
// walks again exhaustively: OPA's rule index reads fields anywhere in a body, and their values decide whether the error is
// reached.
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
				allPossible = allPossible && possible
				if rule.Default {
					fallback = chain
				} else {
					result = either(result, chain)
					sources += most
				}
			}
			// Differing results are an error, so their contents matter, unless the rules are known to give none.
			if sources > 1 && !result.isSingle() {
				w.conflicts++
				if !unsatisfiable {
					read(result)
				}
			}
			return allPossible
		})
		return either(result, fallback)
	})
}

// elseChain walks a rule and its else branches. most is how many results they can give: 0, 1, or 2 for several.
func (w *regoWalk) elseChain(
	rule *ast.Rule, arguments []value, unsatisfiable, exhaustive bool,
) (result value, most int, allPossible bool) {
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
		result = either(result, w.term(s, rule.Head.Value))
		most = max(most, 1)
		if s.iterates {
			most = 2
		}
	}
	return result, most, allPossible
}

// anyRules walks a package or an object that several rules build. It marks all that they output, since they can conflict.
func (w *regoWalk) anyRules(rules []*ast.Rule) value {
	return w.withEarlyExit(true, func() value {
		w.conflicts++
		for _, rule := range rules {
			for ; rule != nil && len(rule.Head.Args) == 0; rule = rule.Else {
				s := &scope{vars: map[ast.Var]value{}, exhaustive: true}
				w.body(s, rule.Body)
				for _, term := range headOutputs(rule) {
					read(w.term(s, term))
				}
			}
		}
		return computed()
	})
}

// headOutputs returns the keys and the value in a rule's head.
func headOutputs(rule *ast.Rule) []*ast.Term {
	terms := slices.Concat(rule.Head.Ref()[1:], []*ast.Term{rule.Head.Key, rule.Head.Value})
	return slices.DeleteFunc(terms, func(term *ast.Term) bool { return term == nil })
}
