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

// updated returns a copy that has the sizes which workers have reported. During a list, a size can only grow.
func (s sizes) updated(view pool.View) sizes {
	next := make(sizes, len(s))
	maps.Copy(next, s)
	for _, slice := range view.Slices {
		read := view.SliceReport(slice)
		if last, known := s[slice.ID]; read.Listed || (known && read.Objects > last) {
			next[slice.ID] = read.Objects
		}
	}
	return next
}

// objects counts a kind of unknown size as one object, so that such kinds spread over the workers.
func (s sizes) objects(stream *pool.Stream) int64 {
	if size, known := s[stream.ID()]; known {
		return int64(size)
	}
	return 1
}

// load is that of reading and evaluating a whole stream.
func (s sizes) load(stream *pool.Stream) int64 {
	return s.objects(stream) * int64(pool.ReadWeight+stream.Weight)
}

// shardLoads takes a partition of unknown size to have the mean, so that shards are in place before the partitions are synced.
func (s sizes) shardLoads(plan *pool.Plan) []int64 {
	loads := make([]int64, len(plan.Shards))
	for i := range plan.Streams {
		stream := &plan.Streams[i]
		reader := plan.Reader(stream)
		loads[reader.Shard] += s.objects(stream) * int64(reader.Weight())
		mean := (s.objects(stream)*int64(stream.Weight) + int64(len(loads)) - 1) / int64(len(loads))
		for id := 0; id < len(loads) && stream.Partitioned(); id++ {
			if size, known := s[pool.PartitionID(reader.ID, shard.ID(id))]; known {
				loads[id] += int64(size * stream.Weight)
			} else {
				loads[id] += mean
			}
		}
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
	b.Loads = b.State.sizes.shardLoads(b.Plan)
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
