package worker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// listStallTimeout is how long a list may keep its turn without an answer. An API that
// hangs must not hold up the kinds that work.
const listStallTimeout = 5 * time.Second

// listPermit is a slice's place among the few that may list at once.
type listPermit struct {
	places chan struct{}
	held   atomic.Bool
	stall  atomic.Pointer[time.Timer]
}

func (p *listPermit) take(ctx context.Context) error {
	p.give()
	select {
	case p.places <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.held.Swap(true) {
		<-p.places
	}
	p.stall.Store(time.AfterFunc(listStallTimeout, p.give))
	return nil
}

func (p *listPermit) answered() {
	if timer := p.stall.Swap(nil); timer != nil {
		timer.Stop()
	}
}

// give may be called at any time, from any goroutine.
func (p *listPermit) give() {
	if p.answered(); p.held.Swap(false) {
		<-p.places
	}
}

// sink puts a slice's stream on its desk. A list's turn is given back by the runner,
// once the list is judged, so that few lists wait in memory.
type sink struct {
	*runner
	duplicates *duplicateDetector
	relist     loop.Notifier
}

func (s sink) BeginList(ctx context.Context) error {
	if s.slice.Stream.Watchable {
		s.desk.edit(func() { s.desk.health.Synced = false })
	}
	if err := s.turn.take(ctx); err != nil {
		return err
	}
	s.counters.lists.Inc()
	s.duplicates.beginList()
	s.desk.mark(listBegins)
	return nil
}

func (s sink) Objects(ctx context.Context, objects []object.Raw) error {
	return s.receive(ctx, objects, false)
}

// Added takes an object that a watch calls new.
func (s sink) Added(ctx context.Context, raw object.Raw) error {
	return s.receive(ctx, []object.Raw{raw}, true)
}

func (s sink) receive(ctx context.Context, objects []object.Raw, added bool) (err error) {
	s.turn.answered()
	objects = slices.DeleteFunc(objects, func(raw object.Raw) bool { return slices.Contains(s.slice.Stream.OwnedObjects, raw.Key) })
	if err := s.slice.Stream.Selection.Prune(objects); err != nil {
		return err
	}
	if s.duplicates.listing {
		objects, err = s.duplicates.page(objects)
	} else {
		objects = slices.DeleteFunc(objects, func(raw object.Raw) bool {
			deliver, relist := s.duplicates.event(raw, added)
			if relist {
				s.relist.Notify()
			}
			return !deliver
		})
	}
	if len(objects) == 0 {
		return err
	}
	return s.desk.deliver(ctx, objects)
}

func (s sink) EndList() {
	s.desk.put(s.duplicates.endList())
	s.desk.mark(listEnds)
}

func (s sink) Health(health kube.Health) {
	if health.Err != nil {
		s.turn.give()
	}
	if health.Err != nil || health.Synced {
		s.streamTrouble.Set(s.log, "a stream", health.Err)
	}
	s.desk.edit(func() { s.desk.health = health })
	s.progressed.Notify()
}
