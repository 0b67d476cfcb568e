package worker

import (
	"context"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// feedWriter keeps a slice's feed in the ledger equal to what the reader has seen.
//
// If the slice is audited too, the feedWriter passes each committed change on to the evaluator, and never waits for it.
// To bound memory it passes only the key, and the evaluator reads the object back from the feed when it is ready.
// Deletions are passed as keys as well: the evaluator then sees only the feed's latest state, and cannot go back to an older one.
type feedWriter struct {
	committer committer
	events    *eventQueue
	// out is nil unless the slice is audited.
	out *eventQueue

	entries map[object.Key]feedEntry
	// listNumber counts the lists that have begun, and listing is true until the latest has ended.
	listNumber int
	listing    bool
	progress   progress
}

// feedEntry is what the feedWriter knows of one stored entry.
type feedEntry struct {
	digest object.Digest
	// listNumber is the feedWriter's when the object was last seen.
	listNumber int
	// objects is more than one if several share the name.
	objects int
}

func newFeedWriter(committer committer, stored map[object.Key]object.Digest, out *eventQueue) *feedWriter {
	entries := make(map[object.Key]feedEntry, len(stored))
	for key, digest := range stored {
		entries[key] = feedEntry{digest: digest, objects: 1}
	}
	return &feedWriter{
		committer: committer, events: newEventQueue(loop.NewNotifier()), out: out,
		entries: entries, progress: progress{state: stateListing, objects: len(stored)},
	}
}

// Run returns when ctx has ended, or the ledger has refused a write.
func (w *feedWriter) Run(ctx context.Context) error {
	for w.events.ready.WaitForever(ctx) {
		if err := w.write(ctx, w.events.take()); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (w *feedWriter) write(ctx context.Context, events []*event) error {
	var writes []ledger.Write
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
			writes = w.endList(writes)
		default:
			raw, duplicates := tracker.LastDuplicate(e.Raw)
			if w.update(raw, 1+duplicates) {
				writes = append(writes, ledger.Write{Key: raw.Key, Feed: &raw})
			} else if !w.listing {
				continue
			}
			// The feed holds only the last of the objects that share a name, so those keep their bodies.
			if duplicates == 0 {
				next.typ, next.Raw = keyEvent, object.Raw{Key: e.Key}
			}
		}
		forward = append(forward, next)
	}
	if err := w.committer.commit(ctx, writes); err != nil {
		return err
	}
	if err := w.noteCatchUp(ctx, events); err != nil {
		return err
	}
	if w.out != nil && len(forward) > 0 {
		w.out.put(forward...)
	}
	w.events.setTaken(backlog{})
	w.committer.advance(w.progress)
	return nil
}

// noteCatchUp records the feed's position if the committed events end a list, or have waited too long.
func (w *feedWriter) noteCatchUp(ctx context.Context, events []*event) error {
	if !slices.ContainsFunc(events, func(e *event) bool { return e.typ == listEnd || time.Since(e.at) >= pool.MaxBacklogAge }) {
		return nil
	}
	return w.committer.retry(ctx, func() (err error) {
		w.progress.feedCaughtUpAt, err = w.committer.ledger.FeedHead(ctx, w.committer.claim)
		return err
	})
}

// endList appends the deletion of each entry that the list did not have.
func (w *feedWriter) endList(writes []ledger.Write) []ledger.Write {
	for key, entry := range w.entries {
		if entry.listNumber != w.listNumber {
			deletion := object.Raw{Key: key}
			w.update(deletion, 0)
			writes = append(writes, ledger.Write{Key: key, Feed: &deletion})
		}
	}
	w.listing = false
	w.progress.state = stateEvaluated
	if w.out != nil {
		w.progress.state = stateEvaluating
	}
	return writes
}

// update records a version that stands for a number of objects, and reports whether it differs from the stored one.
func (w *feedWriter) update(raw object.Raw, objects int) bool {
	old := w.entries[raw.Key]
	w.progress.objects -= old.objects
	if raw.Deleted() {
		delete(w.entries, raw.Key)
	} else {
		w.entries[raw.Key] = feedEntry{digest: raw.Digest, listNumber: w.listNumber, objects: objects}
		w.progress.objects += objects
	}
	return raw.Digest != old.digest
}
