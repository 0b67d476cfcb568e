package replication

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// Policy is one key of a policy ConfigMap.
type Policy struct {
	ID string
	// Current is the key's text, however broken. It is nil for a key that is gone, and
	// stays only because others still call its functions.
	Current *Module
	// Served is Current if that may well compile beside the others, else the last good
	// version, else nil. Cautious is the same for an OPA that has no functions but ours.
	Served, SelfContained *Module
	// LoadError is what we find wrong with Current. An OPA may know better.
	LoadError *LoadError
}

// PolicySet holds policies so that each comes after those whose functions it calls.
type PolicySet struct {
	All []Policy
}

func (s *PolicySet) served() (served []*Module) {
	for _, policy := range s.All {
		if policy.Served != nil {
			served = append(served, policy.Served)
		}
	}
	return served
}

// moduleStore keeps the policies, and the last good version of each.
type moduleStore struct {
	current, lastGood modules
	set               *PolicySet
	costs             *costChecker
}

// modules is keyed by ID.
type modules map[string]*Module

func (ms modules) ids() []string { return slices.Sorted(maps.Keys(ms)) }

func newModuleStore(log *slog.Logger) *moduleStore {
	return &moduleStore{current: modules{}, lastGood: modules{}, set: &PolicySet{}, costs: &costChecker{runner: subprocess.NewRunner(regoJob()), log: log}}
}

// restoreLastGood takes last good versions from an earlier process, where this one has none.
func (s *moduleStore) restoreLastGood(ctx context.Context, saved map[string]string) {
	for name, text := range saved {
		if id, isPolicy := strings.CutPrefix(name, lastGoodName(pool.RolePolicies, "")); isPolicy && s.lastGood[id] == nil {
			if m := s.costs.parse(ctx, id, text); m.parsed != nil {
				s.lastGood[id] = m
			}
		}
	}
}

// update parses the texts that are new, and reports whether anything differs.
func (s *moduleStore) update(ctx context.Context, texts map[string]string) bool {
	current := make(modules, len(texts))
	for id, text := range texts {
		known := []*Module{s.current[id], s.lastGood[id]}
		if i := slices.IndexFunc(known, func(m *Module) bool { return m != nil && m.Text == text }); i >= 0 {
			current[id] = known[i]
		} else {
			current[id] = s.costs.parse(ctx, id, text)
		}
	}
	same := maps.Equal(current, s.current)
	s.current = current
	return !same
}

// selectVersions chooses the versions to serve. holdsData says where a rule would collide with
// our data, and isGone whether a policy that is not current is known to be deleted.
func (s *moduleStore) selectVersions(ctx context.Context, holdsData func([]string) (bool, error), isGone func(id string) bool) {
	served := s.choose(ctx, holdsData, true)
	cautious := served
	if served.hasExternalCalls {
		cautious = s.choose(ctx, holdsData, false)
	}
	maps.DeleteFunc(s.lastGood, func(id string, _ *Module) bool { return s.current[id] == nil && isGone(id) })
	maps.Copy(s.lastGood, served.chosen)
	maps.Copy(s.lastGood, cautious.chosen)

	all := maps.Clone(s.current)
	maps.Copy(all, cautious.chosen)
	maps.Copy(all, served.chosen)
	set := &PolicySet{}
	for _, id := range inCallOrder(all) {
		set.All = append(set.All, Policy{ID: id, Current: s.current[id], Served: served.chosen[id], SelfContained: cautious.chosen[id], LoadError: served.loadErrs[id]})
	}
	if !slices.EqualFunc(set.All, s.set.All, func(a, b Policy) bool {
		return a.Current == b.Current && a.Served == b.Served && a.SelfContained == b.SelfContained && (a.LoadError == nil) == (b.LoadError == nil)
	}) {
		s.set = set
	}
}

// rulePaths returns the places of the modules' rules under data, by their first step.
func (ms modules) rulePaths() map[string][][]string {
	places := map[string][][]string{}
	for _, m := range ms {
		for _, rule := range m.rulePaths {
			places[rule[0]] = append(places[rule[0]], rule)
		}
	}
	return places
}

// inCallOrder puts providers before their callers, as far as cycles allow.
func inCallOrder(all modules) (ordered []string) {
	providers := map[string][]string{}
	for _, id := range all.ids() {
		for _, function := range all[id].defines {
			providers[function.String()] = append(providers[function.String()], id)
		}
	}
	visited := map[string]bool{}
	var visit func(id string)
	visit = func(id string) {
		if visited[id] {
			return
		}
		visited[id] = true
		for _, function := range all[id].calls {
			for _, provider := range providers[function.String()] {
				visit(provider)
			}
		}
		ordered = append(ordered, id)
	}
	for _, id := range all.ids() {
		visit(id)
	}
	return ordered
}

// selection is a set of versions that is being narrowed until it compiles.
type selection struct {
	*moduleStore
	chosen   modules
	loadErrs map[string]*LoadError
	dropped  map[string]bool
	// hasExternalCalls means that some of them call functions from elsewhere, and are taken on trust.
	hasExternalCalls bool
}

