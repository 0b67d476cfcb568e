package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// assignment is a worker's part of one plan.
type assignment struct {
	plan       *pool.Plan
	slices     []pool.Slice
	inputsHash string
	// problems holds a gap for each planned constraint that this worker cannot evaluate.
	problems []finding.Problem
}

// sliceSet runs the slices of one session, and sums up their states. It is safe for concurrent use.
type sliceSet struct {
	env     sliceEnv
	metrics shardMetrics

	mu         sync.Mutex
	assignment assignment
	// runners is keyed by slice ID.
	runners map[string]runningSlice
	// polledAt is when the plan and the feeds were last known to be current.
	polledAt time.Time
	feeds    feedProgress
}

type runningSlice struct {
	*sliceRunner
	stop context.CancelFunc
}

// assign stops each slice that is gone or has a new claim, and starts the new ones in group.
func (s *sliceSet) assign(ctx context.Context, group *errgroup.Group, next assignment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	runners := make(map[string]runningSlice, len(next.slices))
	for _, slice := range next.slices {
		claim := next.plan.Claim(slice)
		r, found := s.runners[slice.ID]
		if found && r.claim == claim {
			delete(s.runners, slice.ID)
		} else {
			ctx, stop := context.WithCancel(ctx)
			r = runningSlice{newSliceRunner(s.env, slice, claim, s.metrics.forShard(slice.Shard)), stop}
			group.Go(func() error { return r.Run(ctx) })
		}
		runners[slice.ID] = r
	}
	// There is no need to wait for these, since the ledger refuses writes under their claims.
	for _, r := range s.runners {
		r.stop()
	}
	s.assignment = next
	s.runners = runners
	s.metrics.keepOnly(next.slices)
	s.env.statusChanged.Notify()
}

// updateRules takes updates by stream ID, and the feed positions that they bring the slices to.
func (s *sliceSet) updateRules(updates map[string]ruleUpdate, positions map[string]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runners {
		if update, found := updates[r.streamID]; found && r.slice.Evaluates() {
			r.rules.put(update)
		} else if found {
			r.rules.put(ruleUpdate{pollInterval: update.pollInterval})
		}
	}
	s.feeds.delivered(positions, time.Now())
}

// partitionInbox returns nil unless the worker runs the partition.
func (s *sliceSet) partitionInbox(stream string, id shard.ID) *partitionInbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, found := s.runners[pool.PartitionID(stream, id)]; found {
		return r.partition
	}
	return nil
}

func (s *sliceSet) setPolledAt(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polledAt = at
}

// report returns the state of every slice. None is current if the worker has a problem, or has not polled the ledger lately.
func (s *sliceSet) report(now time.Time, workerProblems []finding.Problem) pool.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := pool.Report{
		InputsHash: s.assignment.inputsHash,
		Problems:   slices.Concat(s.assignment.problems, workerProblems),
		Slices:     make(map[string]pool.SliceReport, len(s.runners)),
	}
	healthy := len(report.Problems) == 0 && now.Sub(s.polledAt) < pool.HeartbeatInterval+pool.MaxBacklogAge
	var oldest time.Time
	for id, r := range s.runners {
		// An invalidation enters the evaluator's backlog before it leaves the inbox, so this order cannot miss it.
		pendingSince := r.rules.oldest()
		snapshot := r.status.snapshot(now, report.InputsHash)
		pendingSince = earliest(pendingSince, snapshot.pending.oldest)
		slice := snapshot.report(r.claim, healthy && !s.feeds.evaluated.includes(pendingSince))
		// A slice that is not current is a gap of its own, and must not hold back the others.
		if slice.Current {
			oldest = earliest(oldest, pendingSince)
		}
		report.Slices[id] = slice
	}
	report.FeedPositions = s.feeds.advance(oldest)
	return report
}

// shardState sums up the slices of one shard.
type shardState struct {
	slices, failing, resyncing int
	// readers counts those of partitioned kinds.
	readers, partitions int
	objects, backlog    int
	lag                 time.Duration
}

func (s *sliceSet) shardStates(now time.Time) map[shard.ID]shardState {
	s.mu.Lock()
	defer s.mu.Unlock()
	states := map[shard.ID]shardState{}
	for _, r := range s.runners {
		slice, sum := r.status.snapshot(now, s.assignment.inputsHash), states[r.slice.Shard]
		sum.slices++
		if slice.err != nil {
			sum.failing++
		}
		if slice.resyncing() {
			sum.resyncing++
		}
		if r.slice.Partition {
			sum.partitions++
		}
		if r.slice.OnlyReads() {
			sum.readers++
		} else {
			sum.objects += slice.objects
		}
		sum.backlog += slice.pending.objects
		sum.lag = max(sum.lag, slice.lag)
		states[r.slice.Shard] = sum
	}
	return states
}
