package tracker

import (
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// dependency is one thing that a constraint read while it evaluated an object: a Namespace, a path in the inventory or the clock.
type dependency struct {
	constraint string
	namespace  string
	path       inventory.Path
	inventory  bool
	clock      bool
}

func dependenciesOf(e *entry, v verdict) []dependency {
	if v.reads == nil {
		return nil
	}
	var found []dependency
	if v.reads.Namespace {
		found = append(found, dependency{constraint: v.constraint(), namespace: e.key.Namespace})
	}
	if v.reads.Expires {
		found = append(found, dependency{constraint: v.constraint(), clock: true})
	}
	for _, path := range v.reads.Inventory {
		found = append(found, dependency{constraint: v.constraint(), inventory: true, path: path})
	}
	return found
}

func (t *Tracker) addDependencies(e *entry, v verdict) {
	for _, d := range dependenciesOf(e, v) {
		if t.dependents[d] == nil {
			t.dependents[d] = map[*entry]struct{}{}
		}
		t.dependents[d][e] = struct{}{}
	}
}

func (t *Tracker) removeDependencies(e *entry, v verdict) {
	for _, d := range dependenciesOf(e, v) {
		delete(t.dependents[d], e)
		if len(t.dependents[d]) == 0 {
			delete(t.dependents, d)
		}
	}
}

// applyInvalidation schedules the objects whose verdicts may have read a changed object: as their Namespace,
// at or above its path in the inventory, or through an index entry that holds it.
func (t *Tracker) applyInvalidation(changed audit.Invalidation, now time.Time) {
	if len(t.dependents) == 0 {
		return
	}
	for _, rule := range t.evalContext.Rules {
		if changed.Resource.Kind == object.NamespaceKind() {
			t.invalidate(dependency{constraint: rule.Key, namespace: changed.Key.Name}, now)
		}
		if rule.Needs.ReadsInventoryOf(changed.Resource) {
			for _, path := range append(inventory.AffectedPaths(changed.Resource.Kind, changed.Key), changed.IndexPaths...) {
				t.invalidate(dependency{constraint: rule.Key, inventory: true, path: path}, now)
			}
		}
	}
}

// Expire schedules the objects whose verdicts can change without notice: those that read the clock or the network, or timed out.
func (t *Tracker) Expire(now time.Time) {
	for _, rule := range t.evalContext.Rules {
		t.invalidate(dependency{constraint: rule.Key, clock: true}, now)
	}
}

func (t *Tracker) invalidate(d dependency, now time.Time) {
	for e := range t.dependents[d] {
		if !slices.Contains(e.invalidated, d.constraint) {
			e.invalidated = append(e.invalidated, d.constraint)
		}
		t.schedule(e, now)
	}
	delete(t.dependents, d)
}