// choose starts from the current versions. One that keeps the rest from compiling
// gives way to its last good version, and that to nothing.
func (s *moduleStore) choose(ctx context.Context, holdsData func([]string) (bool, error), trusting bool) selection {
	c := selection{moduleStore: s, chosen: maps.Clone(s.current), loadErrs: map[string]*LoadError{}, dropped: map[string]bool{}}
	for id, m := range s.current {
		if m.loadErr != nil {
			c.fallBack(id, m.loadErr)
		}
	}
	for {
		c.keepProviders()
		checked := maps.Clone(c.chosen)
		if trusting {
			c.hasExternalCalls = removeExternalCallers(checked)
		}
		costly := s.costs.findTooCostly(ctx, checked, func(id string) bool { return checked[id] != s.lastGood[id] })
		for id, loadErr := range costly {
			c.fallBack(id, loadErr)
		}
		if ctx.Err() != nil {
			return c
		} else if len(costly) > 0 {
			continue
		}
		errs := compile(checked, holdsData)
		if len(errs) == 0 {
			return c
		}
		c.fallBackOnErrors(checked, errs)
	}
}

func compile(checked modules, holdsData func([]string) (bool, error)) (errs ast.Errors) {
	defer onPanic(func(crash *ast.Error) { errs = ast.Errors{crash} })
	parsed := make(map[string]*ast.Module, len(checked))
	for id, m := range checked {
		parsed[id] = m.parsed
	}
	if len(parsed) == 0 {
		return nil
	}
	compiler := ast.NewCompiler().SetErrorLimit(0).WithPathConflictsCheck(holdsData)
	compiler.Compile(parsed)
	return compiler.Errors
}

func (s *selection) fallBack(id string, loadErr *LoadError) {
	if s.loadErrs[id] == nil {
		s.loadErrs[id] = loadErr
	}
	if good := s.lastGood[id]; good != nil && good != s.chosen[id] {
		s.chosen[id] = good
		return
	}
	delete(s.chosen, id)
	s.dropped[id] = true
}

// fallBackOnErrors always demotes something. An error in a policy that has not changed
// is laid on the changed ones that it depends on or shares a package with.
func (s *selection) fallBackOnErrors(checked modules, errs ast.Errors) {
	changed := func(id string) bool { return checked[id] != s.lastGood[id] }
	blamed, innocent := map[string]ast.Errors{}, map[string]ast.Errors{}
	for _, err := range errs {
		culprits := checked.ids()
		if err.Location != nil && checked[err.Location.File] != nil {
			m := checked[err.Location.File]
			innocent[m.ID] = append(innocent[m.ID], err)
			culprits = slices.DeleteFunc(culprits, func(id string) bool {
				related := checked[id].packageContains(m.parsed.Package.Path) || slices.ContainsFunc(m.calls, checked[id].packageContains)
				return id != m.ID && (changed(m.ID) || !related)
			})
		}
		for _, id := range culprits {
			if changed(id) {
				blamed[id] = append(blamed[id], err)
			}
		}
	}
	if len(blamed) == 0 {
		blamed = innocent
	}
	if len(blamed) == 0 {
		blamed[checked.ids()[0]] = errs
	}
	for id, errs := range blamed {
		s.fallBack(id, newLoadError(id, errs))
	}
}

func (ms modules) defineFunction(function ast.Ref) bool {
	for _, m := range ms {
		if m.definesFunction(function) {
			return true
		}
	}
	return false
}

// keepProviders holds on to a version while others call its functions, as OPA itself would.
func (s *selection) keepProviders() {
	for again := true; again; {
		again = false
		for _, id := range s.lastGood.ids() {
			if s.chosen[id] != s.lastGood[id] && !s.dropped[id] && s.isNeeded(s.lastGood[id]) {
				s.fallBack(id, newLoadError(id, errors.New("this version lacks a function that other policies call")))
				again = true
			}
		}
	}
}

func (s *selection) isNeeded(provider *Module) bool {
	for _, m := range s.chosen {
		if m.ID != provider.ID && slices.ContainsFunc(m.calls, func(function ast.Ref) bool {
			return provider.definesFunction(function) && !s.chosen.defineFunction(function)
		}) {
			return true
		}
	}
	return false
}

// removeExternalCallers removes the modules that cannot be compiled here, because they call
// a function outside all our packages, or one in such a module. No other bundle can
// supply a function inside our packages.
func removeExternalCallers(checked modules) (found bool) {
	all := slices.Collect(maps.Values(checked))
	absent := func(function ast.Ref) bool {
		ours := slices.ContainsFunc(all, func(m *Module) bool { return m.packageContains(function) })
		return !ours || slices.ContainsFunc(all, func(m *Module) bool { return checked[m.ID] == nil && m.definesFunction(function) })
	}
	for before := -1; before != len(checked); {
		before = len(checked)
		maps.DeleteFunc(checked, func(_ string, m *Module) bool { return slices.ContainsFunc(m.calls, absent) })
	}
	return len(checked) < len(all)
}
