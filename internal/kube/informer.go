package kube

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// informerPollInterval is the time between lists of a mirrored kind that cannot be watched.
const informerPollInterval = 30 * time.Second

// Informer keeps the objects of a small kind in memory.
type Informer struct {
	changed loop.Notifier
	stop    context.CancelFunc
	done    chan struct{}

	// listing is nil between lists. Only the stream's goroutine uses it.
	listing map[object.Key]object.Raw

	mu       sync.Mutex
	snapshot Snapshot
	// shared means that reflection.Objects was handed out, and must be copied before a write.
	shared bool
}

// Snapshot is a Mirror's content at one moment. It must not be changed.
type Snapshot struct {
	Health
	// Objects is nil until a list has ended.
	Objects map[object.Key]object.Raw
	// Changes grows with each change of Objects. Lists counts the lists, between
	// which an object may have come and gone unseen.
	Changes, Lists int
	// Deleted holds the objects that were deleted since the last Look.
	Deleted []object.Key
}

// NewInformer starts a Mirror, which rings the bell after each change.
func (c *Client) NewInformer(ctx context.Context, target Target, changed loop.Notifier) *Informer {
	ctx, stop := context.WithCancel(ctx)
	m := &Informer{changed: changed, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		(&Reflector{Client: c, Target: target, Sink: informerSink{m}, PollInterval: informerPollInterval}).Run(ctx)
	}()
	return m
}

// Close stops the Mirror and waits for it.
func (i *Informer) Close() {
	i.stop()
	<-i.done
}

// Snapshot returns the current content.
func (i *Informer) Snapshot() Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	seen := i.snapshot
	i.shared, i.snapshot.Deleted = true, nil
	return seen
}

type informerSink struct{ *Informer }

func (s informerSink) edit(edit func(*Snapshot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.snapshot)
	s.changed.Notify()
}

func (s informerSink) BeginList(context.Context) error {
	s.listing = map[object.Key]object.Raw{}
	return nil
}

func (s informerSink) Objects(_ context.Context, objects []object.Raw) error {
	if s.listing != nil {
		apply(s.listing, objects)
		return nil
	}
	s.edit(func(r *Snapshot) {
		if s.shared {
			r.Objects, s.shared = maps.Clone(r.Objects), false
		}
		apply(r.Objects, objects)
		r.Changes++
		for _, raw := range objects {
			if raw.Deleted() {
				r.Deleted = append(r.Deleted, raw.Key)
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

func (s informerSink) EndList() {
	s.edit(func(r *Snapshot) {
		r.Objects, s.listing = s.listing, nil
		r.Changes++
		r.Lists++
	})
}

func (s informerSink) Health(health Health) { s.edit(func(r *Snapshot) { r.Health = health }) }
