package coordinator

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// maxMoving is how many shards may be changing hands before no more move for balance.
const maxMoving = 32

// shardsPerWorker is the least with which load can be balanced.
const shardsPerWorker = 4

// sizes holds the number of objects in each slice, by ID. It outlasts a handover,
// so that a resync does not look like a change of load.
type sizes map[string]int

func (s sizes) learn(view pool.View) {
	for _, slice := range view.Slices {
		if progress := view.SliceReport(slice); progress.Listed {
			s[slice.ID] = progress.Objects
		}
	}
}

// load takes a whole kind of unknown size to have one object, so that such kinds spread out.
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

// assigner gives shards to workers.
type assigner struct {
	sizes     sizes
	gathering time.Duration
	metrics   metrics

	workers   []string
	changedAt time.Time
	// moving holds the shards that have changed hands, until they are sealed again.
	moving map[shard.ID]bool
}

func newAssigner(gathering time.Duration, metrics metrics) *assigner {
	return &assigner{sizes: sizes{}, gathering: gathering, metrics: metrics, moving: map[shard.ID]bool{}}
}

func (a *assigner) assign(view pool.View, plan *pool.Plan, workers []string) {
	if !slices.Equal(workers, a.workers) {
		a.workers, a.changedAt = workers, time.Now()
	}
	if needed := shardsPerWorker * len(workers); len(workers) > 1 && len(plan.Shards) < needed {
		plan.Problems = append(plan.Problems,
			finding.Note(finding.Misconfigured, finding.Component("workers"), "%d cannot share %d shards evenly; raise --shards to at least %d", len(workers), len(plan.Shards), needed))
	}
	all := plan.Slices()
	planned := make(map[string]bool, len(all))
	for _, slice := range all {
		planned[slice.ID] = true
	}
	maps.DeleteFunc(a.sizes, func(id string, _ int) bool { return !planned[id] })

	unowned := !slices.ContainsFunc(plan.Shards, func(s pool.Shard) bool { return s.Owner != "" })
	if unowned && time.Since(a.changedAt) < a.gathering {
		return
	}
	// A shard in which nothing is under way can change hands for free.
	previous, unsealed := make(shard.Assignment, len(plan.Shards)), map[shard.ID]bool{}
	for _, slice := range view.Slices {
		if planned[slice.ID] && len(view.Plan.Shards) == len(plan.Shards) {
			previous[slice.Shard] = plan.Shards[slice.Shard].Owner
			if a.moving[slice.Shard] && !view.SliceReport(slice).Sealed() {
				unsealed[slice.Shard] = true
			}
		}
	}
	maps.DeleteFunc(a.moving, func(id shard.ID, _ bool) bool { return !unsealed[id] })

	loads := a.sizes.shardLoads(all, len(plan.Shards))
	for id, owner := range shard.Assign(previous, loads, workers, maxMoving-len(a.moving)) {
		if owner == plan.Shards[id].Owner {
			continue
		}
		if plan.Shards[id] = (pool.Shard{}); owner != "" {
			plan.Shards[id] = pool.Shard{Owner: owner, Epoch: ledger.NewToken()}
		}
		if previous[id] != "" {
			a.metrics.moves.Inc()
			a.moving[shard.ID(id)] = true
		}
	}
	a.metrics.setLoads(loads)
}
