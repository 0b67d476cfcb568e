package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// The server is asked to end a watch after 40 to 55 s. That end is the only sign of life that a quiet watch is sure
	// to give, so it comes soon. It is also within the idle timeout of common load balancers.
	minWatchTimeout, watchTimeoutJitter = 40 * time.Second, 15 * time.Second
	// A watch that ends within minWatchDuration, and has brought nothing, has failed.
	minWatchDuration = time.Second
)

// watchEnd is how the latest watch since the list ended.
type watchEnd int

const (
	notWatched watchEnd = iota
	endedOnTime
	interrupted
)

// watchRequest turns off client-go's retries, which would hide that the server was down.
func (t Target) watchRequest(client rest.Interface, resourceVersion string, timeout time.Duration) *rest.Request {
	return t.request(client, "PartialObjectMetadata").
		Param("watch", "true").
		Param("resourceVersion", resourceVersion).
		Param("timeoutSeconds", strconv.Itoa(int(timeout.Seconds()))).
		MaxRetries(0)
}

// watch makes one watch request. It returns nil if the server ended it normally.
func (r *Reflector) watch(ctx context.Context) error {
	timeout := cmp.Or(r.watchTimeout, (minWatchTimeout + rand.N(watchTimeoutJitter)).Truncate(time.Second))
	if r.watchStalled {
		// A short watch shows sooner that watches work again.
		timeout = replyTimeout
	}
	client := r.Client.objects
	if r.lastWatch == endedOnTime {
		// A renewal skips the rate limit, because changes would go unseen while it waited.
		client = r.Client.control.RESTClient()
	}
	r.lastWatch = interrupted
	body, err := r.Target.watchRequest(client, r.resourceVersion, timeout).Param("allowWatchBookmarks", "true").Stream(ctx)
	if err != nil {
		if !apierrors.IsForbidden(err) && !apierrors.IsTooManyRequests(err) && !isIdleTimeout(err) {
			// The server is down, and may come back from a backup.
			r.resourceVersion = ""
		}
		return err
	}
	defer body.Close()
	if !r.watchStalled {
		r.report(Health{Synced: true})
	}

	bookmark := func() string { return "" }
	if r.lastWatchEmpty && !r.watchStalled {
		bookmark = r.Client.requestBookmark(ctx, r.Target)
	}
	opened, startVersion := time.Now(), r.resourceVersion
	events, items := json.NewDecoder(body), newItemDecoder(r.Target)
	for err == nil {
		err = r.handleEvent(ctx, events, items)
	}
	closed := errors.Is(err, io.EOF)
	if closed && (time.Since(opened)-timeout).Abs() < replyTimeout/2 {
		r.lastWatch = endedOnTime
	}
	r.lastWatchEmpty = r.lastWatch == endedOnTime && events.InputOffset() == 0
	if version := bookmark(); r.lastWatchEmpty {
		if err := r.verifyEmptyWatch(ctx); err != nil {
			return err
		}
		r.skipTo(version)
	}

	switch {
	case r.lastWatch == endedOnTime || r.resourceVersion != startVersion:
		r.watchStalled = false
		r.failureStreak = failureStreak{}
	case time.Since(opened) > minWatchDuration:
		r.failureStreak = failureStreak{}
	case closed:
		return errors.New("the server closed the watch at once")
	}
	if closed {
		return nil
	}
	return err
}

type watchEvent struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

// handleEvent reads one event and passes it to the Handler.
func (r *Reflector) handleEvent(ctx context.Context, events *json.Decoder, items *itemDecoder) error {
	var event watchEvent
	if err := events.Decode(&event); err != nil {
		return err
	}
	if event.Type == watch.Error {
		var status metav1.Status
		if err := json.Unmarshal(event.Object, &status); err != nil {
			return err
		}
		return &apierrors.StatusError{ErrStatus: status}
	}
	if len(event.Object) == 0 {
		return errNoMetadata
	}
	raw, _, err := items.decode(event.Object, 0)
	if err != nil {
		return err
	}
	switch event.Type {
	case watch.Added, watch.Modified:
		err = r.Handler.Event(ctx, event.Type, raw)
	case watch.Deleted:
		err = r.Handler.Event(ctx, event.Type, object.Raw{Key: raw.Key})
	case watch.Bookmark:
	default:
		err = fmt.Errorf("unknown event type %q", event.Type)
	}
	if err == nil {
		r.resourceVersion = gjson.GetBytes(event.Object, "metadata.resourceVersion").Str
	}
	return err
}

// verifyEmptyWatch is for a watch that ended on time without a byte. Either nothing changed, or a proxy drops watch
// events. It returns an idleTimeoutError if no watch gets through.
func (r *Reflector) verifyEmptyWatch(ctx context.Context) error {
	// The server has no watch cache for Events, so it may not answer their probe.
	canProbe := !isEvent(r.Target.Resource)
	if canProbe && r.Client.probeWatch(ctx, r.Target) {
		return nil
	}
	if !r.Client.probeWatch(ctx, Target{Resource: object.Namespaces()}) {
		return idleTimeoutError(replyTimeout)
	}
	// Other watches work, but this one cannot be shown to, as with some aggregated APIs. So the Target is polled as well.
	if canProbe && time.Since(r.listedAt) > r.PollInterval/2 {
		r.resourceVersion = ""
	}
	return nil
}

// probeWatch reports whether watch responses get through. It watches from the oldest resourceVersion, to which the server
// replies at once, with old events or an error. Any reply will do, and also covers the resource's other watches for a while.
func (c *Client) probeWatch(ctx context.Context, target Target) bool {
	const validFor = 30 * time.Second
	c.mu.Lock()
	verifiedAt := c.watchVerifiedAt[target.Resource]
	c.mu.Unlock()
	if time.Since(verifiedAt) < validFor {
		return true
	}
	body, err := target.watchRequest(c.control.RESTClient(), "1", replyTimeout/2).Stream(ctx)
	if err == nil {
		defer body.Close()
		_, err = io.CopyN(io.Discard, body, 1)
	}
	if errors.Is(err, io.EOF) || isIdleTimeout(err) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchVerifiedAt[target.Resource] = time.Now()
	return true
}
