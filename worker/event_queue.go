package worker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxQueuedBytes is how much a stream may put on a desk before it has to wait.
const maxQueuedBytes = 1 << 20

// eventQueue is where a slice's goroutines meet: the stream leaves mail, the session
// leaves briefings, the runner takes both, and heartbeats read its progress.
type eventQueue struct {
	// arrived wakes the runner, and cleared the stream.
	arrived, cleared loop.Notifier

	mu       sync.Mutex
	briefing *ruleUpdate
	touches  [][]audit.Invalidation
	mail     []event
	// positions finds the letter about an object since the last mark, to replace it.
	positions map[object.Key]int
	bytes     int
	// heldUp is when the stream began to wait for room, if it has not caught up since.
	heldUp   time.Time
	health   kube.Health
	progress progress
}

// event is a version of an object, or a mark.
type event struct {
	object.Raw
	mark mark
	at   time.Time
}

type mark int

const (
	listBegins mark = iota + 1
	listEnds
)

// progress is what a runner has committed.
type progress struct {
	basis           string
	objects         int
	listed, settled bool
	// backlog is how many objects wait to be judged.
	backlog int
	// oldest is the time of the oldest change that is not committed, or zero.
	oldest time.Time
	err    error
}

// sliceState is a slice at one moment.
type sliceState struct {
	progress
	health kube.Health
}

func (s sliceState) lag(now time.Time) time.Duration {
	if s.oldest.IsZero() {
		return 0
	}
	return now.Sub(s.oldest)
}

func (s sliceState) problem() error { return cmp.Or(s.health.Err, s.err) }

// resyncing reports whether the slice is being listed, or audited under a new basis.
func (s sliceState) resyncing(basis string) bool {
	return s.problem() == nil && (!s.settled || s.basis != basis || !s.health.Synced)
}

func newEventQueue() *eventQueue {
	return &eventQueue{arrived: loop.NewNotifier(), cleared: loop.NewNotifier()}
}

func (q *eventQueue) edit(edit func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	edit()
}

func (q *eventQueue) brief(news ruleUpdate) {
	q.edit(func() {
		if q.briefing = &news; len(news.touches) > 0 {
			q.touches = append(q.touches, news.touches)
		}
	})
	q.arrived.Notify()
}

// takeBriefing returns the latest, or nil, and all touches since the last call.
func (q *eventQueue) takeBriefing() (latest *ruleUpdate, touches []audit.Invalidation) {
	q.edit(func() {
		for _, some := range q.touches {
			touches = append(touches, some...)
		}
		latest, q.touches = q.briefing, nil
	})
	return latest, touches
}

// deliver is put, once there is room.
func (q *eventQueue) deliver(ctx context.Context, objects []object.Raw) error {
	for q.isFull() {
		if !q.cleared.Wait(ctx, time.Minute) {
			return ctx.Err()
		}
	}
	q.put(objects)
	return nil
}

// put keeps only the latest version of each object, in the place of the first.
func (q *eventQueue) put(objects []object.Raw) {
	q.edit(func() {
		if q.positions == nil {
			q.positions = map[object.Key]int{}
		}
		now := time.Now()
		for _, raw := range objects {
			i, waiting := q.positions[raw.Key]
			if !waiting {
				i = len(q.mail)
				q.positions[raw.Key], q.mail = i, append(q.mail, event{at: now})
			}
			q.bytes += len(raw.Body) - len(q.mail[i].Body)
			q.mail[i].Raw = raw
		}
	})
	q.arrived.Notify()
}

func (q *eventQueue) isFull() (full bool) {
	q.edit(func() {
		if full = q.bytes >= maxQueuedBytes; full && q.heldUp.IsZero() {
			q.heldUp = time.Now()
		}
	})
	return full
}

func (q *eventQueue) mark(m mark) {
	q.edit(func() { q.mail, q.positions = append(q.mail, event{mark: m, at: time.Now()}), nil })
	q.arrived.Notify()
}

func (q *eventQueue) hasMail() (has bool) {
	q.edit(func() { has = len(q.mail) > 0 || !q.heldUp.IsZero() })
	return has
}

func (q *eventQueue) takeMail() (mail []event) {
	q.edit(func() {
		if q.bytes < maxQueuedBytes {
			q.heldUp = time.Time{}
		}
		if mail = q.mail; len(mail) > 0 {
			q.progress.oldest = earliest(q.progress.oldest, mail[0].at)
		}
		q.mail, q.positions, q.bytes = nil, nil, 0
	})
	q.cleared.Notify()
	return mail
}

// reset forgets all that an ended stream and its runner have left.
func (q *eventQueue) reset(err error) {
	q.takeMail()
	q.edit(func() { q.health, q.progress, q.heldUp = kube.Health{}, progress{err: err}, time.Time{} })
}

func (q *eventQueue) state() (state sliceState) {
	q.edit(func() {
		state = sliceState{progress: q.progress, health: q.health}
		state.backlog += len(q.mail)
		if state.oldest = earliest(state.oldest, q.heldUp); len(q.mail) > 0 {
			state.oldest = earliest(state.oldest, q.mail[0].at)
		}
	})
	return state
}

// earliest passes over a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
