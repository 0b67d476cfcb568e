package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// minWatchDuration is how soon a watch must end for that to count as a failure.
	minWatchDuration = time.Second

	initialBackoff    = 500 * time.Millisecond
	maxOutageBackoff  = 3 * time.Second
	maxRefusalBackoff = 30 * time.Second
	// refusalThreshold is how long a ready server must fail a list before that counts as a refusal.
	refusalThreshold = 10 * time.Second
)

// Health is the state of a stream.
type Health struct {
	// Synced means that a list has ended, and that changes since then arrive.
	Synced bool
	Err    error
	// Refused means that the list is not going to succeed until someone steps in.
	Refused bool
}

// Sink receives a stream. An error from it ends the stream's current request.
type Sink interface {
	// BeginList may block, to limit how many lists run at once. It is followed by
	// EndList, or by a Health with an error.
	BeginList(ctx context.Context) error
	// Objects takes a page of a list, or a change. It may block, to slow the stream.
	Objects(ctx context.Context, objects []object.Raw) error
	EndList()
	Health(Health)
}

// Reflector keeps a Sink informed of the selected objects.
type Reflector struct {
	Client *Client
	Target Target
	Sink   Sink
	// Added, unless it is nil, takes the objects that a watch calls new, in place of the Sink.
	Added func(context.Context, object.Raw) error
	// PollInterval is the time between lists of what cannot be watched.
	PollInterval time.Duration
	// Relist asks for a new list. It may be nil.
	Relist loop.Notifier

	// resourceVersion is where the watch resumes. It is empty when a list is due.
	resourceVersion        string
	listedAt, failingSince time.Time
	// refusals is how many of the latest failures were the server's refusals.
	failures, refusals int
	lastWatch          watchEnd
	// watchStalled means that a watch has gone silent, and none has been shown to work since.
	watchStalled bool
}

// watchEnd is how the latest watch since the list has ended.
type watchEnd int

const (
	notWatched watchEnd = iota
	endedOnTime
	interrupted
)

// Run lists, then watches, and backs off after failures, until ctx ends.
func (r *Reflector) Run(ctx context.Context) {
	for ctx.Err() == nil {
		err := r.listAndWatch(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if r.failures++; r.failures == 1 {
			r.failingSince, r.refusals = time.Now(), 0
		}
		if r.refusals++; !IsRefusal(err) {
			r.failingSince, r.refusals = time.Now(), 0
		}
		// The failures of an outage must not lengthen the wait for a server that is starting.
		refused, wait := r.isRefused(ctx, err), loop.Backoff(r.failures, initialBackoff, maxOutageBackoff)
		if refused || apierrors.IsForbidden(err) {
			wait = loop.Backoff(r.refusals, initialBackoff, maxRefusalBackoff)
		}
		if seconds, suggested := apierrors.SuggestsClientDelay(err); suggested {
			wait = max(wait, min(time.Duration(seconds)*time.Second, maxRefusalBackoff))
		}
		// What can be listed and not watched still gets an answer each interval.
		unwatched := apierrors.IsForbidden(err) || isIdleTimeout(err)
		if isExpired(err) || (isIdleTimeout(err) && !r.watchStalled) || (unwatched && time.Since(r.listedAt) > r.PollInterval) {
			r.resourceVersion = ""
		}
		r.watchStalled = r.watchStalled || isIdleTimeout(err)
		if isExpired(err) && r.failures == 1 {
			r.Sink.Health(Health{})
			continue
		}
		r.Sink.Health(Health{Err: err, Refused: refused})
		loop.Sleep(ctx, wait)
	}
}

// isRefused is slow to say so, because a refused slice is published with no findings.
// A server that is starting may forbid a request, and one in trouble fails them all.
func (r *Reflector) isRefused(ctx context.Context, err error) bool {
	definite := apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsBadRequest(err)
	failed, _ := errors.AsType[*requestError](err)
	return r.refusals > 1 && failed != nil && failed.verb == "list" && (definite || time.Since(r.failingSince) > refusalThreshold) && r.Client.ready(ctx) == nil
}

func (r *Reflector) listAndWatch(ctx context.Context) error {
	if r.resourceVersion != "" && r.lastWatch == interrupted && !r.Client.canResume(ctx, r.Target, r.resourceVersion) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r.resourceVersion = ""
		r.Sink.Health(Health{})
	}
	if r.resourceVersion == "" {
		if err := r.list(ctx); err != nil {
			return err
		}
	}
	if !r.Target.Watchable || r.resourceVersion == "" {
		r.resourceVersion, r.failures = "", 0
		r.Sink.Health(Health{Synced: true})
		r.Relist.Wait(ctx, r.PollInterval)
		return nil
	}

	ctx, cancel := context.WithCancel(ctx)
	asked := make(chan bool)
	go func() {
		select {
		case <-r.Relist:
			cancel()
			asked <- true
		case <-ctx.Done():
			asked <- false
		}
	}()
	err := r.watch(ctx)
	cancel()
	switch {
	case <-asked:
		r.resourceVersion = ""
	case err != nil:
		return &requestError{verb: "watch", resource: r.Target.Resource, cause: err}
	}
	return nil
}

