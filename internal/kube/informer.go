package kube

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// informerPollInterval is the time between an Informer's lists while its kind cannot be watched.
const informerPollInterval = 30 * time.Second

// Informer keeps the objects of a small kind in memory, and says whether they are current.
//
// It is built on Reflector and not on controller-runtime's cache, because stale policies must become a gap, and that
// cache cannot tell when it is stale. Its reflector:
//   - retries a refused connection without reporting it, and never reports an error that ends an open watch;
//   - resumes a watch on a server that was restored from a backup, and so keeps objects that no longer exist;
//   - takes a watch whose events a proxy drops for a quiet one;
//   - waits up to a minute between retries, which no option changes.
//
// Correcting that through cache.Options would take a second copy of Reflector's rules, to replace only this file.
type Informer struct {
	changed loop.Notifier
	stop    context.CancelFunc
	done    chan struct{}

	// listing collects the pages of the current list. Only the Reflector's goroutine uses it.
	listing map[object.Key]object.Raw

	mu       sync.Mutex
	snapshot Snapshot
	// shared means that a caller holds snapshot.Objects, so it must be copied before a write.
	shared bool
}

// Snapshot is an Informer's content at one moment. It must not be changed.
type Snapshot struct {
	Health
	// Objects is nil until the first list completes. After a failure it holds the last known objects.
	Objects map[object.Key]object.Raw
	// Changes grows with each change to Objects.
	Changes int
	// Lists counts completed lists. Between two lists, an object may have been created and deleted unseen.
	Lists int
	// Deleted holds the objects whose deletion was watched since the previous Snapshot.
	Deleted []object.Key
}

// NewInformer starts an Informer, which notifies changed after each change to its objects or its health.
func (c *Client) NewInformer(ctx context.Context, target Target, changed loop.Notifier) *Informer {
	ctx, stop := context.WithCancel(ctx)
	i := &Informer{changed: changed, stop: stop, done: make(chan struct{})}
	reflector := &Reflector{Client: c, Target: target, Handler: informerHandler{i}, PollInterval: informerPollInterval}
	go func() {
		defer close(i.done)
		reflector.Run(ctx)
	}()
	return i
}

// Close stops the Informer and waits for it.
func (i *Informer) Close() {
	i.stop()
	<-i.done
}

// Snapshot returns the current content.
func (i *Informer) Snapshot() Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	snapshot := i.snapshot
	i.snapshot.Deleted = nil
	i.shared = true
	return snapshot
}

func (i *Informer) update(change func(*Snapshot)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change(&i.snapshot)
	i.changed.Notify()
}

// informerHandler keeps Handler's methods out of Informer's API.
type informerHandler struct{ *Informer }

func (h informerHandler) BeginList(context.Context) error {
	h.listing = map[object.Key]object.Raw{}
	return nil
}

func (h informerHandler) Page(_ context.Context, objects []object.Raw) error {
	for _, raw := range objects {
		h.listing[raw.Key] = raw
	}
	return nil
}

func (h informerHandler) EndList() {
	h.update(func(s *Snapshot) {
		s.Objects = h.listing
		s.Changes++
		s.Lists++
	})
	h.listing = nil
}

func (h informerHandler) Event(_ context.Context, eventType watch.EventType, raw object.Raw) error {
	h.update(func(s *Snapshot) {
		if h.shared {
			s.Objects = maps.Clone(s.Objects)
			h.shared = false
		}
		if eventType == watch.Deleted {
			delete(s.Objects, raw.Key)
			s.Deleted = append(s.Deleted, raw.Key)
		} else {
			s.Objects[raw.Key] = raw
		}
		s.Changes++
	})
	return nil
}

func (h informerHandler) Health(health Health) { h.update(func(s *Snapshot) { s.Health = health }) }
