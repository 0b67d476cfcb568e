package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxQueuedBytes is how much an eventQueue holds before its producer waits, and about how much one take returns.
const maxQueuedBytes = 1 << 20

type eventType int

const (
	// objectEvent has a version of an object, or its deletion.
	objectEvent eventType = iota
	// keyEvent has only an object's key. The consumer reads the current version from the slice's feed.
	keyEvent
	// readEvent has no object. It tells a partition's evaluator to read from the ledger.
	readEvent
	// listBegin and listEnd enclose the objects of a list. A list that fails has no listEnd.
	listBegin
	listEnd
)

type event struct {
	typ eventType
	object.Raw
	// size is the length of the object's body, even in a keyEvent.
	size int
	// at is when the reader received it.
	at time.Time
	// permit may be set in a listEnd. The consumer releases it once the list is committed.
	permit *listPermit
}

func (e *event) isMarker() bool { return e.typ == listBegin || e.typ == listEnd }

// backlog describes the changes that a stage has received and not committed.
type backlog struct {
	objects int
	// oldest is zero if there are none.
	oldest time.Time
}

// eventQueue passes events from one goroutine to another, and keeps only the latest version of each object.
//
// client-go's workqueue does not fit here. It holds keys and leaves the objects to an informer's cache, which we do not keep.
// It is unbounded, while objects vary a thousandfold in size, so only a limit in bytes can slow a list down to bound memory.
// And it has no way to mark the start and end of a list among the events.
type eventQueue struct {
	// ready wakes the consumer, and drained the producer.
	ready, drained loop.Notifier

	mu     sync.Mutex
	events []*event
	// byKey holds the queued events that come after the last list marker. Only those may be replaced.
	byKey map[object.Key]*event
	bytes int
	// blockedSince is when the producer began to wait for room, until the consumer catches up.
	// Changes are piling up in the API server meanwhile, so the time counts as lag.
	blockedSince time.Time
	// replacedAt is when a finished list arrived that a newer one has replaced. It counts as lag until the newer one ends.
	replacedAt time.Time
	// taken is the consumer's own backlog.
	taken backlog
}

func newEventQueue(ready loop.Notifier) *eventQueue {
	return &eventQueue{ready: ready, drained: loop.NewNotifier()}
}

// waitForRoom blocks while the queue is full.
func (q *eventQueue) waitForRoom(ctx context.Context) error {
	for q.isFull() {
		if !q.drained.WaitForever(ctx) {
			return ctx.Err()
		}
	}
	return nil
}

func (q *eventQueue) isFull() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	full := q.bytes >= maxQueuedBytes
	if full && q.blockedSince.IsZero() {
		q.blockedSince = time.Now()
	}
	return full
}

// put never blocks. A new version of a queued object takes over the old one's position, and the earlier time.
func (q *eventQueue) put(events ...event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range events {
		q.bytes += e.size
		if e.isMarker() {
			q.putMarker(e)
		} else if queued := q.byKey[e.Key]; queued != nil {
			q.bytes -= queued.size
			e.at = earliest(e.at, queued.at)
			*queued = e
		} else {
			if q.byKey == nil {
				q.byKey = map[object.Key]*event{}
			}
			q.byKey[e.Key] = &e
			q.events = append(q.events, &e)
		}
	}
	q.ready.Notify()
}

// putMarker lets a new list replace one that the consumer has not begun. This bounds the queue of a producer that
// does not wait for room, however many lists it makes.
func (q *eventQueue) putMarker(marker event) {
	q.byKey = nil
	if marker.typ == listEnd {
		marker.at = earliest(marker.at, q.replacedAt)
		q.replacedAt = time.Time{}
	} else if i := slices.IndexFunc(q.events, func(e *event) bool { return e.typ == listBegin }); i >= 0 {
		for _, dropped := range q.events[i:] {
			q.bytes -= dropped.size
			if dropped.typ == listEnd {
				q.replacedAt = earliest(q.replacedAt, dropped.at)
			}
		}
		marker.at = q.events[i].at
		q.events = slices.Delete(q.events, i, len(q.events))
	}
	q.events = append(q.events, &marker)
}

// take returns the next events without blocking: about maxQueuedBytes at most, and none after a list marker.
// They count as lag until the next call of setTaken.
func (q *eventQueue) take() []*event {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes < maxQueuedBytes {
		q.blockedSince = time.Time{}
	}
	var batch []*event
	bytes := 0
	for _, e := range q.events {
		batch = append(batch, e)
		bytes += e.size
		q.taken.oldest = earliest(q.taken.oldest, e.at)
		if q.byKey[e.Key] == e {
			delete(q.byKey, e.Key)
		}
		if e.isMarker() || bytes >= maxQueuedBytes {
			break
		}
	}
	q.bytes -= bytes
	clear(q.events[:len(batch)])
	q.events = q.events[len(batch):]
	if len(q.events) == 0 {
		// An idle slice must not keep the memory of its largest list.
		q.events, q.byKey = nil, nil
	}
	// Only a further take can find that the consumer has caught up with a blocked producer.
	if len(q.events) > 0 || !q.blockedSince.IsZero() {
		q.ready.Notify()
	}
	q.drained.Notify()
	return batch
}

// setTaken records the work that the consumer has left to do, apart from the queued events.
func (q *eventQueue) setTaken(taken backlog) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taken = taken
}

// backlog covers the queue, its consumer, and the wait of its producer.
func (q *eventQueue) backlog() backlog {
	q.mu.Lock()
	defer q.mu.Unlock()
	total := backlog{objects: q.taken.objects + len(q.events), oldest: earliest(q.taken.oldest, q.blockedSince)}
	total.oldest = earliest(total.oldest, q.replacedAt)
	if len(q.events) > 0 {
		total.oldest = earliest(total.oldest, q.events[0].at)
	}
	return total
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
