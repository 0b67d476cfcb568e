package writer

import (
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Writer writes during one leadership term. Different objects may be written concurrently.
type Writer struct {
	*Client
	confirmTerm func(context.Context) error

	mu      sync.Mutex
	objects map[Target]*objectState
	// lastCreateErr is the result of the latest CreateOnce.
	lastCreateErr error
}

// ForTerm returns a Writer that sends a request only if confirmTerm succeeds just before. The request's resourceVersion
// was read even earlier, so the request fails with a conflict if a later leader has written the object.
func (c *Client) ForTerm(confirmTerm func(context.Context) error) *Writer {
	return &Writer{Client: c, confirmTerm: confirmTerm, objects: map[Target]*objectState{}}
}

// End resets the metrics that describe the term.
func (w *Writer) End() { w.fights.Reset() }

func (w *Writer) request(ctx context.Context, request Request) ([]byte, error) {
	if err := w.waitForBudget(ctx); err != nil {
		return nil, err
	}
	if err := w.confirmTerm(ctx); err != nil {
		return nil, err
	}
	return w.do(ctx, request)
}

func (w *Writer) withState(target Target, use func(*objectState)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects[target] == nil {
		w.objects[target] = &objectState{}
	}
	use(w.objects[target])
}

// Ensure writes the fields in which an object differs from desired, and reports whether nothing is left to do.
// If something is, the caller should call again later, with what it has observed by then.
func (w *Writer) Ensure(ctx context.Context, desired Desired, observed Observed) (done bool) {
	var latest Observed
	var differing []Field
	w.withState(desired.Target, func(state *objectState) {
		latest = state.latest(observed, w.now())
		differing, done = w.decide(state, desired, latest)
	})
	if len(differing) == 0 {
		// If the caller has not observed our last write yet, the object may also have been deleted since.
		return done && latest.resourceVersion == observed.resourceVersion
	}
	result, written, err := w.apply(ctx, desired, latest, differing)
	w.withState(desired.Target, func(state *objectState) {
		if err != nil {
			state.recordFailure(latest, err, w.now())
			return
		}
		state.accept(desired, result)
		if written {
			state.recordWrite(latest, result, w.now())
		}
	})
	return err == nil
}

// decide returns the fields to write now. If there are none, done is false when a write is only being delayed.
func (w *Writer) decide(state *objectState, desired Desired, observed Observed) (differing []Field, done bool) {
	if !observed.Exists() && !desired.Create {
		return nil, true
	}
	differing, overwritten, otherManager := state.compare(desired, observed)
	if len(differing) == 0 {
		state.markInSync()
		return nil, true
	}
	isSet := func(field Field) bool { return !observed.Holds(field, Value{}) }
	if w.Mode(desired.Type) == CreateOnly && slices.ContainsFunc(desired.fields(), isSet) {
		state.markInSync()
		state.updateForbidden = true
		return nil, true
	}
	if overwritten && state.fight.recordOverwrite(otherManager, w.now()) {
		w.overwrites.WithLabelValues(string(desired.Type)).Inc()
	}
	if state.mustWait(observed, w.now()) {
		return nil, false
	}
	return differing, false
}

// apply returns the object as it is afterwards. written is false if a dry run showed that the write would change nothing.
func (w *Writer) apply(ctx context.Context, desired Desired, observed Observed, differing []Field) (_ Observed, written bool, _ error) {
	fields, request := desired.fields(), desired.applyRequest(observed, differing)
	if w.Mode(desired.Type) == DryRunFirst && request.Verb == Patch {
		dryRun := request
		dryRun.DryRun = true
		response, err := w.request(ctx, dryRun)
		if err != nil {
			return observed, false, err
		}
		predicted := Observe(response, fields...)
		if !slices.ContainsFunc(fields, func(f Field) bool { return predicted.fields[f].digest != observed.fields[f].digest }) {
			return observed, false, nil
		}
	}
	response, err := w.request(ctx, request)
	if err != nil {
		return observed, false, err
	}
	result := Observe(response, fields...)
	for _, field := range fields {
		if !result.Holds(field, desired.Values[field]) {
			w.log.Debug("the server has changed what was written, which is accepted", "object", desired.String(), "field", field)
		}
	}
	return result, true, nil
}

// Delete deletes an object that the pool has created, and reports whether it is gone.
func (w *Writer) Delete(ctx context.Context, target Target, observed Observed) (gone bool) {
	var waiting bool
	w.withState(target, func(state *objectState) {
		observed = state.latest(observed, w.now())
		if observed.Exists() {
			waiting = state.mustWait(observed, w.now())
		} else {
			state.acceptDeletion()
		}
	})
	if !observed.Exists() || waiting {
		return !observed.Exists()
	}
	_, err := w.request(ctx, target.deleteRequest(observed))
	gone = err == nil || apierrors.IsNotFound(err)
	w.withState(target, func(state *objectState) {
		if !gone {
			state.recordFailure(observed, err, w.now())
			return
		}
		state.acceptDeletion()
		state.recordWrite(observed, Observed{}, w.now())
	})
	return gone
}

// CreateOnce creates an object and keeps no state for it. It is safe to repeat, because a taken name counts as success.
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

// Unchanged reports whether an object is as the Writer last left it. It lets a caller skip the watch events that its own
// writes cause, without working out a Desired.
func (w *Writer) Unchanged(target Target, observed Observed) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	state := w.objects[target]
	if state == nil {
		return !observed.Exists()
	}
	for field, last := range state.accepted {
		if observed.fields[field].digest != last.stored {
			return false
		}
	}
	return state.uid == observed.uid
}

// Failure returns the error of a selected object whose last write has failed, or nil. It leaves out routine conflicts.
func (w *Writer) Failure(selected func(Target) bool) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for target, state := range w.objects {
		// The least is chosen, so that the result does not change between calls.
		if failed := state.retry.err; failed != nil && selected(target) && (err == nil || failed.Error() < err.Error()) {
			err = failed
		}
	}
	return err
}

// Forget drops the state, and so the problems, of the objects of a type that the caller no longer writes.
func (w *Writer) Forget(t Type, irrelevant func(Target) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.objects, func(target Target, _ *objectState) bool { return target.Type == t && irrelevant(target) })
}
