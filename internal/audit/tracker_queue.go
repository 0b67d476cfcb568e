package audit

import (
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// The queues of an agenda, which take turns. Failing objects have their own
// because they are few, and a change in the inventory most often clears one.
const (
	arrivals = iota
	failing
	passing
	queueCount
)

// workQueue is a Tracker's work in hand. An object is in each queue at most once,
// so one that changes all the time cannot starve the others.
type workQueue struct {
	queues  [queueCount][]workItem
	current int
	// missing holds the entries that are due, and have no body.
	missing      map[*entry]struct{}
	missingSince time.Time
}

type workItem struct {
	*entry
	since time.Time
}

// Busy reports whether Step has work to do.
func (q *workQueue) Busy() bool {
	return slices.ContainsFunc(q.queues[:], func(queue []workItem) bool { return len(queue) > 0 })
}

// Backlog is how many objects wait to be judged.
func (q *workQueue) Backlog() int {
	waiting := len(q.missing)
	for _, queue := range q.queues {
		waiting += len(queue)
	}
	return waiting
}

// HasArrivals reports whether observed objects are still to be judged. A caller that
// observes no more until they are holds one page in memory at a time.
func (q *workQueue) HasArrivals() bool { return len(q.queues[arrivals]) > 0 }

// Oldest is the time of the oldest change that has not been dealt with, or zero.
func (q *workQueue) Oldest() (oldest time.Time) {
	if len(q.missing) > 0 {
		oldest = q.missingSince
	}
	for _, queue := range q.queues {
		if len(queue) > 0 && (oldest.IsZero() || queue[0].since.Before(oldest)) {
			oldest = queue[0].since
		}
	}
	return oldest
}

func (q *workQueue) arrive(e *entry, at time.Time) {
	if delete(q.missing, e); !e.arrived {
		e.arrived = true
		q.queues[arrivals] = append(q.queues[arrivals], workItem{e, at})
	}
}

// schedule arranges for an entry to be judged again.
func (t *Tracker) schedule(e *entry, now time.Time) {
	if e.arrived {
		return
	}
	if e.body == nil && t.needsBody(e) {
		if len(t.missing) == 0 {
			t.missingSince = now
		}
		t.missing[e] = struct{}{}
		return
	}
	if delete(t.missing, e); e.queued {
		return
	}
	queue := passing
	if slices.ContainsFunc(e.verdicts, func(v verdict) bool { return v.hasResults() && slices.Contains(e.invalidated, v.constraint()) }) {
		queue = failing
	}
	e.queued = true
	t.queues[queue] = append(t.queues[queue], workItem{e, now})
}

// dependency is one thing that verdicts of one constraint have read: a Namespace,
// a place in the inventory or the clock.
type dependency struct {
	constraint string
	namespace  string
	path       policy.InventoryPath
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

func (t *Tracker) depend(e *entry, v verdict) {
	for _, d := range dependenciesOf(e, v) {
		if t.dependents[d] == nil {
			t.dependents[d] = map[*entry]struct{}{}
		}
		t.dependents[d][e] = struct{}{}
	}
}

func (t *Tracker) undepend(e *entry, v verdict) {
	for _, d := range dependenciesOf(e, v) {
		if delete(t.dependents[d], e); len(t.dependents[d]) == 0 {
			delete(t.dependents, d)
		}
	}
}

// applyInvalidation schedules the verdicts that read a changed object: those that looked at
// or above its place in the inventory, or at its keys in an index, by code that can reach its kind.
func (t *Tracker) applyInvalidation(invalidation Invalidation, now time.Time) {
	if len(t.dependents) == 0 {
		return
	}
	for _, rule := range t.evalContext.Rules {
		if invalidation.Resource.Kind == object.NamespaceKind() {
			t.invalidate(dependency{constraint: rule.Key, namespace: invalidation.Key.Name}, now)
		}
		if rule.Needs.ReadsInventoryOf(invalidation.Resource) {
			for _, path := range append(policy.AffectedPaths(invalidation.Resource.Kind, invalidation.Key), invalidation.indexPaths...) {
				t.invalidate(dependency{constraint: rule.Key, inventory: true, path: path}, now)
			}
		}
	}
}

// Expire schedules the verdicts that read the clock or the network, or timed out.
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
