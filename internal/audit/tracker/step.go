package tracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	// stepTime and stepObjects keep a step short, so that a change never waits long behind other work.
	stepTime    = 40 * time.Millisecond
	stepObjects = 256
	// urgentObjects is the most arrivals that are treated as urgent changes. More than that is bulk work.
	urgentObjects = 32
)

// Batch is the result of one step. The Tracker assumes that its changes are stored, after those of earlier steps.
type Batch struct {
	Changes     []Change
	Evaluations int
	// Busy is the time spent decoding and evaluating, summed over cores.
	Busy time.Duration
}

// Change holds the records of one object that differ from the stored ones. A record without results is a removal.
type Change struct {
	Key     object.Key
	Records []finding.Record
}

// evaluation is the result of evaluating one object under the rules that were due.
type evaluation struct {
	results     []ruleResult
	evaluations int
	busy        time.Duration
	err         error
}

// Step evaluates some of the queued objects. After an error they are still queued, so the caller can try again.
func (t *Tracker) Step(ctx context.Context) (Batch, error) {
	if !t.Busy() {
		return Batch{}, nil
	}
	t.current = (t.current + 1) % queueCount
	for len(t.queues[t.current]) == 0 {
		t.current = (t.current + 1) % queueCount
	}
	queue := t.queues[t.current]
	items := queue[:min(len(queue), stepObjects)]
	data, deleted, err := t.referenceDataFor(ctx, items)
	if err != nil {
		return Batch{}, err
	}
	evaluations := make([]evaluation, len(items))
	done, err := t.semaphore().ForEach(ctx, len(items), stepTime, func(ctx context.Context, i int) {
		if e := items[i].entry; !deleted[e.key] && !t.superseded(e) && t.needsBody(e) {
			evaluations[i] = t.evaluate(ctx, e, data)
		}
	})
	for _, evaluated := range evaluations {
		err = errors.Join(err, evaluated.err)
	}
	if err != nil {
		return Batch{}, err
	}

	var batch Batch
	for i, item := range items[:done] {
		batch.Evaluations += evaluations[i].evaluations
		batch.Busy += evaluations[i].busy
		if records := t.finish(item, evaluations[i].results, deleted[item.key]); len(records) > 0 {
			batch.Changes = append(batch.Changes, Change{Key: item.key, Records: records})
		}
	}
	clear(queue[:done])
	t.queues[t.current] = queue[done:]
	if done == len(queue) {
		t.queues[t.current] = nil
	}
	return batch, nil
}

// semaphore picks the one of the Executor's that the current queue's work runs under.
func (t *Tracker) semaphore() audit.Semaphore {
	switch {
	case t.current == arrivals && t.listed && len(t.queues[arrivals]) <= urgentObjects:
		return t.executor.urgent
	case t.current == withFindings:
		return t.executor.failing
	default:
		return t.executor.bulk
	}
}

// superseded reports whether the current queue must skip an entry. Since it was queued, it has arrived again, lost its
// body or been deleted, and is handled there.
func (t *Tracker) superseded(e *entry) bool {
	_, missing := t.missing[e]
	return t.current != arrivals && (e.arrived || missing || t.entries[e.key] != e)
}

// evaluate runs on many goroutines at once, so it must not change the Tracker.
func (t *Tracker) evaluate(ctx context.Context, e *entry, data audit.ReferenceData) evaluation {
	start := time.Now()
	reviews, err := t.reviews(e, data)
	if err != nil {
		return evaluation{err: err}
	}
	evaluated := evaluation{results: make([]ruleResult, 0, len(t.evalContext.Rules))}
	for _, rule := range t.evalContext.Rules {
		if !t.isDue(e, rule) {
			continue
		}
		found, session := t.evaluateRule(ctx, e, rule, reviews)
		record := finding.Record{
			Constraint: rule.Key, Digest: t.digest(found.Results), Results: found.Results, KeepsEarlier: found.OverBudget,
		}
		evaluated.results = append(evaluated.results, ruleResult{record, found.Dependencies, found.Matched, session})
		evaluated.evaluations += found.Evaluations
	}
	evaluated.busy = time.Since(start)
	return evaluated
}

// reviews decodes an entry. It returns one review, unless several objects share the entry's name.
func (t *Tracker) reviews(e *entry, data audit.ReferenceData) (reviews []*policy.Review, err error) {
	body := e.body
	if e.cached {
		if body, err = t.executor.bodies.decompress(t.kind, body); err != nil {
			return nil, err
		}
	}
	for part := range bytes.SplitSeq(body, []byte{duplicateSeparator}) {
		decoded, err := audit.Decode(t.kind, object.Raw{Key: e.key, Body: part})
		if err != nil {
			return nil, err
		}
		reviews = append(reviews, data.Attach(policy.NewReview(decoded)))
	}
	return reviews, nil
}

// digest includes the kind's API version and the object's metadata, because a stored finding has them.
func (t *Tracker) digest(results []finding.Result) string {
	if len(results) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(results)
	encoded = append(encoded, results[0].Metadata...)
	return string(object.Sum(append(encoded, t.kind.Version...)))
}

// finish applies the results for an item of the current queue, and returns the records to store.
func (t *Tracker) finish(item workItem, results []ruleResult, deleted bool) []finding.Record {
	e := item.entry
	if t.current == arrivals {
		e.arrived = false
	} else {
		e.queued = false
	}
	if t.superseded(e) {
		return nil
	}
	if deleted {
		// Only the watch knows the order of versions, so only it may delete. The entry counts as missing until it does.
		t.dropBody(e)
		t.schedule(e, item.since)
		return nil
	}
	records := t.replaceVerdicts(e, t.applyProviderResults(e, results))
	t.updateMatches(e, results)
	e.generation = t.generation
	e.invalidated = nil
	if e.unevaluated {
		e.unevaluated = false
		t.unevaluated--
	}
	switch {
	case e.digest == "":
		delete(t.entries, e.key)
	case len(t.evalContext.Rules) == 0:
		t.dropBody(e)
	case !e.cached && e.body != nil:
		neededSoon := t.evalContext.Waiting() || t.dependsOnProviders(e) ||
			slices.ContainsFunc(e.verdicts, func(v verdict) bool { return v.reads != nil })
		e.body = t.executor.bodies.add(t.kind, e.body, neededSoon)
		e.cached = e.body != nil
	}
	return records
}
