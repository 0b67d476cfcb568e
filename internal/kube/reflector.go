package kube

import (
	"context"
	"errors"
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
	// refusalThreshold is how long a ready server must keep failing a list with a 5xx before that counts as a refusal.
	refusalThreshold = 10 * time.Second
)

// Health says whether a Reflector's objects are current. The zero value means that a list is due or under way.
type Health struct {
	// Synced means that a list has completed, and that later changes are being received.
	Synced bool
	Err    error
	// Refused means that the list will keep failing until someone acts, for example by granting a permission.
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

	// failures counts consecutive failures. refusals counts those in a row that satisfy IsRefusal, since refusedSince.
	failures, refusals int
	refusedSince       time.Time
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
		r.Handler.Health(Health{})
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
	r.failures = 0
	r.Handler.Health(Health{Synced: true})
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
	version, err := r.Client.list(ctx, r.Target, true, func(page []object.Raw) error { return r.Handler.Page(ctx, page) })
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
	if r.failures == 1 || !IsRefusal(err) {
		r.refusals = 0
		r.refusedSince = time.Now()
	}
	if IsRefusal(err) {
		r.refusals++
	}

	forbidden, stalled := apierrors.IsForbidden(err), isIdleTimeout(err)
	// A Target that can be listed but not watched is polled.
	pollDue := (forbidden || stalled) && time.Since(r.listedAt) > r.PollInterval
	if isExpired(err) || (stalled && !r.watchStalled) || pollDue {
		r.resourceVersion = ""
	}
	r.watchStalled = r.watchStalled || stalled
	if isExpired(err) && r.failures == 1 {
		// An expired resourceVersion is routine, unless it happens again at once.
		r.Handler.Health(Health{})
		return
	}

	refused := r.isRefused(ctx, err)
	wait := loop.Backoff(r.failures, initialBackoff, maxOutageBackoff)
	if refused || forbidden {
		// Only refusals count here, so that an earlier outage does not lengthen the wait for a server that is starting.
		wait = loop.Backoff(r.refusals, initialBackoff, maxRefusalBackoff)
	}
	if seconds, suggested := apierrors.SuggestsClientDelay(err); suggested {
		wait = max(wait, min(time.Duration(seconds)*time.Second, maxRefusalBackoff))
	}
	r.Handler.Health(Health{Err: err, Refused: refused})
	loop.Sleep(ctx, wait)
}

// isRefused reports whether a ready server has repeatedly refused the list. A refused slice is published with no findings.
// A server that is starting may forbid a request, and an unhealthy one fails them all.
func (r *Reflector) isRefused(ctx context.Context, err error) bool {
	failed, ok := errors.AsType[*requestError](err)
	if !ok || failed.verb != "list" || r.refusals < 2 {
		return false
	}
	definite := apierrors.IsForbidden(err) || apierrors.IsNotFound(err) ||
		apierrors.IsMethodNotSupported(err) || apierrors.IsBadRequest(err)
	return (definite || time.Since(r.refusedSince) > refusalThreshold) && r.Client.ready(ctx) == nil
}
