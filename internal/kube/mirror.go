package kube

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// mirrorInterval is the time between lists of a mirrored kind that cannot be watched.
const mirrorInterval = 30 * time.Second

// Mirror keeps the objects of a small kind in memory.
type Mirror struct {
	changed loop.Bell
	stop    context.CancelFunc
	done    chan struct{}

	// listing is nil between lists. Only the stream's goroutine uses it.
	listing map[object.Key]object.Raw

	mu         sync.Mutex
	reflection Reflection
	// lent means that reflection.Objects was handed out, and must be copied before a write.
	lent bool
}

// Reflection is a Mirror's content at one moment. It must not be changed.
type Reflection struct {
	Health
	// Objects is nil until a list has ended.
	Objects map[object.Key]object.Raw
	// Changes grows with each change of Objects. Lists counts the lists, between
	// which an object may have come and gone unseen.
	Changes, Lists int
	// Departed holds the objects that were deleted since the last Look.
	Departed []object.Key
}

// NewMirror starts a Mirror, which rings the bell after each change.
func (c *Client) NewMirror(ctx context.Context, target Target, changed loop.Bell) *Mirror {
	ctx, stop := context.WithCancel(ctx)
	m := &Mirror{changed: changed, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		(&Stream{Client: c, Target: target, Sink: mirrorSink{m}, Interval: mirrorInterval}).Run(ctx)
	}()
	return m
}

// Close stops the Mirror and waits for it.
func (m *Mirror) Close() {
	m.stop()
	<-m.done
}

// Look returns the current content.
func (m *Mirror) Look() Reflection {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.reflection
	m.lent, m.reflection.Departed = true, nil
	return seen
}

type mirrorSink struct{ *Mirror }

func (m mirrorSink) edit(edit func(*Reflection)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit(&m.reflection)
	m.changed.Ring()
}

func (m mirrorSink) BeginList(context.Context) error {
	m.listing = map[object.Key]object.Raw{}
	return nil
}

func (m mirrorSink) Objects(_ context.Context, objects []object.Raw) error {
	if m.listing != nil {
		apply(m.listing, objects)
		return nil
	}
	m.edit(func(r *Reflection) {
		if m.lent {
			r.Objects, m.lent = maps.Clone(r.Objects), false
		}
		apply(r.Objects, objects)
		r.Changes++
		for _, raw := range objects {
			if raw.Deleted() {
				r.Departed = append(r.Departed, raw.Key)
			}
		}
	})
	return nil
}

func apply(objects map[object.Key]object.Raw, changes []object.Raw) {
	for _, raw := range changes {
		if objects[raw.Key] = raw; raw.Deleted() {
			delete(objects, raw.Key)
		}
	}
}

func (m mirrorSink) EndList() {
	m.edit(func(r *Reflection) {
		r.Objects, m.listing = m.listing, nil
		r.Changes++
		r.Lists++
	})
}

func (m mirrorSink) Health(health Health) { m.edit(func(r *Reflection) { r.Health = health }) }
