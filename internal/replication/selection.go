package replication

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// selection holds one version of each policy, while a combination that compiles is being searched for.
type selection struct {
	lastGood, chosen modules
	// loadErrs holds the first error of each policy that has had to fall back.
	loadErrs map[string]*LoadError
	// dropped holds the policies that have no version left to try.
	dropped map[string]bool
	// hasExternalCalls means that some chosen modules call functions from elsewhere, and so were not compiled.
	hasExternalCalls bool
}

// choose starts from the current versions. A policy that keeps the others from compiling falls back to its
// last good version, and is dropped if that fails too. The result means nothing once ctx has ended.
func (s *moduleStore) choose(ctx context.Context, conflicts conflictCheck, allowExternalCalls bool) *selection {
	sel := &selection{lastGood: s.lastGood, chosen: maps.Clone(s.current), loadErrs: map[string]*LoadError{}, dropped: map[string]bool{}}
	for id, m := range s.current {
		if m.loadErr != nil {
			sel.fallBack(id, m.loadErr)
		}
	}
	for {
		sel.keepProviders()
		checked := maps.Clone(sel.chosen)
		if allowExternalCalls {
			sel.hasExternalCalls = checked.removeExternalCallers()
		}
		changed := func(id string) bool { return checked[id] != s.lastGood[id] }
		loadErrs := s.costs.findTooCostly(ctx, checked, changed)
		if ctx.Err() != nil {
			return sel
		}
		if len(loadErrs) == 0 {
			loadErrs = blame(checked, checked.compile(conflicts), changed)
		}
		if len(loadErrs) == 0 {
			return sel
		}
		for id, loadErr := range loadErrs {
			sel.fallBack(id, loadErr)
		}
	}
}

func (s *selection) fallBack(id string, loadErr *LoadError) {
	s.loadErrs[id] = cmp.Or(s.loadErrs[id], loadErr)
	if good := s.lastGood[id]; good != nil && good != s.chosen[id] {
		s.chosen[id] = good
		return
	}
	delete(s.chosen, id)
	s.dropped[id] = true
}

// blame assigns the compiler's errors to policies, and to at least one if there is any error. An error in an
// unchanged policy goes to the changed ones that it calls or shares a package with, if there are any.
func blame(checked modules, errs ast.Errors, changed func(id string) bool) map[string]*LoadError {
	blamed, located := map[string]ast.Errors{}, map[string]ast.Errors{}
	for _, err := range errs {
		suspects := checked.ids()
		if err.Location != nil && checked[err.Location.File] != nil {
			m := checked[err.Location.File]
			located[m.ID] = append(located[m.ID], err)
			suspects = slices.DeleteFunc(suspects, func(id string) bool {
				related := checked[id].packageContains(m.parsed.Package.Path) || slices.ContainsFunc(m.calls, checked[id].packageContains)
				return id != m.ID && (changed(m.ID) || !related)
			})
		}
		for _, id := range suspects {
			if changed(id) {
				blamed[id] = append(blamed[id], err)
			}
		}
	}
	if len(blamed) == 0 {
		blamed = located
	}
	if len(blamed) == 0 && len(errs) > 0 {
		blamed[checked.ids()[0]] = errs
	}
	loadErrs := map[string]*LoadError{}
	for id, errs := range blamed {
		loadErrs[id] = newLoadError(id, errs)
	}
	return loadErrs
}

// keepProviders goes back to a policy's last good version while others call a function that only that
// version defines. OPA would reject the edit or the deletion for the same reason.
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
	onlyThere := func(function ast.Ref) bool {
		return provider.definesFunction(function) && !s.chosen.defineFunction(function)
	}
	for _, m := range s.chosen {
		if m.ID != provider.ID && slices.ContainsFunc(m.calls, onlyThere) {
			return true
		}
	}
	return false
}
