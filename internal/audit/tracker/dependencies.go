package tracker

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// dependency is one thing that a constraint read while it evaluated an object: a Namespace, a path in the inventory or the lookups,
// or the clock.
type dependency struct {
	constraint string
	source     source
	// name is that of the Namespace, or the inventory.Path.
	name string
}

type source uint8

const (
	namespaceSource source = iota
	inventorySource
	clockSource
)

// entrySet holds the entries that share a dependency. Most dependencies have one, so the first needs no map.
type entrySet struct {
	first  *entry
	others map[*entry]struct{}
}

func (s entrySet) with(e *entry) entrySet {
	_, isOther := s.others[e]
	switch {
	case isOther:
	case s.first == nil || s.first == e:
		s.first = e
	case s.others == nil:
		s.others = map[*entry]struct{}{e: {}}
	default:
		s.others[e] = struct{}{}
	}
	return s
}

func (s entrySet) without(e *entry) entrySet {
	delete(s.others, e)
	if s.first == e {
		s.first = nil
	}
	return s
}

func (s entrySet) isEmpty() bool { return s.first == nil && len(s.others) == 0 }

func (s entrySet) all(yield func(*entry) bool) {
	if s.first == nil || yield(s.first) {
		maps.Keys(s.others)(yield)
	}
}

func dependenciesOf(e *entry, v verdict) []dependency {
	if v.reads == nil {
		return nil
	}
	var found []dependency
	if v.reads.Namespace {
		found = append(found, dependency{v.constraint(), namespaceSource, e.key.Namespace})
	}
	if v.reads.Expires {
		found = append(found, dependency{v.constraint(), clockSource, ""})
	}
	for _, path := range v.reads.Inventory {
		found = append(found, dependency{v.constraint(), inventorySource, string(path)})
	}
	return found
}

func (t *Tracker) addDependencies(e *entry, v verdict) {
	for _, d := range dependenciesOf(e, v) {
		t.dependents[d] = t.dependents[d].with(e)
	}
}

func (t *Tracker) removeDependencies(e *entry, v verdict) {
	for _, d := range dependenciesOf(e, v) {
		if rest := t.dependents[d].without(e); rest.isEmpty() {
			delete(t.dependents, d)
		} else {
			t.dependents[d] = rest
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
			t.invalidate(dependency{rule.Key, namespaceSource, changed.Key.Name}, now)
		}
		if rule.Needs.ReadsObjectsOf(changed.Resource) {
			for _, path := range append(inventory.AffectedPaths(changed.Resource.Kind, changed.Key), changed.IndexPaths...) {
				t.invalidate(dependency{rule.Key, inventorySource, string(path)}, now)
			}
		}
	}
}

// Expire schedules the objects whose verdicts can change without notice: those that read the clock or the network, or timed out.
func (t *Tracker) Expire(now time.Time) {
	for _, rule := range t.evalContext.Rules {
		t.invalidate(dependency{rule.Key, clockSource, ""}, now)
	}
}

func (t *Tracker) invalidate(d dependency, now time.Time) {
	for e := range t.dependents[d].all {
		if !slices.Contains(e.invalidated, d.constraint) {
			e.invalidated = append(e.invalidated, d.constraint)
		}
		t.schedule(e, now)
	}
	delete(t.dependents, d)
}
