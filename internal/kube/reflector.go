package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	initialBackoff    = 500 * time.Millisecond
	maxOutageBackoff  = 3 * time.Second
	maxRefusalBackoff = 30 * time.Second
)

// Health says whether a Reflector's objects are current. The zero value means that a list is due or under way.
type Health struct {
	// Synced means that a list has completed, and that later changes are being received.
	Synced bool
	Err    error
	// Refused means that the list keeps failing although the server works, for example for lack of a permission.
	Refused bool
}

// Pending reports whether there is neither a result nor an error yet.
func (h Health) Pending() bool { return !h.Synced && h.Err == nil }

// Handler receives what a Reflector reads, on the Reflector's goroutine. A method may block to slow the Reflector down.
// An error from one fails the current list or watch.
type Handler interface {
	// BeginList is followed by any number of pages, and then by EndList or, if the list fails, by Health.
	BeginList(ctx context.Context) error
	Page(ctx context.Context, objects []object.Raw) error
	EndList()
	// Event takes a watch event of type Added, Modified or Deleted. A deleted object has only its key.
	Event(ctx context.Context, eventType watch.EventType, raw object.Raw) error
	Health(Health)
}

// Reflector lists and watches a Target for a Handler. Unlike client-go's, it stores nothing, and it reports every
// interruption. Informer has the full comparison.
type Reflector struct {
	Client  *Client
	Target  Target
	Handler Handler
	// PollInterval is the time between lists while the Target cannot be watched.
	PollInterval time.Duration
	// Relist asks for a new list. It may be nil.
	Relist loop.Notifier

	// resourceVersion is where the next watch starts. It is empty when a list is due.
	resourceVersion string
	listedAt        time.Time
	lastWatch       watchEnd
	// watchStalled is set from an idle timeout until a watch is shown to work. Opening one does not show that.
	watchStalled bool
	// lastWatchEmpty means that the latest watch ended on time, without even a bookmark.
	lastWatchEmpty bool
	// watchTimeout replaces the usual duration of a watch, in tests.
	watchTimeout time.Duration

	// refused is that of the latest Health.
	refused bool
	failureStreak
}

// failureStreak describes the failures since a Reflector last worked.
type failureStreak struct {
	// failures counts them all. The others count the latest in a row that satisfy isDenial, and that no outage explains.
	failures, denials, lastingFailures int
	// aloneSince is since when the server has listed other kinds meanwhile, or zero.
	aloneSince time.Time
}

// Run lists, watches and retries until ctx ends.
func (r *Reflector) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if err := r.listAndWatch(ctx); err != nil && ctx.Err() == nil {
			r.reportAndBackOff(ctx, err)
		}
	}
}

// listAndWatch lists if that is due, and then makes one watch request or waits for one PollInterval.
func (r *Reflector) listAndWatch(ctx context.Context) error {
	if r.resourceVersion != "" && r.lastWatch == interrupted && !r.Client.canResume(ctx, r.Target, r.resourceVersion) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r.resourceVersion = ""
		r.report(Health{})
	}
	if r.resourceVersion == "" {
		if err := r.list(ctx); err != nil {
			return err
		}
	}
	if r.Target.Watchable && r.resourceVersion != "" {
		return r.watchUntilRelist(ctx)
	}
	r.resourceVersion = ""
	r.failureStreak = failureStreak{}
	r.report(Health{Synced: true})
	r.Relist.Wait(ctx, r.PollInterval)
	return nil
}

func (r *Reflector) list(ctx context.Context) error {
	if err := r.Handler.BeginList(ctx); err != nil {
		return err
	}
	// This list satisfies any earlier request for one.
	select {
	case <-r.Relist:
	default:
	}
	version, err := listPages(ctx, r.readPage, r.Target, true, func(page []object.Raw) error { return r.Handler.Page(ctx, page) })
	if err != nil {
		return err
	}
	r.resourceVersion = version
	r.listedAt = time.Now()
	r.lastWatch = notWatched
	r.Handler.EndList()
	return nil
}

func (r *Reflector) watchUntilRelist(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	relist := make(chan bool)
	go func() {
		select {
		case <-r.Relist:
			cancel()
			relist <- true
		case <-ctx.Done():
			relist <- false
		}
	}()
	err := r.watch(ctx)
	cancel()
	switch {
	case <-relist:
		r.resourceVersion = ""
	case err != nil:
		return &requestError{verb: "watch", resource: r.Target.Resource, cause: err}
	}
	return nil
}

// reportAndBackOff tells the Handler about a failure, decides whether to list again, and waits.
func (r *Reflector) reportAndBackOff(ctx context.Context, err error) {
	r.failures++
	if isDenial(err) {
		r.denials++
	} else {
		r.denials = 0
	}
	listing := !failedWatch(err)
	var lasting bool
	switch {
	case listing && r.denials > 0:
		// A server that is starting may forbid a request.
		lasting = r.denials > 1 && r.Client.ready(ctx) == nil
	case r.denials == 0 && (r.failures > toleratedFailures || !r.aloneSince.IsZero()):
		lasting = r.failsAlone(ctx)
	}

	forbidden, stalled := apierrors.IsForbidden(err), isIdleTimeout(err)
	// A Target that can be listed but not watched is polled.
	pollDue := (forbidden || stalled || lasting) && time.Since(r.listedAt) > r.PollInterval
	if isExpired(err) || (stalled && !r.watchStalled) || pollDue {
		r.resourceVersion = ""
	}
	r.watchStalled = r.watchStalled || stalled
	if isExpired(err) && r.failures == 1 {
		// An expired resourceVersion is routine, unless it happens again at once.
		r.report(Health{})
		return
	}

	wait := loop.Backoff(r.failures, initialBackoff, maxOutageBackoff)
	if lasting || forbidden {
		// Only these failures count, so that an earlier outage does not lengthen the wait for a server that is starting.
		r.lastingFailures++
		wait = max(wait, loop.Backoff(r.lastingFailures, initialBackoff, maxRefusalBackoff))
	} else {
		r.lastingFailures = 0
	}
	if seconds, suggested := apierrors.SuggestsClientDelay(err); suggested {
		wait = max(wait, min(time.Duration(seconds)*time.Second, maxRefusalBackoff))
	}
	r.report(Health{Err: err, Refused: listing && lasting})
	loop.Sleep(ctx, wait)
}

func (r *Reflector) report(health Health) {
	r.refused = health.Refused
	r.Handler.Health(health)
}
