package replication

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

const (
	// mainRule, in package system, is OPA's default decision.
	mainRule = "main"
	// movedPackage takes the rules of package system. It is below that, which OPA hides from data[x].
	movedPackage = "_shardkeeper"
)

// moveSystem serves data.system.main without the root system. The modules of that package
// move to one below it, and a new package system.main has a rule for each key of their main.
// The error says what to change where that would not give the same decision.
func moveSystem(system, all []*Module) (moved []*Module, err error) {
	if len(system) == 0 {
		return nil, nil
	}
	main := objectKeys{rules: map[string][]*ast.Rule{}, visited: map[string]bool{}, keys: map[string]bool{}}
	for _, m := range system {
		for _, rule := range m.parsed.Rules {
			name := rule.Head.Ref()[0].String()
			if name != mainRule && usedByOPA([]string{systemPackage, name}) {
				return nil, fmt.Errorf("move the rule %s to package system.%[1]s", name)
			}
			main.rules[name] = append(main.rules[name], rule)
		}
		at := m.parsed.Package.Path[1].Location.Offset + len(systemPackage)
		text := m.Text[:at] + "." + movedPackage + m.Text[at:]
		moved = append(moved, &Module{ID: m.ID, Text: text, Version: m.Version, Package: []string{systemPackage, movedPackage}})
	}
	if !main.addRule(mainRule) {
		return nil, errors.New("define main as an object whose keys are plain names, written out")
	}
	for _, m := range all {
		if ref := m.findMovedRuleRef(main.rules); ref != nil {
			return nil, fmt.Errorf("keep %s from reading %v", m.ID, ref)
		}
	}
	var text strings.Builder
	text.WriteString("package system.main\n\n")
	for _, key := range slices.Sorted(maps.Keys(main.keys)) {
		fmt.Fprintf(&text, "%s := data.system.%s.main.%[1]s\n", key, movedPackage)
	}
	forwarder := &Module{ID: movedPackage + "/main.rego", Text: text.String(), Version: ast.RegoV1, Package: []string{systemPackage, mainRule}}
	return append(moved, forwarder), nil
}

// findMovedRuleRef returns a reference that may name one of the rules, other than main, by its path.
func (m *Module) findMovedRuleRef(rules map[string][]*ast.Rule) (found ast.Ref) {
	system := ast.DefaultRootRef.Append(ast.StringTerm(systemPackage))
	check := func(ref ast.Ref) bool {
		if !ref.HasPrefix(system) {
			return false
		}
		if place := dataPathOf(ref); len(place) == 1 || place[1] == "" || (place[1] != mainRule && rules[place[1]] != nil) {
			found = ref
		}
		return false
	}
	for _, imported := range m.parsed.Imports {
		ast.WalkRefs(imported.Path, check)
	}
	for _, rule := range m.parsed.Rules {
		ast.WalkRefs(rule, check)
	}
	return found
}

// objectKeys collects every key that the value of a rule can have. Its methods report
// false where the source does not show them all.
type objectKeys struct {
	// rules holds those of one package, by name.
	rules         map[string][]*ast.Rule
	visited, keys map[string]bool
}

func (o objectKeys) addRule(name string) bool {
	if o.visited[name] {
		return true
	}
	o.visited[name] = true
	for _, rule := range o.rules[name] {
		if ref := rule.Head.Ref(); len(ref) > 1 {
			if !o.addKey(ref[1]) {
				return false
			}
			continue
		}
		for branch := rule; branch != nil; branch = branch.Else {
			if branch.Head.Value == nil || len(branch.Head.Args) > 0 || !o.addValue(branch.Head.Value, branch.Body) {
				return false
			}
		}
	}
	return len(o.rules[name]) > 0
}

// addValue follows a variable to the object that the body gives it, or else to the rule of that name.
func (o objectKeys) addValue(term *ast.Term, body ast.Body) bool {
	switch value := term.Value.(type) {
	case ast.Object:
		return !slices.ContainsFunc(value.Keys(), func(key *ast.Term) bool { return !o.addKey(key) })
	case ast.Var:
		for _, expr := range body {
			if !expr.Negated && (expr.IsAssignment() || expr.IsEquality()) && expr.Operand(0).Equal(term) {
				return o.addValue(expr.Operand(1), nil)
			}
		}
		return o.addRule(string(value))
	}
	return false
}

// addKey takes only a key that can be the name of a rule.
func (o objectKeys) addKey(key *ast.Term) bool {
	text, _ := key.Value.(ast.String)
	name := string(text)
	o.keys[name] = true
	return ast.IsVarCompatibleString(name) && !ast.IsKeywordInRegoVersion(name, ast.RegoV1) &&
		!slices.Contains([]string{"", "_", "data", "input"}, name)
}
