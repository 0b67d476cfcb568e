package worker

import (
	"context"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// maxRefetchNamespaces is the most namespaces that are listed one by one to refetch objects. For more, the slice is listed again.
	maxRefetchNamespaces = 5
	// refetchInterval is the least time between a list and a refetch. The watch may bring the objects meanwhile.
	refetchInterval = 200 * time.Millisecond
)

// objectSource is how an evaluator gets objects that are not in its queue.
type objectSource interface {
	tracker.LiveReader
	// ListNamespace lists the slice's objects in one namespace, while the watch goes on.
	ListNamespace(ctx context.Context, namespace string, page func([]object.Raw) error) error
	// Relist asks for a new list of the whole slice, which arrives through the queue.
	Relist()
}

// refetchState is what has been tried to get the objects that the tracker misses.
type refetchState int

const (
	refetchIdle refetchState = iota
	refetchedNamespaces
	awaitingRelist
)

// evaluator feeds a slice's events and rules to a Tracker, and commits the findings.
type evaluator struct {
	tracker   *tracker.Tracker
	source    objectSource
	events    *eventQueue
	rules     *ruleInbox
	committer committer
	limiter   listLimiter
	counters  shardCounters

	// applied is the update that the tracker has.
	applied *ruleUpdate
	// expireAt is when the verdicts that read the clock or the network are next renewed.
	expireAt time.Time
	// state is stateListing until the first list is committed, and then stateEvaluating. The tracker knows the rest.
	state     sliceState
	refetch   refetchState
	refetchAt time.Time
}

// Run returns when ctx has ended, or the ledger has refused a write.
func (e *evaluator) Run(ctx context.Context) error {
	e.state = stateListing
	for ctx.Err() == nil {
		if err := e.consume(ctx, e.events.take()); err != nil {
			return err
		}
		retryAt, err := e.refetchMissing(ctx)
		if err != nil {
			return err
		}
		if !e.tracker.Busy() {
			// The ruleInbox shares this notifier.
			e.events.ready.Wait(ctx, time.Until(earliest(e.expireAt, retryAt)))
		}
	}
	return ctx.Err()
}

// consume evaluates and commits a batch of events. With no events, it does one step of the tracker's other work.
func (e *evaluator) consume(ctx context.Context, events []*event) error {
	permit, err := e.loadFromFeed(ctx, events)
	defer permit.release()
	if err != nil {
		return err
	}
	var end *event
	for _, event := range events {
		switch event.typ {
		case listBegin:
			e.tracker.BeginList()
		case listEnd:
			end = event
			e.tracker.EndList(event.at)
			e.refetch = refetchIdle
			e.refetchAt = time.Now().Add(refetchInterval)
		default:
			e.tracker.Observe(event.Raw, event.at)
		}
	}
	if err := e.evaluateArrivals(ctx); err != nil {
		return err
	}
	e.rules.done()
	if end != nil {
		end.permit.release()
		e.state = stateEvaluating
		e.reportProgress()
	}
	return nil
}

// loadFromFeed fills in the objects of keyEvents. For part of a list it takes a permit, which the caller must release
// once they are evaluated.
func (e *evaluator) loadFromFeed(ctx context.Context, events []*event) (permit *listPermit, err error) {
	var keys []object.Key
	for _, event := range events {
		if event.typ == keyEvent {
			keys = append(keys, event.Key)
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	if e.tracker.Listing() {
		if permit, err = e.limiter.acquire(ctx); err != nil {
			return nil, err
		}
		permit.cancelStallTimeout()
	}
	var objects []object.Raw
	err = e.committer.retry(ctx, func() (err error) {
		objects, err = e.committer.ledger.FeedEntries(ctx, e.committer.claim, keys)
		return err
	})
	if err != nil {
		return permit, err
	}
	for _, event := range events {
		if event.typ == keyEvent {
			event.Raw, objects = objects[0], objects[1:]
		}
	}
	return permit, nil
}

// evaluateArrivals makes at least one step, and goes on until every observed object is committed.
func (e *evaluator) evaluateArrivals(ctx context.Context) error {
	for {
		if err := e.step(ctx); err != nil || !e.tracker.HasArrivals() {
			return err
		}
	}
}

func (e *evaluator) step(ctx context.Context) error {
	e.applyRules(time.Now())
	e.reportProgress()
	var batch tracker.Batch
	err := e.committer.retry(ctx, func() (err error) {
		batch, err = e.tracker.Step(ctx)
		return err
	})
	if err != nil {
		return err
	}
	e.counters.evaluations.Add(float64(batch.Evaluations))
	e.counters.evaluationSeconds.Add(batch.Busy.Seconds())
	writes := make([]ledger.Write, len(batch.Changes))
	for i, change := range batch.Changes {
		writes[i] = ledger.Write{Key: change.Key, Records: change.Records}
	}
	if err := e.committer.commit(ctx, writes); err != nil {
		return err
	}
	e.reportProgress()
	return nil
}

func (e *evaluator) applyRules(now time.Time) {
	if update, invalidations := e.rules.take(); update != e.applied {
		e.applied = update
		e.tracker.Update(update.EvalContext, invalidations, earliest(now, e.rules.oldest()))
	}
	// The second test is for an interval that has just been shortened.
	if next := now.Add(e.applied.pollInterval); now.After(e.expireAt) || next.Before(e.expireAt) {
		e.tracker.Expire(now)
		e.expireAt = next
	}
}

// reportProgress reports the tracker's state as committed, so it must not be called between a step and its commit.
func (e *evaluator) reportProgress() {
	p := progress{state: e.state, objects: e.tracker.Objects(), inputsHash: e.applied.inputsHash}
	if e.state == stateEvaluating && e.tracker.Evaluated() {
		p.state = stateEvaluated
	}
	e.events.setTaken(backlog{objects: e.tracker.Backlog(), oldest: e.tracker.Oldest()})
	e.committer.advance(p)
}

// refetchMissing gets the objects that must be evaluated again and are not cached. If they are in few namespaces, it lists
// those. Otherwise, or if that did not bring the versions that the tracker knows, it asks for a new list of the slice.
// It returns when it must be called again, or zero.
func (e *evaluator) refetchMissing(ctx context.Context) (retryAt time.Time, err error) {
	if e.state == stateListing || e.tracker.Listing() || e.refetch == awaitingRelist {
		return time.Time{}, nil
	}
	switch namespaces := e.tracker.Missing(); {
	case len(namespaces) == 0:
		e.refetch = refetchIdle
	case time.Now().Before(e.refetchAt):
		retryAt = e.refetchAt
	case e.refetch == refetchedNamespaces || len(namespaces) > maxRefetchNamespaces:
		e.refetch = awaitingRelist
		e.source.Relist()
	default:
		err = e.refetchNamespaces(ctx, namespaces)
		e.refetch = refetchedNamespaces
		retryAt = time.Now()
		e.refetchAt = retryAt.Add(refetchInterval)
	}
	return retryAt, err
}

func (e *evaluator) refetchNamespaces(ctx context.Context, namespaces []string) (fatal error) {
	for _, namespace := range namespaces {
		// If this list fails, the objects stay missing. That leads to a new list by the reader, which reports the cause.
		_ = e.source.ListNamespace(ctx, namespace, func(page []object.Raw) error {
			for _, raw := range page {
				e.tracker.Supply(raw, time.Now())
			}
			fatal = e.evaluateArrivals(ctx)
			return fatal
		})
		if fatal != nil {
			return fatal
		}
	}
	return nil
}
