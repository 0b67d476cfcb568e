package writer

import (
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Writer writes for one term. Different objects may be written at once.
type Writer struct {
	*Channel
	confirm func(context.Context) error

	mu      sync.Mutex
	records map[Target]*record
	// lastPost is the outcome of the latest Post.
	lastPost error
}

// Begin returns a Writer that calls confirm before each request, and sends it only if that
// succeeds. The version in the request was read earlier, so no successor can have written it.
func (c *Channel) Begin(confirm func(context.Context) error) *Writer {
	return &Writer{Channel: c, confirm: confirm, records: map[Target]*record{}}
}

// End clears what the metrics say of the term.
func (w *Writer) End() { w.fights.Reset() }

func (w *Writer) request(ctx context.Context, request Request) ([]byte, error) {
	if err := w.awaitTurn(ctx); err != nil {
		return nil, err
	}
	if err := w.confirm(ctx); err != nil {
		return nil, err
	}
	return w.exchange(ctx, request)
}

func (w *Writer) edit(target Target, edit func(*record)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.records[target] == nil {
		w.records[target] = &record{}
	}
	edit(w.records[target])
}

// Ensure brings an object to its goal, and reports whether there is nothing left to do.
// Otherwise the caller asks again later, with what it has seen by then.
func (w *Writer) Ensure(ctx context.Context, goal Goal, seen Seen) (done bool) {
	var differing []Field
	w.edit(goal.Target, func(r *record) {
		shown := seen.version
		seen = r.current(seen, w.now())
		differing, done = w.decide(r, goal, seen)
		// An object that seems to lag behind its creation may have been deleted since.
		done = done && shown == seen.version
	})
	if len(differing) == 0 {
		return done
	}
	result, written, err := w.apply(ctx, goal, seen, goal.request(seen, differing))
	w.edit(goal.Target, func(r *record) {
		if err != nil {
			r.failed(seen, err, w.now())
			return
		}
		if r.accept(goal, result); written {
			r.wrote(seen, result, w.now())
		}
	})
	return err == nil
}

// decide returns the fields to write now. With none, done says whether any are left for later.
func (w *Writer) decide(r *record, goal Goal, seen Seen) (differing []Field, done bool) {
	if !seen.Exists() && !goal.Create {
		return nil, true
	}
	differing, undone, rival := r.compare(goal, seen)
	if len(differing) == 0 {
		r.settle()
		return nil, true
	}
	if w.modes[goal.Type] == CreateOnly && slices.ContainsFunc(goal.fields(), func(f Field) bool { return !seen.Holds(f, Value{}) }) {
		r.settle()
		r.withheld = true
		return nil, true
	}
	if undone && r.overwritten(rival, w.now()) {
		w.overwrites.WithLabelValues(string(goal.Type)).Inc()
	}
	if r.mustWait(seen, w.now()) {
		return nil, false
	}
	return differing, false
}

// apply returns the object as it stands afterwards.
func (w *Writer) apply(ctx context.Context, goal Goal, seen Seen, request Request) (result Seen, written bool, err error) {
	fields := goal.fields()
	if w.modes[goal.Type] == DryRunFirst && request.Verb == Patch {
		trial := request
		trial.DryRun = true
		answer, err := w.request(ctx, trial)
		if err != nil {
			return seen, false, err
		}
		foreseen := Observe(answer, fields...)
		if !slices.ContainsFunc(fields, func(f Field) bool { return foreseen.fields[f].digest != seen.fields[f].digest }) {
			return seen, false, nil
		}
	}
	answer, err := w.request(ctx, request)
	if err != nil {
		return seen, false, err
	}
	result = Observe(answer, fields...)
	for _, field := range fields {
		if !result.Holds(field, goal.Values[field]) {
			w.log.Debug("the server has changed what was written, which is accepted", "object", goal.String(), "field", field)
		}
	}
	return result, true, nil
}

// Remove deletes an object that the pool has created, and reports whether it is gone.
func (w *Writer) Remove(ctx context.Context, target Target, seen Seen) bool {
	var waiting bool
	w.edit(target, func(r *record) {
		seen = r.current(seen, w.now())
		if waiting = r.mustWait(seen, w.now()); !seen.Exists() {
			r.accept(Goal{}, Seen{})
		}
	})
	if !seen.Exists() || waiting {
		return !seen.Exists()
	}
	_, err := w.request(ctx, target.deletion(seen))
	gone := err == nil || apierrors.IsNotFound(err)
	w.edit(target, func(r *record) {
		if !gone {
			r.failed(seen, err, w.now())
			return
		}
		r.accept(Goal{}, Seen{})
		r.wrote(seen, Seen{}, w.now())
	})
	return gone
}

// Post creates an object that is never looked at again. It is safe to repeat.
func (w *Writer) Post(ctx context.Context, goal Goal) error {
	_, err := w.request(ctx, goal.creation())
	if isConflict(err) {
		err = nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastPost = err
	return err
}

// Expects reports whether an object is as the Writer has last left it. A caller for whom
// goals are costly can pass over the echoes of its own writes.
func (w *Writer) Expects(target Target, seen Seen) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.records[target]
	if r == nil {
		return !seen.Exists()
	}
	for field, last := range r.accepted {
		if seen.fields[field].digest != last.held {
			return false
		}
	}
	return r.uid == seen.uid
}

// Forget drops what is remembered of the objects of a type that no longer matter.
func (w *Writer) Forget(t Type, irrelevant func(Target) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.records, func(target Target, _ *record) bool { return target.Type == t && irrelevant(target) })
}
