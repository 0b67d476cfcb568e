package worker

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/shard"
)

// sliceState is how far a slice has got. The states are ordered.
//
//	          stored state           first list                all objects
//	            is loaded           is committed              are evaluated
//	starting -------------> listing ------------> evaluating --------------> evaluated
//	    ^                      |                    |   ^                      |   |
//	    |                      |                    |   +-- policies or feed --+   |
//	    |                      |                    |         states change        |
//	    +----------------------+--------------------+------------------------------+
//	                              the ledger refuses a write
//
// A slice that only writes a feed or partitions goes straight from listing to evaluated. A later list, or a failure to reach the
// API server or Redis, leaves the state as it is: the ledger still holds a complete answer, which is then not current.
type sliceState int

const (
	// stateStarting waits for the rules and their inputs, and loads the slice's stored digests.
	stateStarting sliceState = iota
	// stateListing reads the first list.
	stateListing
	// stateEvaluating has committed a complete list: to the feed if the slice has one, and otherwise as findings.
	stateEvaluating
	// stateEvaluated has committed the findings of every object under the current constraints.
	stateEvaluated
)

// stage is a part of a slice's pipeline that writes to the ledger. Stages are in the order in which events pass them.
type stage int

const (
	feedStage stage = iota
	partitionStage
	auditStage
	stageCount
)

// progress is what one stage has committed.
type progress struct {
	state   sliceState
	objects int
	// inputsHash is the pool.View.InputsHash of the rules that the audit stage uses.
	inputsHash string
	// omitted holds the keys of the constraints of which the audit stage has findings that do not fit in the ledger.
	omitted []string
	// providerGaps is set by the audit stage. See pool.SliceReport.
	providerGaps map[string]finding.Problem
	// caughtUpAt is set by the feed and partition stages, and overflowed by the latter. See pool.SliceReport.
	caughtUpAt int64
	overflowed []shard.ID
}

// sliceStatus holds a slice's state, and makes every transition. It is safe for concurrent use.
type sliceStatus struct {
	evaluates bool
	changed   loop.Notifier

	mu     sync.Mutex
	health kube.Health
	// restartErr is why the slice is back in stateStarting.
	restartErr error
	stages     [stageCount]stageStatus
}

// stageStatus is zero for a stage that the slice does not have, and for all while it is starting.
type stageStatus struct {
	progress
	queue *eventQueue
	// err is the failure that the stage is retrying.
	err error
}

// state is that of the slowest stage. But a list that is in the feed counts as committed, even if the evaluator is behind.
func (s *sliceStatus) state() sliceState {
	feed, partitions, audit := s.stages[feedStage], s.stages[partitionStage], s.stages[auditStage]
	switch {
	case s.evaluates:
		return max(audit.state, min(feed.state, stateEvaluating))
	case feed.queue != nil && partitions.queue != nil:
		return min(feed.state, partitions.state)
	default:
		return max(feed.state, partitions.state)
	}
}

// start moves from starting to listing.
func (s *sliceStatus) start(queues [stageCount]*eventQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restartErr = nil
	for stage, queue := range queues {
		if queue != nil {
			s.stages[stage] = stageStatus{queue: queue, progress: progress{state: stateListing}}
		}
	}
}

// restart moves from any state to starting. The slice's goroutines must have ended.
func (s *sliceStatus) restart(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restartErr = err
	s.health = kube.Health{}
	clear(s.stages[:])
}

// advance records a stage's progress, and clears its error.
func (s *sliceStatus) advance(stage stage, p progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.stages[stage].progress
	s.stages[stage].progress, s.stages[stage].err = p, nil
	if p.state != last.state || p.inputsHash != last.inputsHash || len(p.omitted) != len(last.omitted) ||
		len(p.providerGaps) < len(last.providerGaps) {
		s.changed.Notify()
	}
}

func (s *sliceStatus) setError(stage stage, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stages[stage].err = err
	s.changed.Notify()
}

func (s *sliceStatus) setHealth(health kube.Health) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.health = health
	s.changed.Notify()
}

// markUnsynced records that the watch has stopped for a new list. An error from the last attempt stays until this one ends.
func (s *sliceStatus) markUnsynced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.health.Synced = false
}

// sliceSnapshot is a slice at one moment.
type sliceSnapshot struct {
	state  sliceState
	health kube.Health
	// err is why the slice cannot be read or written.
	err          error
	objects      int
	omitted      []string
	providerGaps map[string]finding.Problem
	// pending holds the changes that are not committed yet, and lag is the age of the oldest.
	pending backlog
	lag     time.Duration

	feedCaughtUpAt, partitionsCaughtUpAt int64
	overflowed                           []shard.ID
}

// snapshot takes the InputsHash of the current plan. A slice that was evaluated under another has to be evaluated again.
func (s *sliceStatus) snapshot(now time.Time, inputsHash string) sliceSnapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := sliceSnapshot{
		state: s.state(), health: s.health, err: cmp.Or(s.health.Err, s.restartErr), feedCaughtUpAt: s.stages[feedStage].caughtUpAt,
		partitionsCaughtUpAt: s.stages[partitionStage].caughtUpAt, overflowed: s.stages[partitionStage].overflowed,
		omitted: s.stages[auditStage].omitted, providerGaps: s.stages[auditStage].providerGaps,
	}
	if s.evaluates && s.stages[auditStage].inputsHash != inputsHash {
		snapshot.state = min(snapshot.state, stateEvaluating)
	}
	// A change enters the next stage before it leaves the last, so reading the stages in order cannot miss it.
	for _, stage := range s.stages {
		if stage.queue == nil {
			continue
		}
		pending := stage.queue.backlog()
		snapshot.pending.objects += pending.objects
		snapshot.pending.oldest = earliest(snapshot.pending.oldest, pending.oldest)
		// An object counts until both its feed entry and its findings are gone.
		snapshot.objects = max(snapshot.objects, stage.objects)
		snapshot.err = cmp.Or(snapshot.err, stage.err)
	}
	if oldest := snapshot.pending.oldest; !oldest.IsZero() {
		snapshot.lag = max(now.Sub(oldest), 0)
	}
	return snapshot
}

// resyncing reports whether the slice is making progress on a list, or on an audit under new policies.
func (s sliceSnapshot) resyncing() bool {
	return s.err == nil && (s.state != stateEvaluated || !s.health.Synced)
}

func (s sliceSnapshot) report(claim ledger.Claim, workerHealthy bool) pool.SliceReport {
	listed := s.state >= stateEvaluating
	report := pool.SliceReport{
		Claim:          pool.ClaimID(claim),
		Objects:        s.objects,
		Listed:         listed,
		Evaluated:      s.state == stateEvaluated,
		Current:        workerHealthy && listed && s.health.Synced && s.lag < pool.MaxBacklogAge,
		Refused:        s.health.Refused,
		Omitted:        s.omitted,
		ProviderGaps:   s.providerGaps,
		FeedCaughtUpAt: s.feedCaughtUpAt, PartitionsCaughtUpAt: s.partitionsCaughtUpAt, Overflowed: s.overflowed,
	}
	if s.err != nil {
		report.Problem, report.NoRoom = s.err.Error(), errors.Is(s.err, ledger.ErrNoRoom)
	}
	return report
}
