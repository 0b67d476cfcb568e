package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// errHasRoom starts a slice over.
var errHasRoom = errors.New("it is listed again, now that its objects fit in the ledger")

// objectWriter keeps a stream's feed, or its partitions, equal to what the reader has seen.
//
// If a kind with a feed is evaluated here, the objectWriter passes each committed change on to the evaluator, and never waits
// for it. To bound memory it passes only the key, and the evaluator reads the object back from the feed when it is ready.
// Deletions are passed as keys as well: the evaluator then sees only the feed's latest state, and cannot go back to an older one.
type objectWriter struct {
	committer committer
	store     objectStore
	events    *eventQueue
	// out is nil unless an evaluator follows.
	out *eventQueue

	entries map[object.Key]storedEntry
	// listNumber counts the lists that have begun, and listing is true until the latest has ended.
	listNumber int32
	listing    bool
	progress   progress
	// omitted is nil until the feed has lacked room for an object.
	omitted omissions
}

// storedEntry is what the objectWriter knows of one stored object.
type storedEntry struct {
	digest object.Digest
	// listNumber is the objectWriter's when the object was last seen.
	listNumber int32
	// objects is more than one if several share the name.
	objects int32
}

// newObjectWriter loads what the store holds.
func newObjectWriter(ctx context.Context, committer committer, store objectStore, out *eventQueue) (*objectWriter, error) {
	stored, err := store.digests(ctx)
	entries := make(map[object.Key]storedEntry, len(stored))
	for key, digest := range stored {
		entries[key] = storedEntry{digest: digest, objects: 1}
	}
	return &objectWriter{
		committer: committer, store: store, events: newEventQueue(loop.NewNotifier()), out: out,
		entries: entries, progress: progress{state: stateListing, objects: len(stored)},
	}, err
}

// Run returns when ctx has ended, or the ledger has refused a write.
func (w *objectWriter) Run(ctx context.Context) error {
	for w.events.ready.WaitForever(ctx) {
		if err := w.write(ctx, w.events.take()); err != nil {
			return err
		} else if w.omitted != nil {
			return w.awaitRoom(ctx)
		}
	}
	return ctx.Err()
}

// awaitRoom goes on storing the changes that fit, since deletions may be what makes room. The feed is not whole meanwhile, so the
// slice reports a failure and passes nothing on. The omitted objects were not kept, so only a new list can bring them.
func (w *objectWriter) awaitRoom(ctx context.Context) error {
	for w.events.ready.Wait(ctx, roomCheckInterval) {
		if err := w.write(ctx, w.events.take()); err != nil {
			return err
		}
		if fitting, err := w.omitted.fitting(ctx, w.committer); err != nil {
			return err
		} else if len(fitting) > 0 || len(w.omitted) == 0 {
			return errHasRoom
		}
	}
	return ctx.Err()
}

func (w *objectWriter) write(ctx context.Context, events []*event) error {
	var changed []object.Raw
	var forward []event
	for _, e := range events {
		next := *e
		switch e.typ {
		case listBegin:
			w.listNumber++
			w.listing = true
		case listEnd:
			defer e.permit.release()
			next.permit = nil
			changed = w.endList(changed)
		default:
			duplicates := tracker.CountDuplicates(e.Raw)
			if raw := w.store.stored(e.Raw); w.update(raw, 1+duplicates) {
				changed = append(changed, raw)
			} else if !w.listing {
				continue
			}
			// The feed holds only the last of the objects that share a name, so those keep their bodies.
			if duplicates == 0 {
				next.typ, next.Raw = keyEvent, object.Raw{Key: e.Key}
			}
		}
		if w.out != nil {
			forward = append(forward, next)
		}
	}
	if err := w.commit(ctx, changed, events); err != nil {
		return err
	}
	if w.omitted != nil {
		w.committer.status.setError(w.committer.stage, &ledger.FullError{})
	} else {
		w.committer.advance(w.progress)
		if len(forward) > 0 {
			w.out.put(forward...)
		}
	}
	w.events.setTaken(backlog{})
	return nil
}

// commit stores the changes from some events. It records the store's position if those end a list, or have waited too long.
func (w *objectWriter) commit(ctx context.Context, changed []object.Raw, events []*event) error {
	if len(changed) > 0 {
		var omitted []ledger.Omission
		err := w.committer.retry(ctx, func() (err error) {
			omitted, err = splitOmitted(w.store.commit(ctx, changed, &w.progress))
			return err
		})
		if err != nil {
			return err
		}
		if w.omitted == nil && len(omitted) > 0 {
			w.omitted = omissions{}
		}
		if w.omitted != nil {
			w.omitted.update(feedWrites(changed), omitted)
		}
		w.committer.writes.Add(float64(len(changed)))
	}
	if !slices.ContainsFunc(events, func(e *event) bool { return e.typ == listEnd || time.Since(e.at) >= pool.MaxBacklogAge }) {
		return nil
	}
	return w.committer.retry(ctx, func() error { return w.store.noteCatchUp(ctx, &w.progress) })
}

// endList appends the deletion of each entry that the list did not have.
func (w *objectWriter) endList(changed []object.Raw) []object.Raw {
	for key, entry := range w.entries {
		if entry.listNumber != w.listNumber {
			deletion := object.Raw{Key: key}
			w.update(deletion, 0)
			changed = append(changed, deletion)
		}
	}
	w.listing = false
	w.progress.state = stateEvaluated
	return changed
}

// update records a version that stands for a number of objects, and reports whether it differs from the stored one.
func (w *objectWriter) update(raw object.Raw, objects int) bool {
	old, known := w.entries[raw.Key]
	w.progress.objects -= int(old.objects)
	if raw.Deleted() {
		delete(w.entries, raw.Key)
		return known
	}
	w.entries[raw.Key] = storedEntry{digest: raw.Digest, listNumber: w.listNumber, objects: int32(objects)}
	w.progress.objects += objects
	return raw.Digest != old.digest
}
