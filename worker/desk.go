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

// mailBytes is how much a stream may put on a desk before it has to wait.
const mailBytes = 1 << 20

// desk is where a slice's goroutines meet: the stream leaves mail, the session
// leaves briefings, the runner takes both, and heartbeats read its progress.
type desk struct {
	// arrived wakes the runner, and cleared the stream.
	arrived, cleared loop.Bell

	mu       sync.Mutex
	briefing *briefing
	touches  [][]audit.Touch
	mail     []letter
	// positions finds the letter about an object since the last mark, to replace it.
	positions map[object.Key]int
	bytes     int
	// heldUp is when the stream began to wait for room, if it has not caught up since.
	heldUp   time.Time
	health   kube.Health
	progress progress
}

// letter is a version of an object, or a mark.
type letter struct {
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
	return s.problem() == nil && (!s.settled || s.basis != basis || !s.health.Following)
}

func newDesk() *desk { return &desk{arrived: loop.NewBell(), cleared: loop.NewBell()} }

func (d *desk) edit(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
}

func (d *desk) brief(news briefing) {
	d.edit(func() {
		if d.briefing = &news; len(news.touches) > 0 {
			d.touches = append(d.touches, news.touches)
		}
	})
	d.arrived.Ring()
}

// takeBriefing returns the latest, or nil, and all touches since the last call.
func (d *desk) takeBriefing() (latest *briefing, touches []audit.Touch) {
	d.edit(func() {
		for _, some := range d.touches {
			touches = append(touches, some...)
		}
		latest, d.touches = d.briefing, nil
	})
	return latest, touches
}

// deliver is put, once there is room.
func (d *desk) deliver(ctx context.Context, objects []object.Raw) error {
	for d.isFull() {
		if !d.cleared.Wait(ctx, time.Minute) {
			return ctx.Err()
		}
	}
	d.put(objects)
	return nil
}

// put keeps only the latest version of each object, in the place of the first.
func (d *desk) put(objects []object.Raw) {
	d.edit(func() {
		if d.positions == nil {
			d.positions = map[object.Key]int{}
		}
		now := time.Now()
		for _, raw := range objects {
			i, waiting := d.positions[raw.Key]
			if !waiting {
				i = len(d.mail)
				d.positions[raw.Key], d.mail = i, append(d.mail, letter{at: now})
			}
			d.bytes += len(raw.Body) - len(d.mail[i].Body)
			d.mail[i].Raw = raw
		}
	})
	d.arrived.Ring()
}

func (d *desk) isFull() (full bool) {
	d.edit(func() {
		if full = d.bytes >= mailBytes; full && d.heldUp.IsZero() {
			d.heldUp = time.Now()
		}
	})
	return full
}

func (d *desk) mark(m mark) {
	d.edit(func() { d.mail, d.positions = append(d.mail, letter{mark: m, at: time.Now()}), nil })
	d.arrived.Ring()
}

func (d *desk) hasMail() (has bool) {
	d.edit(func() { has = len(d.mail) > 0 || !d.heldUp.IsZero() })
	return has
}

func (d *desk) takeMail() (mail []letter) {
	d.edit(func() {
		if d.bytes < mailBytes {
			d.heldUp = time.Time{}
		}
		if mail = d.mail; len(mail) > 0 {
			d.progress.oldest = earliest(d.progress.oldest, mail[0].at)
		}
		d.mail, d.positions, d.bytes = nil, nil, 0
	})
	d.cleared.Ring()
	return mail
}

// reset forgets all that an ended stream and its runner have left.
func (d *desk) reset(err error) {
	d.takeMail()
	d.edit(func() { d.health, d.progress, d.heldUp = kube.Health{}, progress{err: err}, time.Time{} })
}

func (d *desk) state() (state sliceState) {
	d.edit(func() {
		state = sliceState{progress: d.progress, health: d.health}
		state.backlog += len(d.mail)
		if state.oldest = earliest(state.oldest, d.heldUp); len(d.mail) > 0 {
			state.oldest = earliest(state.oldest, d.mail[0].at)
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
