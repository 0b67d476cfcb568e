package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// ruleUpdate is what the slices of one stream are evaluated under.
type ruleUpdate struct {
	tracker.EvalContext
	// invalidations says how the reference data differs from that of the stream's previous update.
	invalidations []audit.Invalidation
	inputsHash    string
	// pollInterval is how often to look again at what gives no notice of change: unwatchable kinds, and verdicts that expire.
	pollInterval time.Duration
}

// ruleInbox passes ruleUpdates from the session to one slice, without ever blocking the session.
type ruleInbox struct {
	ready loop.Notifier

	mu     sync.Mutex
	latest *ruleUpdate
	// invalidations holds those of each update since the last take. The slices of a stream share the inner slices.
	invalidations [][]audit.Invalidation
	// queuedAt is when the oldest of those arrived, and takenAt the same for those that are taken but not yet done.
	queuedAt, takenAt time.Time
}

func (in *ruleInbox) put(update ruleUpdate) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.latest = &update
	if len(update.invalidations) > 0 {
		in.invalidations = append(in.invalidations, update.invalidations)
		in.queuedAt = earliest(in.queuedAt, time.Now())
	}
	in.ready.Notify()
}

// take returns the latest update, or nil before the first, and all invalidations since the last call.
func (in *ruleInbox) take() (*ruleUpdate, []audit.Invalidation) {
	in.mu.Lock()
	defer in.mu.Unlock()
	invalidations := slices.Concat(in.invalidations...)
	in.invalidations = nil
	in.takenAt = earliest(in.takenAt, in.queuedAt)
	in.queuedAt = time.Time{}
	return in.latest, invalidations
}

// done says that the work from the taken invalidations is committed, or is part of the evaluator's backlog.
func (in *ruleInbox) done() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.takenAt = time.Time{}
}

// oldest is when the oldest invalidation arrived that is not done, or zero.
func (in *ruleInbox) oldest() time.Time {
	in.mu.Lock()
	defer in.mu.Unlock()
	return earliest(in.takenAt, in.queuedAt)
}

// wait blocks until accept is true of the latest update. It discards invalidations, which a new Tracker has no use for.
func (in *ruleInbox) wait(ctx context.Context, accept func(*ruleUpdate) bool) (*ruleUpdate, error) {
	for {
		update, _ := in.take()
		in.done()
		if update != nil && accept(update) {
			return update, nil
		}
		if !in.ready.WaitForever(ctx) {
			return nil, ctx.Err()
		}
	}
}