func (r *Reflector) list(ctx context.Context) error {
	if err := r.Sink.BeginList(ctx); err != nil {
		return err
	}
	// This list answers any request that was made before it.
	select {
	case <-r.Relist:
	default:
	}
	version, err := r.Client.list(ctx, r.Target, true, func(page []object.Raw) error { return r.Sink.Objects(ctx, page) })
	if err != nil {
		return err
	}
	r.resourceVersion, r.listedAt, r.lastWatch = version, time.Now(), notWatched
	r.Sink.EndList()
	return nil
}

// watchTimeout is how long the server is asked to keep a watch. Its end is the one sign of life that every quiet watch gives,
// so it comes soon: by default after 40 to 55 s, which is also within the idle timeout of common load balancers.
func (r *Reflector) watchTimeout() time.Duration {
	life := r.Client.transport.shortTimeout()
	if !r.watchStalled {
		life = 4*life + rand.N(life*3/2)
	}
	return max(life.Truncate(time.Second), time.Second)
}

// watch returns nil when the server has ended it in the ordinary way.
func (r *Reflector) watch(ctx context.Context) error {
	client, life := r.Client.objects, r.watchTimeout()
	// Changes would be missed for as long as a renewal was throttled.
	if r.lastWatch == endedOnTime {
		client = r.Client.control.RESTClient()
	}
	r.lastWatch = interrupted
	// Retries by client-go would hide that the server was away.
	body, err := newRequest(client, r.Target, "PartialObjectMetadata").
		Param("watch", "true").
		Param("resourceVersion", r.resourceVersion).
		Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(int(life.Seconds()))).
		MaxRetries(0).
		Stream(ctx)
	if err != nil {
		// A server that was away may come back from a backup.
		if !apierrors.IsForbidden(err) && !apierrors.IsTooManyRequests(err) && !isIdleTimeout(err) {
			r.resourceVersion = ""
		}
		return err
	}
	defer body.Close()
	if !r.watchStalled {
		r.Sink.Health(Health{Synced: true})
	}
	opened, from, decoder := time.Now(), r.resourceVersion, json.NewDecoder(body)
	for err == nil {
		err = r.nextEvent(ctx, decoder)
	}
	if late := time.Since(opened) - life; errors.Is(err, io.EOF) && late.Abs() < r.Client.transport.shortTimeout()/2 {
		r.lastWatch = endedOnTime
	}
	if r.lastWatch == endedOnTime && decoder.InputOffset() == 0 {
		doubt := r.Client.verifyWatches(ctx, r.Target)
		if isIdleTimeout(doubt) {
			return doubt
		} else if doubt != nil && time.Since(r.listedAt) > r.PollInterval/2 {
			// Only lists can be relied on, as for what cannot be watched.
			r.resourceVersion = ""
		}
	}
	if r.resourceVersion != from || r.lastWatch == endedOnTime {
		r.watchStalled = false
	}
	worked := time.Since(opened) > minWatchDuration || r.resourceVersion != from || r.lastWatch == endedOnTime
	if worked {
		r.failures = 0
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case !worked:
		return errors.New("the server closed the watch at once")
	}
	return nil
}

func (r *Reflector) nextEvent(ctx context.Context, decoder *json.Decoder) error {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := decoder.Decode(&event); err != nil {
		return err
	}
	if event.Type == watch.Error {
		var status metav1.Status
		if err := json.Unmarshal(event.Object, &status); err != nil {
			return err
		}
		return &apierrors.StatusError{ErrStatus: status}
	}
	raw, version, err := newItemDecoder(r.Target).decode(string(event.Object))
	if err != nil {
		return err
	}
	switch event.Type {
	case watch.Added, watch.Modified:
		if event.Type == watch.Added && r.Added != nil {
			err = r.Added(ctx, raw)
		} else {
			err = r.Sink.Objects(ctx, []object.Raw{raw})
		}
	case watch.Deleted:
		err = r.Sink.Objects(ctx, []object.Raw{{Key: raw.Key}})
	case watch.Bookmark:
	default:
		err = fmt.Errorf("unknown event type %q", event.Type)
	}
	if err == nil {
		r.resourceVersion = version
	}
	return err
}
