package policy

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// costCounters counts one constraint's work, through its edits.
type costCounters struct {
	evaluations, hits, nanoseconds atomic.Int64
}

// Cost is the work done for a constraint in this process.
type Cost struct {
	// Evaluations counts the reviews for which code ran, and Hits those that it was spared.
	Evaluations, CacheHits int64
	// Time is summed over cores.
	Time time.Duration
}

// Cost returns the work so far.
func (c *Constraint) Cost() Cost {
	return Cost{Evaluations: c.cost.evaluations.Load(), CacheHits: c.cost.hits.Load(), Time: time.Duration(c.cost.nanoseconds.Load())}
}

// Explanation says how the shortcuts treat a constraint.
type Explanation struct {
	// Decisive holds the paths that decide whether an object passes, and Reported those
	// that matter only when it does not.
	Decisive, Reported []string
	// Indexes counts the scans of the inventory that use one.
	Indexes int
	// Obstacles says why a shortcut does not apply.
	Obstacles []string
}

// Explain covers the kinds that the constraint has met.
func (c *Constraint) Explain() (e Explanation) {
	if c.Err != nil {
		return e
	}
	met := c.metShortcuts()
	passing, results, inventory := &fieldmask.Mask{}, &fieldmask.Mask{}, &fieldmask.Mask{}
	for _, s := range met {
		passing.Merge(s.Passing)
		results.Merge(s.Results)
		if len(c.Needs.Inventory) > 0 {
			inventory.Merge(s.Inventory)
		}
		e.Indexes, e.Obstacles = max(e.Indexes, len(s.joins)), append(e.Obstacles, s.Obstacles...)
	}
	slices.Sort(e.Obstacles)
	e.Obstacles, e.Decisive = slices.Compact(e.Obstacles), reviewPaths(passing)
	e.Reported = slices.DeleteFunc(reviewPaths(results), func(path string) bool { return slices.Contains(e.Decisive, path) })
	e.Decisive = append(e.Decisive, slices.DeleteFunc(inventory.Normalize().Paths("inventory"), func(path string) bool { return path == "inventory?" })...)
	return e
}

// metShortcuts falls back on the one for any kind.
func (c *Constraint) metShortcuts() (met []*shortcut) {
	c.shortcuts.mu.RLock()
	for kind, s := range c.shortcuts.byKind {
		if kind != (object.Kind{}) {
			met = append(met, s)
		}
	}
	c.shortcuts.mu.RUnlock()
	if len(met) == 0 {
		return []*shortcut{c.shortcut(object.Kind{})}
	}
	return met
}

// reviewPaths leaves out the fields that every review has.
func reviewPaths(review *fieldmask.Mask) (paths []string) {
	if review.Normalize().All {
		return []string{"everything"}
	}
	for _, field := range review.Fields {
		paths = append(paths, slices.DeleteFunc(field.Paths(field.Name), func(path string) bool { return path == field.Name+"?" })...)
	}
	return paths
}
