package policy

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// costCounters counts one constraint's work, across edits of it.
type costCounters struct {
	evaluations, hits, nanoseconds atomic.Int64
}

// Cost is the work done for a constraint in this process.
type Cost struct {
	// Evaluations counts the reviews for which code ran, and CacheHits those that the verdict cache answered.
	Evaluations, CacheHits int64
	// Time is summed over cores.
	Time time.Duration
}

// Cost returns the work so far.
func (c *Constraint) Cost() Cost {
	return Cost{Evaluations: c.cost.evaluations.Load(), CacheHits: c.cost.hits.Load(), Time: time.Duration(c.cost.nanoseconds.Load())}
}

// Explanation tells users what a constraint reads, and which shortcuts apply to it.
type Explanation struct {
	// Decisive holds the paths that decide whether an object passes. Reported holds those that only messages show.
	Decisive, Reported []string
	// Indexes counts the scans of the inventory that use an index.
	Indexes int
	// Obstacles says why a shortcut does not apply.
	Obstacles []string
}

// Explain covers the kinds that the constraint has been analysed for so far.
func (c *Constraint) Explain() (e Explanation) {
	if c.Err != nil {
		return e
	}
	var passing, results, inventory fieldmask.Mask
	for _, reads := range c.readsSoFar() {
		passing.Merge(reads.Passing)
		results.Merge(reads.Results)
		if len(c.Needs.Inventory) > 0 {
			inventory.Merge(reads.Inventory)
		}
		e.Indexes = max(e.Indexes, len(reads.Joins))
		e.Obstacles = append(e.Obstacles, reads.Obstacles...)
	}
	slices.Sort(e.Obstacles)
	e.Obstacles = slices.Compact(e.Obstacles)
	e.Decisive = reviewPaths(&passing)
	e.Reported = slices.DeleteFunc(reviewPaths(&results), func(path string) bool { return slices.Contains(e.Decisive, path) })
	e.Decisive = append(e.Decisive, pathsBelow("inventory", inventory.Normalize())...)
	return e
}

// readsSoFar returns the analyses for specific kinds, or else the one for any kind.
func (c *Constraint) readsSoFar() (all []*engine.Reads) {
	c.reads.mu.RLock()
	for kind, reads := range c.reads.byKind {
		if kind != (object.Kind{}) {
			all = append(all, reads)
		}
	}
	c.reads.mu.RUnlock()
	if len(all) == 0 {
		return []*engine.Reads{c.effectiveReads(object.Kind{})}
	}
	return all
}

func reviewPaths(review *fieldmask.Mask) (paths []string) {
	if review.Normalize().All {
		return []string{"everything"}
	}
	for _, field := range review.Fields {
		paths = append(paths, pathsBelow(field.Name, field.Mask)...)
	}
	return paths
}

// pathsBelow omits the test for the root's existence, which tells users nothing.
func pathsBelow(root string, mask *fieldmask.Mask) []string {
	return slices.DeleteFunc(mask.Paths(root), func(path string) bool { return path == root+"?" })
}
