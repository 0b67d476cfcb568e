package worker

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// reader lists and watches one stream, prunes its objects, and puts them in each of its queues. It is a kube.Handler.
type reader struct {
	cluster      cluster
	stream       *pool.Stream
	pollInterval time.Duration
	relist       loop.Notifier
	limiter      listLimiter
	lists        prometheus.Counter
	duplicates   *duplicateDetector
	out          []*eventQueue
	status       *sliceStatus
	log          *slog.Logger
	lastError    *loop.ErrorTracker

	// permit is that of the latest list. The queue's consumer releases it, so that few lists wait in memory.
	permit *listPermit
}

// Run reads until ctx ends. The Reflector retries every failure.
func (r *reader) Run(ctx context.Context) {
	target := targetOf(r.stream, "")
	r.cluster.Reflect(ctx, &kube.Reflector{Target: target, Handler: r, PollInterval: r.pollInterval, Relist: r.relist})
	r.permit.release()
}

func (r *reader) BeginList(ctx context.Context) (err error) {
	// A kind that cannot be watched is as current during a list as between two.
	if r.stream.Watchable {
		r.status.markUnsynced()
	}
	r.permit.release()
	if r.permit, err = r.limiter.acquire(ctx); err != nil {
		return err
	}
	r.lists.Inc()
	r.duplicates.beginList()
	r.put(event{typ: listBegin, at: time.Now()})
	return nil
}

func (r *reader) Page(ctx context.Context, objects []object.Raw) error {
	r.permit.cancelStallTimeout()
	defer r.permit.restartStallTimeout()
	objects, err := r.prune(objects)
	if err == nil {
		objects, err = r.duplicates.page(objects)
	}
	if err != nil || len(objects) == 0 {
		return err
	}
	return r.deliver(ctx, objects)
}

func (r *reader) EndList() {
	r.permit.cancelStallTimeout()
	// Buffered objects are in memory already, so waiting for room would save nothing.
	r.put(append(eventsOf(r.duplicates.endList()), event{typ: listEnd, at: time.Now(), permit: r.permit})...)
}

func (r *reader) Event(ctx context.Context, eventType watch.EventType, raw object.Raw) error {
	objects, err := r.prune([]object.Raw{raw})
	if err != nil || len(objects) == 0 {
		return err
	}
	deliver, relist := r.duplicates.event(objects[0], eventType == watch.Added)
	if relist {
		r.relist.Notify()
	}
	if !deliver {
		return nil
	}
	return r.deliver(ctx, objects)
}

func (r *reader) Health(health kube.Health) {
	if health.Err != nil {
		r.permit.release()
	}
	if !health.Pending() {
		r.lastError.Set(r.log, "a stream", health.Err)
	}
	r.status.setHealth(health)
}

// prune drops the pool's own objects, and the fields that the stream's selection leaves out.
func (r *reader) prune(objects []object.Raw) ([]object.Raw, error) {
	objects = slices.DeleteFunc(objects, func(raw object.Raw) bool { return slices.Contains(r.stream.OwnedObjects, raw.Key) })
	return objects, r.stream.Selection.Prune(objects)
}

func (r *reader) deliver(ctx context.Context, objects []object.Raw) error {
	for _, queue := range r.out {
		if err := queue.waitForRoom(ctx); err != nil {
			return err
		}
	}
	r.put(eventsOf(objects)...)
	return nil
}

func (r *reader) put(events ...event) {
	for _, queue := range r.out {
		queue.put(events...)
	}
}

func eventsOf(objects []object.Raw) []event {
	events, now := make([]event, len(objects)), time.Now()
	for i, raw := range objects {
		events[i] = event{typ: objectEvent, Raw: raw, size: len(raw.Body), at: now}
	}
	return events
}
