package planner

import (
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	// maxMoving is how many shards may be changing owner before no more are moved for balance.
	maxMoving = 32
	// minShardsPerWorker is the fewest with which load can be balanced.
	minShardsPerWorker = 4
)

// sizes holds the number of objects in each slice, by ID. It outlasts a handover, so that a relist does not look like a change of load.
type sizes map[string]int

// updated returns a copy that has the sizes of the slices which workers have listed.
func (s sizes) updated(view pool.View) sizes {
	next := make(sizes, len(s))
	maps.Copy(next, s)
	for _, slice := range view.Slices {
		if sliceReport := view.SliceReport(slice); sliceReport.Listed {
			next[slice.ID] = sliceReport.Objects
		}
	}
	return next
}

// load counts an unsplit kind of unknown size as one object, so that such kinds spread over the workers.
func (s sizes) load(slice pool.Slice) int64 {
	size, known := s[slice.ID]
	if !known && !slice.Stream.Split {
		size = 1
	}
	return int64(size) * int64(slice.Stream.Weight)
}

func (s sizes) shardLoads(all []pool.Slice, shards int) []int64 {
	loads := make([]int64, shards)
	for _, slice := range all {
		loads[slice.Shard] += s.load(slice)
	}
	return loads
}

// expireWorkers divides the members into Output.Expired and State.workers.
func (b *builder) expireWorkers() {
	var workers []string
	for _, id := range slices.Sorted(maps.Keys(b.View.Members)) {
		if b.View.Members[id].Age < b.WorkerTimeout || b.Now.Before(b.GraceUntil) {
			workers = append(workers, id)
		} else {
			b.Expired = append(b.Expired, id)
		}
	}
	if !slices.Equal(workers, b.State.workers) {
		b.State.workers, b.State.workersChangedAt = workers, b.Now
	}
}

// assign gives each shard an owner, and a new epoch whenever the owner changes.
func (b *builder) assign() {
	shards, workers := b.Plan.Shards, b.State.workers
	if needed := minShardsPerWorker * len(workers); len(workers) > 1 && len(shards) < needed {
		b.addProblems(finding.Note(finding.Misconfigured, finding.Component("workers"),
			"%d cannot share %d shards evenly; raise --shards to at least %d", len(workers), len(shards), needed))
	}
	all := b.Plan.Slices()
	planned := make(map[string]bool, len(all))
	for _, slice := range all {
		planned[slice.ID] = true
	}
	maps.DeleteFunc(b.State.sizes, func(id string, _ int) bool { return !planned[id] })

	unowned := !slices.ContainsFunc(shards, func(s pool.Shard) bool { return s.Owner != "" })
	if unowned && b.Now.Sub(b.State.workersChangedAt) < b.StartupDelay {
		return
	}
	// A shard without a published slice costs nothing to move, so it counts as unowned.
	previous, moving := make(shard.Assignment, len(shards)), map[shard.ID]bool{}
	for _, slice := range b.View.Slices {
		if planned[slice.ID] && len(b.View.Plan.Shards) == len(shards) {
			previous[slice.Shard] = shards[slice.Shard].Owner
			if b.State.moving[slice.Shard] && !b.View.SliceReport(slice).Sealed() {
				moving[slice.Shard] = true
			}
		}
	}
	b.Loads = b.State.sizes.shardLoads(all, len(shards))
	for id, owner := range shard.Assign(previous, b.Loads, workers, maxMoving-len(moving)) {
		if owner == shards[id].Owner {
			continue
		}
		shards[id] = pool.Shard{Owner: owner}
		if owner != "" {
			shards[id].Epoch = b.NewToken()
		}
		if previous[id] != "" {
			b.Moves++
			moving[shard.ID(id)] = true
		}
	}
	b.State.moving = moving
}
