package replication

import (
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/format"
)

// renamePackage holds the copy of a package during a rename. It is below system, which OPA leaves out of data[x].
const renamePackage = "_shardkeeper_rename"

// RenamePlan holds the temporary policies that keep decisions unchanged while a pushed policy moves to a new ID.
// They are needed because OPA takes one policy at a time, and rejects a second default for a rule.
type RenamePlan struct {
	// Copies holds the new policy's whole package, moved to renamePackage. They are loaded first, and removed last.
	Copies []*Module
	// Interim replaces the old policy. It is the new one with each default turned into a plain rule that
	// reads the Copies, so the new policy can be loaded beside it.
	Interim *Module
}

// PlanRename returns nil unless the old policy and the next have a default for the same rule.
func (s *PolicySet) PlanRename(oldID, oldText string, next *Module) *RenamePlan {
	defaults := next.defaultRules()
	shared := func(rule string) bool { return slices.Contains(defaults, rule) }
	if len(defaults) == 0 || !slices.ContainsFunc(newModule(oldID, oldText).defaultRules(), shared) {
		return nil
	}
	copied := ast.DefaultRootRef.Append(ast.StringTerm(systemPackage)).Append(ast.StringTerm(renamePackage))
	rename := &RenamePlan{Interim: next.edited(oldID, func(m *ast.Module) {
		for _, rule := range m.Rules {
			if rule.Default {
				forward(rule, copied)
			}
		}
	})}
	for _, m := range s.served() {
		if slices.Equal(m.Package, next.Package) {
			rename.Copies = append(rename.Copies, m.edited(renamePackage+"/"+m.ID, func(m *ast.Module) { m.Package.Path = copied }))
		}
	}
	if rename.Interim == nil || slices.Contains(rename.Copies, nil) {
		return nil
	}
	return rename
}

// defaultRules returns the full names of the module's default rules.
func (m *Module) defaultRules() (names []string) {
	if m.parsed == nil {
		return nil
	}
	for _, rule := range m.parsed.Rules {
		if rule.Default {
			names = append(names, m.parsed.Package.Path.Extend(rule.Head.Ref()).String())
		}
	}
	return names
}

// forward turns a default rule into a plain one, that reads the rule of the same name in another package.
func forward(rule *ast.Rule, to ast.Ref) {
	rule.Default = false
	rule.Head.Value = ast.NewTerm(to.Extend(rule.Head.Ref()))
	for i := range rule.Head.Args {
		rule.Head.Args[i] = ast.VarTerm(fmt.Sprint("shardkeeper_arg", i))
	}
	if len(rule.Head.Args) > 0 {
		rule.Head.Value = ast.CallTerm(append([]*ast.Term{rule.Head.Value}, rule.Head.Args...)...)
	}
}

// edited returns a changed copy of the module, or nil if that cannot be written as Rego.
func (m *Module) edited(id string, edit func(*ast.Module)) (result *Module) {
	defer onPanic(func(*ast.Error) { result = nil })
	parsed := m.parsed.Copy()
	parsed.Comments, parsed.Annotations = nil, nil
	edit(parsed)
	text, err := format.AstWithOpts(parsed, format.Opts{RegoVersion: m.Version})
	result = newModule(id, string(text))
	if err != nil || result.parsed == nil {
		return nil
	}
	return result
}
