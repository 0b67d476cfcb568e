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
	*Client
	confirm func(context.Context) error

	mu      sync.Mutex
	objects map[Target]*objectState
	// lastCreateErr is the outcome of the latest Post.
	lastCreateErr error
}

// ForTerm returns a Writer that calls confirm before each request, and sends it only if that
// succeeds. The version in the request was read earlier, so no successor can have written it.
func (c *Client) ForTerm(confirm func(context.Context) error) *Writer {
	return &Writer{Client: c, confirm: confirm, objects: map[Target]*objectState{}}
}

// End clears what the metrics say of the term.
func (w *Writer) End() { w.fights.Reset() }

func (w *Writer) request(ctx context.Context, request Request) ([]byte, error) {
	if err := w.waitForBudget(ctx); err != nil {
		return nil, err
	}
	if err := w.confirm(ctx); err != nil {
		return nil, err
	}
	return w.do(ctx, request)
}

func (w *Writer) edit(target Target, edit func(*objectState)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects[target] == nil {
		w.objects[target] = &objectState{}
	}
	edit(w.objects[target])
}

// Ensure brings an object to its goal, and reports whether there is nothing left to do.
// Otherwise the caller asks again later, with what it has seen by then.
func (w *Writer) Ensure(ctx context.Context, desired Desired, observed Observed) (done bool) {
	var differing []Field
	w.edit(desired.Target, func(r *objectState) {
		shown := observed.resourceVersion
		observed = r.current(observed, w.now())
		differing, done = w.decide(r, desired, observed)
		// An object that seems to lag behind its creation may have been deleted since.
		done = done && shown == observed.resourceVersion
	})
	if len(differing) == 0 {
		return done
	}
	result, written, err := w.apply(ctx, desired, observed, desired.applyRequest(observed, differing))
	w.edit(desired.Target, func(r *objectState) {
		if err != nil {
			r.recordFailure(observed, err, w.now())
			return
		}
		if r.accept(desired, result); written {
			r.recordWrite(observed, result, w.now())
		}
	})
	return err == nil
}

// decide returns the fields to write now. With none, done says whether any are left for later.
func (w *Writer) decide(r *objectState, desired Desired, observed Observed) (differing []Field, done bool) {
	if !observed.Exists() && !desired.Create {
		return nil, true
	}
	differing, undone, otherManager := r.compare(desired, observed)
	if len(differing) == 0 {
		r.markInSync()
		return nil, true
	}
	if w.modes[desired.Type] == CreateOnly && slices.ContainsFunc(desired.fields(), func(f Field) bool { return !observed.Holds(f, Value{}) }) {
		r.markInSync()
		r.updateForbidden = true
		return nil, true
	}
	if undone && r.recordOverwrite(otherManager, w.now()) {
		w.overwrites.WithLabelValues(string(desired.Type)).Inc()
	}
	if r.mustWait(observed, w.now()) {
		return nil, false
	}
	return differing, false
}

// apply returns the object as it stands afterwards.
func (w *Writer) apply(ctx context.Context, desired Desired, observed Observed, request Request) (result Observed, written bool, err error) {
	fields := desired.fields()
	if w.modes[desired.Type] == DryRunFirst && request.Verb == Patch {
		trial := request
		trial.DryRun = true
		answer, err := w.request(ctx, trial)
		if err != nil {
			return observed, false, err
		}
		foreseen := Observe(answer, fields...)
		if !slices.ContainsFunc(fields, func(f Field) bool { return foreseen.fields[f].digest != observed.fields[f].digest }) {
			return observed, false, nil
		}
	}
	answer, err := w.request(ctx, request)
	if err != nil {
		return observed, false, err
	}
	result = Observe(answer, fields...)
	for _, field := range fields {
		if !result.Holds(field, desired.Values[field]) {
			w.log.Debug("the server has changed what was written, which is accepted", "object", desired.String(), "field", field)
		}
	}
	return result, true, nil
}

// Delete deletes an object that the pool has created, and reports whether it is gone.
func (w *Writer) Delete(ctx context.Context, target Target, observed Observed) bool {
	var waiting bool
	w.edit(target, func(r *objectState) {
		observed = r.current(observed, w.now())
		if waiting = r.mustWait(observed, w.now()); !observed.Exists() {
			r.accept(Desired{}, Observed{})
		}
	})
	if !observed.Exists() || waiting {
		return !observed.Exists()
	}
	_, err := w.request(ctx, target.deleteRequest(observed))
	gone := err == nil || apierrors.IsNotFound(err)
	w.edit(target, func(r *objectState) {
		if !gone {
			r.recordFailure(observed, err, w.now())
			return
		}
		r.accept(Desired{}, Observed{})
		r.recordWrite(observed, Observed{}, w.now())
	})
	return gone
}

// CreateOnce creates an object that is never looked at again. It is safe to repeat.
func (w *Writer) CreateOnce(ctx context.Context, desired Desired) error {
	_, err := w.request(ctx, desired.createRequest())
	if isConflict(err) {
		err = nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastCreateErr = err
	return err
}

// Unchanged reports whether an object is as the Writer has last left it. A caller for whom
// goals are costly can pass over the echoes of its own writes.
func (w *Writer) Unchanged(target Target, observed Observed) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.objects[target]
	if r == nil {
		return !observed.Exists()
	}
	for field, last := range r.accepted {
		if observed.fields[field].digest != last.stored {
			return false
		}
	}
	return r.uid == observed.uid
}

// Forget drops what is remembered of the objects of a type that no longer matter.
func (w *Writer) Forget(t Type, irrelevant func(Target) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.objects, func(target Target, _ *objectState) bool { return target.Type == t && irrelevant(target) })
}
