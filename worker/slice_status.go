package worker

import (
	"cmp"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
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
// A slice that is not audited goes straight from listing to evaluated. A later list, or a failure to reach the API server or
// Redis, leaves the state as it is: the ledger still holds a complete answer, which is then reported as not current.
type sliceState int

const (
	// stateStarting waits for the rules and their inputs, and loads the slice's stored digests.
	stateStarting sliceState = iota
	// stateListing reads the first list.
	stateListing
	// stateEvaluating has committed a complete list: to the feed if there is one, and otherwise as findings.
	stateEvaluating
	// stateEvaluated has committed the findings of every object under the current constraints.
	stateEvaluated
)

// stage is a part of a slice's pipeline that writes to the ledger. Stages are in the order in which events pass them.
type stage int

const (
	feedStage stage = iota
	auditStage
	stageCount
)

// progress is what one stage has committed.
type progress struct {
	state   sliceState
	objects int
	// inputsHash is the pool.View.InputsHash of the rules that the audit stage uses.
	inputsHash string
	// feedCaughtUpAt is set by the feed stage. See pool.SliceReport.
	feedCaughtUpAt int64
}

// sliceStatus holds a slice's state, and makes every transition. It is safe for concurrent use.
type sliceStatus struct {
	audited bool
	changed loop.Notifier

	mu             sync.Mutex
	state          sliceState
	inputsHash     string
	feedCaughtUpAt int64
	health         kube.Health
	// restartErr is why the slice is back in stateStarting.
	restartErr error
	stages     [stageCount]stageStatus
}

// stageStatus is zero for a stage that the slice does not have.
type stageStatus struct {
	queue   *eventQueue
	objects int
	// err is the failure that the stage is retrying.
	err error
}

// start moves from starting to listing.
func (s *sliceStatus) start(queues [stageCount]*eventQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = stateListing
	s.restartErr = nil
	for stage, queue := range queues {
		s.stages[stage].queue = queue
	}
}

// restart moves from any state to starting. The slice's goroutines must have ended.
func (s *sliceStatus) restart(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = stateStarting
	s.restartErr = err
	s.health = kube.Health{}
	clear(s.stages[:])
}

// advance records a stage's progress, and clears its error.
func (s *sliceStatus) advance(stage stage, p progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stages[stage].objects = p.objects
	s.stages[stage].err = nil
	s.feedCaughtUpAt = max(s.feedCaughtUpAt, p.feedCaughtUpAt)
	state, inputsHash := max(s.state, p.state), s.inputsHash
	if stage == auditStage {
		// Only the evaluator can go back, and only to evaluating: the feed may have committed the list ahead of it.
		state = max(p.state, min(s.state, stateEvaluating))
		inputsHash = p.inputsHash
	}
	if state != s.state || inputsHash != s.inputsHash {
		s.state, s.inputsHash = state, inputsHash
		s.changed.Notify()
	}
}

func (s *sliceStatus) setError(stage stage, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stages[stage].err = err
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
	err     error
	objects int
	// backlog counts the changes that are not committed yet, and lag is the age of the oldest.
	backlog        int
	lag            time.Duration
	feedCaughtUpAt int64
}

// snapshot takes the InputsHash of the current plan. A slice that was evaluated under another has to be evaluated again.
func (s *sliceStatus) snapshot(now time.Time, inputsHash string) sliceSnapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := sliceSnapshot{state: s.state, health: s.health, feedCaughtUpAt: s.feedCaughtUpAt, err: cmp.Or(s.health.Err, s.restartErr)}
	if s.audited && s.inputsHash != inputsHash {
		snapshot.state = min(s.state, stateEvaluating)
	}
	// A change enters the next stage before it leaves the last, so reading the stages in order cannot miss it.
	for _, stage := range s.stages {
		if stage.queue == nil {
			continue
		}
		pending := stage.queue.backlog()
		snapshot.backlog += pending.objects
		if !pending.oldest.IsZero() {
			snapshot.lag = max(snapshot.lag, now.Sub(pending.oldest))
		}
		// An object counts until both its feed entry and its findings are gone.
		snapshot.objects = max(snapshot.objects, stage.objects)
		snapshot.err = cmp.Or(snapshot.err, stage.err)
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
		FeedCaughtUpAt: s.feedCaughtUpAt,
	}
	if s.err != nil {
		report.Problem = s.err.Error()
	}
	return report
}
