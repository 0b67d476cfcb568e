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
	// movedPackage takes the rules of package system. It is below system, which OPA leaves out of data[x].
	movedPackage = "_shardkeeper"
)

// moveSystem lets a bundle serve data.system.main without claiming the root "system". It moves the modules of
// that package to movedPackage, and adds a package system.main that forwards each key of their rule main.
// If the decision would not be the same, the error tells the user what to change.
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
	return append(moved, &Module{
		ID: movedPackage + "/main.rego", Text: text.String(), Version: ast.RegoV1, Package: []string{systemPackage, mainRule},
	}), nil
}

// findMovedRuleRef returns a reference that the move may break: one to data.system that can reach a rule other than main.
func (m *Module) findMovedRuleRef(rules map[string][]*ast.Rule) ast.Ref {
	for _, ref := range slices.Backward(m.dataRefs()) {
		path := dataPathOf(ref)
		inSystem := len(path) > 0 && path[0] == systemPackage
		if inSystem && (len(path) == 1 || path[1] == "" || (path[1] != mainRule && rules[path[1]] != nil)) {
			return ref
		}
	}
	return nil
}

// objectKeys collects every key that a rule's value can have. Its methods return false if the
// keys cannot all be read from the source.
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

// addValue takes an object, or a variable that the body assigns, or the name of another rule.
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

// addKey returns false for a key that cannot be the name of a rule.
func (o objectKeys) addKey(key *ast.Term) bool {
	text, _ := key.Value.(ast.String)
	name := string(text)
	o.keys[name] = true
	return ast.IsVarCompatibleString(name) && !ast.IsKeywordInRegoVersion(name, ast.RegoV1) &&
		!slices.Contains([]string{"", "_", "data", "input"}, name)
}
