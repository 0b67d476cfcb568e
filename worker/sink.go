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

// stalled is how long a list may keep its turn without an answer. An API that
// hangs must not hold up the kinds that work.
const stalled = 5 * time.Second

// turn is a slice's place among the few that may list at once.
type turn struct {
	places chan struct{}
	held   atomic.Bool
	stall  atomic.Pointer[time.Timer]
}

func (t *turn) take(ctx context.Context) error {
	t.give()
	select {
	case t.places <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.held.Swap(true) {
		<-t.places
	}
	t.stall.Store(time.AfterFunc(stalled, t.give))
	return nil
}

func (t *turn) answered() {
	if timer := t.stall.Swap(nil); timer != nil {
		timer.Stop()
	}
}

// give may be called at any time, from any goroutine.
func (t *turn) give() {
	if t.answered(); t.held.Swap(false) {
		<-t.places
	}
}

// sink puts a slice's stream on its desk. A list's turn is given back by the runner,
// once the list is judged, so that few lists wait in memory.
type sink struct {
	*runner
	duplicates *duplicates
	relist     loop.Bell
}

func (s sink) BeginList(ctx context.Context) error {
	if s.slice.Stream.Watchable {
		s.desk.edit(func() { s.desk.health.Following = false })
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
	objects = slices.DeleteFunc(objects, func(raw object.Raw) bool { return slices.Contains(s.slice.Stream.Own, raw.Key) })
	if err := s.slice.Stream.Selection.Prune(objects); err != nil {
		return err
	}
	if s.duplicates.listing {
		objects, err = s.duplicates.page(objects)
	} else {
		objects = slices.DeleteFunc(objects, func(raw object.Raw) bool {
			deliver, relist := s.duplicates.event(raw, added)
			if relist {
				s.relist.Ring()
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
	if health.Err != nil || health.Following {
		s.streamTrouble.Set(s.log, "a stream", health.Err)
	}
	s.desk.edit(func() { s.desk.health = health })
	s.progressed.Ring()
}
