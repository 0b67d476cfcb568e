package replication

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Policy is one key of a policy ConfigMap.
type Policy struct {
	ID string
	// Current is the key's text, even if it is broken. It is nil for a deleted key that is
	// still served because other policies call its functions.
	Current *Module
	// Served is the version to give OPAs: Current, else the last good version, else nil. If it calls a
	// function that no ConfigMap defines, it has not been compiled here, and each OPA must decide.
	Served *Module
	// SelfContained is the version for an OPA that has no functions but those in ConfigMaps. These always compile together.
	SelfContained *Module
	// LoadError is why Served is not Current. A pushed OPA may still accept Current.
	LoadError *LoadError
}

// PolicySet is immutable. Each policy comes after those whose functions it calls.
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

// moduleStore keeps the current and the last good version of each policy.
type moduleStore struct {
	current, lastGood modules
	set               *PolicySet
	costs             *costChecker
}

func newModuleStore(try TryFunc, log *slog.Logger) *moduleStore {
	return &moduleStore{current: modules{}, lastGood: modules{}, set: &PolicySet{}, costs: &costChecker{try: try, log: log}}
}

// restoreLastGood takes the last good versions that an earlier process saved, for policies that have none here.
func (s *moduleStore) restoreLastGood(ctx context.Context, saved map[string]string) {
	for name, text := range saved {
		if id, isPolicy := strings.CutPrefix(name, lastGoodName(pool.RolePolicies, "")); isPolicy && s.lastGood[id] == nil {
			if m := s.costs.parse(ctx, id, text); m.parsed != nil {
				s.lastGood[id] = m
			}
		}
	}
}

// update sets the current texts, by ID, and reports whether they have changed. It parses only new ones.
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
	changed := !maps.Equal(current, s.current)
	s.current = current
	return changed
}

// selectVersions decides which version of each policy to serve, and replaces s.set if that has changed.
// isDeleted says whether a policy that is not current has been deleted, as opposed to not read yet.
func (s *moduleStore) selectVersions(ctx context.Context, conflicts conflictCheck, isDeleted func(id string) bool) {
	served := s.choose(ctx, conflicts, true)
	selfContained := served
	if served.hasExternalCalls {
		selfContained = s.choose(ctx, conflicts, false)
	}
	maps.DeleteFunc(s.lastGood, func(id string, _ *Module) bool { return s.current[id] == nil && isDeleted(id) })
	maps.Copy(s.lastGood, served.chosen)
	maps.Copy(s.lastGood, selfContained.chosen)

	all := maps.Clone(s.current)
	maps.Copy(all, selfContained.chosen)
	maps.Copy(all, served.chosen)
	var policies []Policy
	for _, id := range all.inCallOrder() {
		policies = append(policies, Policy{
			ID: id, Current: s.current[id], LoadError: served.loadErrs[id],
			Served: served.chosen[id], SelfContained: selfContained.chosen[id],
		})
	}
	if !slices.EqualFunc(policies, s.set.All, func(a, b Policy) bool {
		return a.Current == b.Current && a.Served == b.Served && a.SelfContained == b.SelfContained &&
			(a.LoadError == nil) == (b.LoadError == nil)
	}) {
		s.set = &PolicySet{All: policies}
	}
}
