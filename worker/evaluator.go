package worker

import (
	"context"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// refetchInterval is the least time between two attempts to get a missing object. A change may bring it meanwhile.
const refetchInterval = 200 * time.Millisecond

// firstAnswersWait is how long a slice's first audit waits for providers. That keeps totals from falling short after a rebuild,
// but it holds up every constraint. After that time, only the constraints that wait have a gap.
const firstAnswersWait = 5 * time.Second

// objectSource gives an evaluator its objects: from a reader in this process, or from a partition.
type objectSource interface {
	// load turns a batch from the evaluator's queue into objectEvents and list markers.
	// The caller must release the permit, which may be nil, once it has evaluated them.
	load(ctx context.Context, queued []*event) ([]*event, *listPermit, error)
	// refetch gets objects that the tracker misses, and calls evaluate after each page of them.
	// It returns when it must be called again, or zero.
	refetch(ctx context.Context, evaluate func(context.Context) error) (retryAt time.Time, err error)
}

// evaluator feeds a slice's events and rules to a Tracker, and commits the findings.
type evaluator struct {
	tracker   *tracker.Tracker
	source    objectSource
	events    *eventQueue
	rules     *ruleInbox
	committer committer
	counters  shardCounters

	// applied is the update that the tracker has.
	applied *ruleUpdate
	// expireAt is when the verdicts that read the clock or the network are next renewed.
	expireAt time.Time
	// state is stateListing until the first list is committed, and then stateEvaluating. The tracker knows the rest.
	state   sliceState
	omitted omissions
	// answersDue is when firstAnswersWait ends. It is zero until the first audit has attempted every object.
	answersDue time.Time
}

// Run returns when ctx has ended, or the ledger has refused a write.
func (e *evaluator) Run(ctx context.Context) error {
	e.state, e.omitted = stateListing, omissions{}
	for ctx.Err() == nil {
		var retryAt time.Time
		err := e.consume(ctx, e.events.take())
		if err == nil && e.state != stateListing && !e.tracker.Listing() {
			retryAt, err = e.source.refetch(ctx, e.evaluateArrivals)
		}
		if err == nil && len(e.omitted) > 0 {
			retryAt, err = e.retryOmitted(ctx, retryAt)
		}
		if err != nil {
			return err
		}
		if time.Now().Before(e.answersDue) {
			retryAt = earliest(retryAt, e.answersDue)
		}
		if retryAt = earliest(retryAt, e.tracker.RenewAt()); !e.tracker.Busy() {
			// The ruleInbox shares this notifier.
			e.events.ready.Wait(ctx, time.Until(earliest(e.expireAt, retryAt)))
		}
	}
	return ctx.Err()
}

// retryOmitted has the objects evaluated again whose findings would now fit. It takes and returns the time of the next round.
func (e *evaluator) retryOmitted(ctx context.Context, retryAt time.Time) (time.Time, error) {
	constraints, err := e.omitted.fitting(ctx, e.committer)
	for _, constraint := range constraints {
		retryAt = time.Now()
		for key := range e.omitted[constraint].objects {
			e.tracker.Reevaluate(key, constraint, retryAt)
		}
	}
	e.reportProgress()
	return earliest(retryAt, e.omitted.checkAt()), err
}

// consume evaluates and commits a batch of events. With no events, it does one step of the tracker's other work.
func (e *evaluator) consume(ctx context.Context, queued []*event) error {
	events, permit, err := e.source.load(ctx, queued)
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
	omitted, err := e.committer.commit(ctx, writes)
	if err != nil {
		return err
	}
	for _, omission := range omitted {
		e.tracker.MarkOmitted(omission.Key, omission.Constraint)
	}
	e.omitted.update(writes, omitted)
	e.reportProgress()
	return nil
}

func (e *evaluator) applyRules(now time.Time) {
	if update, invalidations := e.rules.take(); update != e.applied {
		e.applied = update
		e.tracker.Update(update.EvalContext, invalidations, earliest(now, e.rules.oldest()))
	}
	e.tracker.Renew(now, e.applied.pollInterval, e.events.ready)
	// The second test is for an interval that has just been shortened.
	if next := now.Add(e.applied.pollInterval); now.After(e.expireAt) || next.Before(e.expireAt) {
		e.tracker.Expire(now)
		e.expireAt = next
	}
}

// awaitFirstAnswers reports whether the first audit, which has attempted every object, should still wait for providers.
func (e *evaluator) awaitFirstAnswers(gaps map[string]finding.Problem) bool {
	now := time.Now()
	if e.answersDue.IsZero() {
		e.answersDue = now.Add(firstAnswersWait)
	}
	if !now.Before(e.answersDue) {
		return false
	}
	for _, gap := range gaps {
		if gap.Code == finding.InProgress {
			return true
		}
	}
	e.answersDue = now
	return false
}

// reportProgress reports the tracker's state as committed, so it must not be called between a step and its commit.
func (e *evaluator) reportProgress() {
	p := progress{state: e.state, objects: e.tracker.Objects(), inputsHash: e.applied.inputsHash, omitted: e.omitted.constraints()}
	p.providerGaps = e.tracker.ProviderGaps()
	if e.state == stateEvaluating && e.tracker.Evaluated() && !e.omitted.awaitRedis() && !e.awaitFirstAnswers(p.providerGaps) {
		p.state = stateEvaluated
	}
	e.events.setTaken(backlog{objects: e.tracker.Backlog(), oldest: e.tracker.Oldest()})
	e.committer.advance(p)
}
