package worker

import (
	"context"
	"errors"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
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
	// readError outlives attempts, so that a lasting failure is not logged by each.
	readError loop.ErrorTracker
}

func newSliceRunner(env sliceEnv, slice pool.Slice, claim ledger.Claim, counters shardCounters) *sliceRunner {
	return &sliceRunner{
		env: env, slice: slice, streamID: slice.Stream.ID(), claim: claim, counters: counters,
		rules:  &ruleInbox{ready: loop.NewNotifier()},
		status: &sliceStatus{audited: slice.Stream.Audited || slice.Stream.Feed == "", changed: env.statusChanged},
	}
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
	stream := r.slice.Stream
	// Listing before the constraints' inputs are loaded could cost a second list. A slice with a feed cannot wait,
	// because it may be one of those inputs.
	rules, err := r.rules.wait(ctx, func(u *ruleUpdate) bool { return stream.Feed != "" || !u.Waiting() })
	if err != nil {
		return err
	}
	// An empty commit checks the claim, and keeps a delayed commit of an earlier attempt from landing after the reads below.
	if err := r.env.ledger.Commit(ctx, r.claim, nil); err != nil {
		return err
	}
	// The pipeline is built from its end: input is the queue of the earliest stage so far.
	var input *eventQueue
	var stages []func(context.Context) error
	var queues [stageCount]*eventQueue
	relist, limiter := loop.NewNotifier(), r.env.limiters.audit
	if r.status.audited {
		e := r.newEvaluator(relist)
		defer e.tracker.Close()
		if err := r.env.ledger.StoredRecords(ctx, r.claim, e.tracker.Restore); err != nil {
			return err
		}
		stages = append(stages, e.Run)
		queues[auditStage], input = e.events, e.events
	}
	if stream.Feed != "" {
		stored, err := r.env.ledger.StoredFeed(ctx, r.claim)
		if err != nil {
			return err
		}
		w := newFeedWriter(r.committer(feedStage), stored, input)
		stages = append(stages, w.Run)
		queues[feedStage], input = w.events, w.events
		limiter = r.env.limiters.feed
	}
	reader := &reader{
		cluster: r.env.cluster, slice: r.slice, pollInterval: rules.pollInterval, relist: relist,
		limiter: limiter, lists: r.counters.lists, duplicates: newDuplicateDetector(stream.Resource), out: input,
		status: r.status, log: r.env.log.With("slice", r.slice.ID), lastError: &r.readError,
	}

	r.status.start(queues)
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range stages {
		group.Go(func() error { return run(ctx) })
	}
	reader.Run(ctx)
	return group.Wait()
}

func (r *sliceRunner) newEvaluator(relist loop.Notifier) *evaluator {
	source := liveReader{
		cluster: r.env.cluster, stream: r.slice.Stream, limiter: r.env.limiters.refetch, lists: r.counters.lists, relist: relist,
	}
	return &evaluator{
		tracker: tracker.New(r.claim.Kind, r.env.executor, source), source: source,
		events: newEventQueue(r.rules.ready), rules: r.rules,
		committer: r.committer(auditStage), limiter: r.env.limiters.audit, counters: r.counters,
	}
}

func (r *sliceRunner) committer(stage stage) committer {
	return committer{ledger: r.env.ledger, claim: r.claim, stage: stage, status: r.status, writes: r.counters.writes}
}
