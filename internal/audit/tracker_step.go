package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// One step is short, so that a change never waits long behind other work.
const (
	stepTime    = 40 * time.Millisecond
	stepObjects = 256
	// urgentObjects is the most arrivals that count as changes, not as bulk work.
	urgentObjects = 32
)

// Batch is the result of one step. Its changes must reach storage, in order with
// those of other steps; the Tracker assumes that they do.
type Batch struct {
	Changes     []Change
	Evaluations int
	// Busy is the time spent evaluating, summed over cores.
	Busy time.Duration
}

// Change is what is new about one object.
type Change struct {
	Key object.Key
	// Observed is the object or its deletion, if the step was due to that.
	Observed *object.Raw
	// Records holds those that differ from storage. One without results is a removal.
	Records []finding.Record
}

// evaluation holds the new verdicts on one object.
type evaluation struct {
	results     []ruleResult
	evaluations int
	busy        time.Duration
	err         error
	// gone means that the object was not judged, because it no longer exists.
	gone bool
}

// Step does some of the work in hand. After an error, the work is still in hand.
func (t *Tracker) Step(ctx context.Context) (Batch, error) {
	if !t.Busy() {
		return Batch{}, nil
	}
	for t.current = (t.current + 1) % queueCount; len(t.queues[t.current]) == 0; {
		t.current = (t.current + 1) % queueCount
	}
	queue := t.queues[t.current]
	next := queue[:min(len(queue), stepObjects)]
	data, gone, err := t.referenceDataFor(ctx, next)
	if err != nil {
		return Batch{}, err
	}
	lane := t.executor.bulk
	if t.current == arrivals && t.listed && len(queue) <= urgentObjects {
		lane = t.executor.urgent
	} else if t.current == failing {
		lane = t.executor.clearing
	}
	judgements := make([]evaluation, len(next))
	done, err := lane.forEach(ctx, len(next), stepTime, func(ctx context.Context, i int) {
		if e := next[i].entry; gone[e] {
			judgements[i].gone = true
		} else if t.isReady(e) && t.needsBody(e) {
			judgements[i] = t.evaluate(ctx, e, data)
		}
	})
	for _, j := range judgements {
		err = errors.Join(err, j.err)
	}
	if err != nil {
		return Batch{}, err
	}

	var batch Batch
	for i, j := range judgements[:done] {
		batch.Evaluations += j.evaluations
		batch.Busy += j.busy
		if change := t.finish(next[i], j); change.Observed != nil || len(change.Records) > 0 {
			batch.Changes = append(batch.Changes, change)
		}
	}
	clear(queue[:done])
	if t.queues[t.current] = queue[done:]; done == len(queue) {
		t.queues[t.current] = nil
	}
	return batch, nil
}

// isReady is false for an entry that has changed or lost its body since it joined
// the queue whose turn it is. It is then in hand elsewhere.
func (t *Tracker) isReady(e *entry) bool {
	_, missing := t.missing[e]
	return t.current == arrivals || (!e.arrived && !missing && t.entries[e.key] == e)
}

// evaluate changes nothing, and so runs on many cores at once.
func (t *Tracker) evaluate(ctx context.Context, e *entry, data ReferenceData) (j evaluation) {
	start := time.Now()
	objects, err := t.decode(e)
	if err != nil {
		return evaluation{err: err}
	}
	reviews := make([]*policy.Review, len(objects))
	for i, decoded := range objects {
		reviews[i] = data.Attach(policy.NewReview(decoded))
	}
	j.results = make([]ruleResult, 0, len(t.evalContext.Rules))
	for _, rule := range t.evalContext.Rules {
		if !t.isDue(e, rule) {
			continue
		}
		found := rule.Evaluate(ctx, reviews...)
		j.evaluations += found.Evaluations
		record := finding.Record{Constraint: rule.Key, Digest: t.digest(found.Results), Results: found.Results, KeepsEarlier: found.OverBudget}
		j.results = append(j.results, ruleResult{record, found.Reads, found.Matched})
	}
	j.busy = time.Since(start)
	return j
}

// decode returns one object, unless the entry stands for duplicates.
func (t *Tracker) decode(e *entry) (objects []*unstructured.Unstructured, err error) {
	body := e.body
	if e.cached {
		if body, err = t.executor.unpack(t.kind, body); err != nil {
			return nil, err
		}
	}
	for part := range bytes.SplitSeq(body, []byte{duplicateSeparator}) {
		decoded, err := decode(t.kind, object.Raw{Key: e.key, Body: part})
		if err != nil {
			return nil, err
		}
		objects = append(objects, decoded)
	}
	return objects, nil
}

// digest covers the version too, which findings name.
func (t *Tracker) digest(results []finding.Result) string {
	if len(results) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(results)
	return string(object.Sum(append(encoded, t.kind.Version...)))
}

// finish takes an entry off the queue whose turn it is.
func (t *Tracker) finish(due workItem, j evaluation) Change {
	e := due.entry
	change := Change{Key: e.key}
	ready := t.isReady(e)
	if t.current == arrivals {
		e.arrived = false
		change.Observed = new(lastDuplicate(object.Raw{Key: e.key, Body: e.body, Digest: e.digest}))
	} else {
		e.queued = false
	}
	if !ready {
		return change
	}
	if j.gone {
		// Only the stream may delete, since it alone knows the order of versions.
		t.dropBody(e)
		t.schedule(e, due.since)
		return change
	}
	change.Records = t.replaceVerdicts(e, j)
	t.updateMatches(e, j.results)
	e.generation, e.invalidated = t.generation, nil
	if e.unevaluated {
		e.unevaluated = false
		t.unevaluated--
	}
	switch needed := t.Waiting() || slices.ContainsFunc(e.verdicts, func(v verdict) bool { return v.reads != nil }); {
	case e.digest == "":
		delete(t.entries, e.key)
	case len(t.evalContext.Rules) == 0:
		t.dropBody(e)
	case !e.cached && e.body != nil:
		e.body = t.executor.put(t.kind, e.body, needed)
		e.cached = e.body != nil
	}
	return change
}

// replaceVerdicts also drops the verdicts that no longer apply, and returns the difference.
func (t *Tracker) replaceVerdicts(e *entry, j evaluation) (records []finding.Record) {
	earlier := make(map[string]verdict, len(e.verdicts))
	for _, v := range e.verdicts {
		earlier[v.constraint()] = v
	}
	var verdicts []verdict
	for _, o := range j.results {
		old := earlier[o.Constraint]
		delete(earlier, o.Constraint)
		t.undepend(e, old)
		if fingerprintOf(o.Digest) != old.fingerprint {
			o.KeepsEarlier = o.KeepsEarlier && old.hasResults()
			records = append(records, o.Record)
		}
		if o.Digest != "" || o.reads.Any() {
			v := newVerdict(o.Constraint, o.Digest, o.reads)
			t.depend(e, v)
			verdicts = append(verdicts, v)
		}
	}
	outside := e.digest == "" || t.excluded(e)
	for constraint, v := range earlier {
		if !outside && t.hasRule(constraint) {
			verdicts = append(verdicts, v)
		} else if t.undepend(e, v); v.hasResults() {
			records = append(records, finding.Record{Constraint: constraint})
		}
	}
	// The copy sheds the room that append has left.
	e.verdicts = slices.Clone(verdicts)
	return records
}
