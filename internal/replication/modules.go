package replication

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// modules is keyed by policy ID.
type modules map[string]*Module

// conflictCheck reports whether there is data at the path of a rule.
type conflictCheck func(rule []string) (bool, error)

func (ms modules) ids() []string { return slices.Sorted(maps.Keys(ms)) }

func (ms modules) texts() map[string]string {
	texts := make(map[string]string, len(ms))
	for id, m := range ms {
		texts[id] = m.Text
	}
	return texts
}

// compile returns the errors of OPA's compiler. conflicts may be nil.
func (ms modules) compile(conflicts conflictCheck) (errs ast.Errors) {
	if len(ms) == 0 {
		return nil
	}
	defer onPanic(func(crash *ast.Error) { errs = ast.Errors{crash} })
	parsed := make(map[string]*ast.Module, len(ms))
	for id, m := range ms {
		parsed[id] = m.parsed
	}
	compiler := ast.NewCompiler().SetErrorLimit(0).WithPathConflictsCheck(conflicts)
	compiler.Compile(parsed)
	return compiler.Errors
}

func (ms modules) defineFunction(function ast.Ref) bool {
	for _, m := range ms {
		if m.definesFunction(function) {
			return true
		}
	}
	return false
}

// rulePaths returns the paths of all rules under data, grouped by their first step.
func (ms modules) rulePaths() map[string][][]string {
	paths := map[string][][]string{}
	for _, m := range ms {
		for _, rule := range m.rulePaths {
			paths[rule[0]] = append(paths[rule[0]], rule)
		}
	}
	return paths
}

// inCallOrder returns the IDs with each function's definition before its callers, as far as cycles allow.
func (ms modules) inCallOrder() (ordered []string) {
	providers := map[string][]string{}
	for _, id := range ms.ids() {
		for _, function := range ms[id].defines {
			providers[function.String()] = append(providers[function.String()], id)
		}
	}
	visited := map[string]bool{}
	var visit func(ids []string)
	visit = func(ids []string) {
		for _, id := range ids {
			if !visited[id] {
				visited[id] = true
				for _, function := range ms[id].calls {
					visit(providers[function.String()])
				}
				ordered = append(ordered, id)
			}
		}
	}
	visit(ms.ids())
	return ordered
}

// withDependencies returns a module, the rest of its package, and all that these may refer to, directly or not.
func (ms modules) withDependencies(id string) modules {
	needed := modules{id: ms[id]}
	for pending := []*Module{ms[id]}; len(pending) > 0; pending = pending[1:] {
		m := pending[0]
		refs := m.dataRefs()
		for _, other := range ms {
			pkg := other.parsed.Package.Path
			reaches := func(ref ast.Ref) bool { return ref.HasPrefix(pkg) || pkg.HasPrefix(ref.GroundPrefix()) }
			if needed[other.ID] == nil && (pkg.Equal(m.parsed.Package.Path) || slices.ContainsFunc(refs, reaches)) {
				needed[other.ID] = other
				pending = append(pending, other)
			}
		}
	}
	return needed
}

// removeExternalCallers removes the modules that cannot be compiled here, and reports whether there were any.
// They call a function outside all our packages, or one in a module that does. A function that is missing
// from one of our packages is a real error, since no other bundle can supply it.
func (ms modules) removeExternalCallers() bool {
	all := slices.Collect(maps.Values(ms))
	external := func(function ast.Ref) bool {
		ours := slices.ContainsFunc(all, func(m *Module) bool { return m.packageContains(function) })
		return !ours || slices.ContainsFunc(all, func(m *Module) bool { return ms[m.ID] == nil && m.definesFunction(function) })
	}
	for before := -1; before != len(ms); {
		before = len(ms)
		maps.DeleteFunc(ms, func(_ string, m *Module) bool { return slices.ContainsFunc(m.calls, external) })
	}
	return len(ms) < len(all)
}
