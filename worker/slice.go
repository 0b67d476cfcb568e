package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// sliceEnv is what the slices of one session share.
type sliceEnv struct {
	cluster  cluster
	ledger   sliceLedger
	executor *tracker.Executor
	limiters listLimiters
	log      *slog.Logger
	// statusChanged triggers an early heartbeat.
	statusChanged loop.Notifier
}

// sliceRunner runs one slice under one claim.
type sliceRunner struct {
	env      sliceEnv
	slice    pool.Slice
	streamID string
	claim    ledger.Claim
	counters shardCounters

	rules  *ruleInbox
	status *sliceStatus
	// partition is nil unless the slice is one.
	partition *partitionInbox
	// readError outlives attempts, so that a lasting failure is not logged by each.
	readError loop.ErrorTracker
}

func newSliceRunner(env sliceEnv, slice pool.Slice, claim ledger.Claim, counters shardCounters) *sliceRunner {
	r := &sliceRunner{
		env: env, slice: slice, streamID: slice.Stream.ID(), claim: claim, counters: counters,
		rules:  &ruleInbox{ready: loop.NewNotifier()},
		status: &sliceStatus{evaluates: slice.Evaluates(), changed: env.statusChanged},
	}
	if slice.Partition {
		r.partition = &partitionInbox{events: newEventQueue(r.rules.ready)}
	}
	return r
}

// Run starts over after each failure. It returns nil when ctx has ended, or an error that ends the session.
func (r *sliceRunner) Run(ctx context.Context) error {
	for failures := 1; ; failures++ {
		switch err := r.attempt(ctx); {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Stopping one slice must not end the session.
		case endsSession(err):
			return err
		case errors.Is(err, ledger.ErrFenced):
			// Every handover begins like this, so it is no failure. The next plan will stop this runner.
			r.status.restart(nil)
		default:
			r.status.restart(err)
		}
		backOff(ctx, failures)
	}
}

// attempt loads what the ledger holds for the slice, and runs the slice's stages until one of them cannot write.
func (r *sliceRunner) attempt(ctx context.Context) error {
	// Listing before the constraints' inputs are loaded could cost a second list. A reader with a feed cannot wait,
	// because it may be one of those inputs.
	mayWait := r.slice.Partition || (r.slice.Evaluates() && r.slice.Stream.Feed == "")
	rules, err := r.rules.wait(ctx, func(u *ruleUpdate) bool { return !mayWait || !u.Waiting() })
	if err != nil {
		return err
	}
	live := liveReader{cluster: r.env.cluster, stream: r.slice.Stream, lists: r.counters.lists}
	t := tracker.New(r.claim.Kind, r.env.executor, live)
	defer t.Close()
	if r.slice.Partition {
		return r.evaluatePartition(ctx, t)
	}
	return r.read(ctx, t, live, rules.pollInterval)
}

func (r *sliceRunner) evaluatePartition(ctx context.Context, t *tracker.Tracker) error {
	source := &partitionSource{
		tracker: t, committer: r.committer(auditStage), partition: r.env.ledger.Partition(r.claim),
		inbox: r.partition, limiters: r.env.limiters,
	}
	r.partition.wake(time.Now())
	r.status.start([stageCount]*eventQueue{auditStage: r.partition.events})
	// Whether the objects are current is for their reader to say.
	r.status.setHealth(kube.Health{Synced: true})
	return r.newEvaluator(t, source, r.partition.events).Run(ctx)
}

func (r *sliceRunner) read(ctx context.Context, t *tracker.Tracker, live liveReader, pollInterval time.Duration) error {
	// An empty commit checks the claim, and keeps a delayed commit of an earlier attempt from landing after the reads below.
	if err := r.env.ledger.Commit(ctx, r.claim, nil); err != nil {
		return err
	}
	stream := r.slice.Stream
	reader := &reader{
		cluster: r.env.cluster, stream: stream, pollInterval: pollInterval, relist: loop.NewNotifier(),
		limiter: r.env.limiters.audit, lists: r.counters.lists, duplicates: newDuplicateDetector(stream.Resource),
		status: r.status, log: r.env.log.With("slice", r.slice.ID), lastError: &r.readError,
	}
	var stages []func(context.Context) error
	var queues [stageCount]*eventQueue
	if r.slice.Evaluates() {
		if err := r.env.ledger.StoredRecords(ctx, r.claim, t.Restore); err != nil {
			return err
		}
		queues[auditStage] = newEventQueue(r.rules.ready)
		source := &readerSource{tracker: t, committer: r.committer(auditStage), live: live, limiters: r.env.limiters, relist: reader.relist}
		stages = append(stages, r.newEvaluator(t, source, queues[auditStage]).Run)
	}
	for stage, store := range r.stores() {
		w, err := newObjectWriter(ctx, r.committer(stage), store, queues[auditStage])
		if err != nil {
			return err
		}
		stages, queues[stage] = append(stages, w.Run), w.events
		reader.out, reader.limiter = append(reader.out, w.events), r.env.limiters.store
	}
	if reader.out == nil {
		reader.out = []*eventQueue{queues[auditStage]}
	}

	r.status.start(queues)
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range stages {
		group.Go(func() error { return run(ctx) })
	}
	reader.Run(ctx)
	return group.Wait()
}

func (r *sliceRunner) stores() map[stage]objectStore {
	stream, stores := r.slice.Stream, map[stage]objectStore{}
	if stream.Feed != "" {
		stores[feedStage] = feedStore{ledger: r.env.ledger, claim: r.claim}
	}
	if stream.Partitioned() {
		stores[partitionStage] = partitionStore{ledger: r.env.ledger, claim: r.claim, synced: stream.Partitions == pool.FeedSynced}
	}
	return stores
}

func (r *sliceRunner) newEvaluator(t *tracker.Tracker, source objectSource, events *eventQueue) *evaluator {
	return &evaluator{tracker: t, source: source, events: events, rules: r.rules, committer: r.committer(auditStage), counters: r.counters}
}

func (r *sliceRunner) committer(stage stage) committer {
	return committer{ledger: r.env.ledger, claim: r.claim, stage: stage, status: r.status, writes: r.counters.writes}
}
