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
	// briefWatch is how soon a watch must end for that to count as a failure.
	briefWatch = time.Second

	firstRetry   = 500 * time.Millisecond
	outageRetry  = 3 * time.Second
	refusalRetry = 30 * time.Second
	// lastingFault is how long a ready server must fail a list before that counts as a refusal.
	lastingFault = 10 * time.Second
)

// Health is the state of a stream.
type Health struct {
	// Following means that a list has ended, and that changes since then arrive.
	Following bool
	Err       error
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

// Stream keeps a Sink informed of the selected objects.
type Stream struct {
	Client *Client
	Target Target
	Sink   Sink
	// Added, unless it is nil, takes the objects that a watch calls new, in place of the Sink.
	Added func(context.Context, object.Raw) error
	// Interval is the time between lists of what cannot be watched.
	Interval time.Duration
	// Relist asks for a new list. It may be nil.
	Relist loop.Bell

	// version is where the watch resumes. It is empty when a list is due.
	version                string
	listedAt, failingSince time.Time
	// denials is how many of the latest failures were the server's refusals.
	failures, denials int
	lastWatch         watchEnd
	// silenced means that a watch has gone silent, and none has been shown to work since.
	silenced bool
}

// watchEnd is how the latest watch since the list has ended.
type watchEnd int

const (
	notWatched watchEnd = iota
	endedOnTime
	interrupted
)

// Run lists, then watches, and backs off after failures, until ctx ends.
func (s *Stream) Run(ctx context.Context) {
	for ctx.Err() == nil {
		err := s.follow(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if s.failures++; s.failures == 1 {
			s.failingSince, s.denials = time.Now(), 0
		}
		if s.denials++; !IsRefusal(err) {
			s.failingSince, s.denials = time.Now(), 0
		}
		// The failures of an outage must not lengthen the wait for a server that is starting.
		refused, wait := s.isRefused(ctx, err), loop.Backoff(s.failures, firstRetry, outageRetry)
		if refused || apierrors.IsForbidden(err) {
			wait = loop.Backoff(s.denials, firstRetry, refusalRetry)
		}
		if seconds, suggested := apierrors.SuggestsClientDelay(err); suggested {
			wait = max(wait, min(time.Duration(seconds)*time.Second, refusalRetry))
		}
		// What can be listed and not watched still gets an answer each interval.
		unwatched := apierrors.IsForbidden(err) || isSilence(err)
		if isExpired(err) || (isSilence(err) && !s.silenced) || (unwatched && time.Since(s.listedAt) > s.Interval) {
			s.version = ""
		}
		s.silenced = s.silenced || isSilence(err)
		if isExpired(err) && s.failures == 1 {
			s.Sink.Health(Health{})
			continue
		}
		s.Sink.Health(Health{Err: err, Refused: refused})
		loop.Sleep(ctx, wait)
	}
}

// isRefused is slow to say so, because a refused slice is published with no findings.
// A server that is starting may forbid a request, and one in trouble fails them all.
func (s *Stream) isRefused(ctx context.Context, err error) bool {
	definite := apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsBadRequest(err)
	failed, _ := errors.AsType[*requestError](err)
	return s.denials > 1 && failed != nil && failed.verb == "list" && (definite || time.Since(s.failingSince) > lastingFault) && s.Client.ready(ctx) == nil
}

func (s *Stream) follow(ctx context.Context) error {
	if s.version != "" && s.lastWatch == interrupted && !s.Client.canResume(ctx, s.Target, s.version) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		s.version = ""
		s.Sink.Health(Health{})
	}
	if s.version == "" {
		if err := s.list(ctx); err != nil {
			return err
		}
	}
	if !s.Target.Watchable || s.version == "" {
		s.version, s.failures = "", 0
		s.Sink.Health(Health{Following: true})
		s.Relist.Wait(ctx, s.Interval)
		return nil
	}

	ctx, cancel := context.WithCancel(ctx)
	asked := make(chan bool)
	go func() {
		select {
		case <-s.Relist:
			cancel()
			asked <- true
		case <-ctx.Done():
			asked <- false
		}
	}()
	err := s.watch(ctx)
	cancel()
	switch {
	case <-asked:
		s.version = ""
	case err != nil:
		return &requestError{verb: "watch", resource: s.Target.Resource, cause: err}
	}
	return nil
}

func (s *Stream) list(ctx context.Context) error {
	if err := s.Sink.BeginList(ctx); err != nil {
		return err
	}
	// This list answers any request that was made before it.
	select {
	case <-s.Relist:
	default:
	}
	version, err := s.Client.list(ctx, s.Target, true, func(page []object.Raw) error { return s.Sink.Objects(ctx, page) })
	if err != nil {
		return err
	}
	s.version, s.listedAt, s.lastWatch = version, time.Now(), notWatched
	s.Sink.EndList()
	return nil
}

// watchLife is how long the server is asked to keep a watch. Its end is the one sign of life that every quiet watch gives,
// so it comes soon: by default after 40 to 55 s, which is also within the idle timeout of common load balancers.
func (s *Stream) watchLife() time.Duration {
	life := s.Client.silence.grace()
	if !s.silenced {
		life = 4*life + rand.N(life*3/2)
	}
	return max(life.Truncate(time.Second), time.Second)
}

// watch returns nil when the server has ended it in the ordinary way.
func (s *Stream) watch(ctx context.Context) error {
	client, life := s.Client.objects, s.watchLife()
	// Changes would be missed for as long as a renewal was throttled.
	if s.lastWatch == endedOnTime {
		client = s.Client.control.RESTClient()
	}
	s.lastWatch = interrupted
	// Retries by client-go would hide that the server was away.
	body, err := newRequest(client, s.Target, "PartialObjectMetadata").
		Param("watch", "true").
		Param("resourceVersion", s.version).
		Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(int(life.Seconds()))).
		MaxRetries(0).
		Stream(ctx)
	if err != nil {
		// A server that was away may come back from a backup.
		if !apierrors.IsForbidden(err) && !apierrors.IsTooManyRequests(err) && !isSilence(err) {
			s.version = ""
		}
		return err
	}
	defer body.Close()
	if !s.silenced {
		s.Sink.Health(Health{Following: true})
	}
	opened, from, decoder := time.Now(), s.version, json.NewDecoder(body)
	for err == nil {
		err = s.nextEvent(ctx, decoder)
	}
	if late := time.Since(opened) - life; errors.Is(err, io.EOF) && late.Abs() < s.Client.silence.grace()/2 {
		s.lastWatch = endedOnTime
	}
	if s.lastWatch == endedOnTime && decoder.InputOffset() == 0 {
		doubt := s.Client.verifyWatches(ctx, s.Target)
		if isSilence(doubt) {
			return doubt
		} else if doubt != nil && time.Since(s.listedAt) > s.Interval/2 {
			// Only lists can be relied on, as for what cannot be watched.
			s.version = ""
		}
	}
	if s.version != from || s.lastWatch == endedOnTime {
		s.silenced = false
	}
	worked := time.Since(opened) > briefWatch || s.version != from || s.lastWatch == endedOnTime
	if worked {
		s.failures = 0
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case !worked:
		return errors.New("the server closed the watch at once")
	}
	return nil
}

func (s *Stream) nextEvent(ctx context.Context, decoder *json.Decoder) error {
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
	raw, version, err := newCutter(s.Target).cut(string(event.Object))
	if err != nil {
		return err
	}
	switch event.Type {
	case watch.Added, watch.Modified:
		if event.Type == watch.Added && s.Added != nil {
			err = s.Added(ctx, raw)
		} else {
			err = s.Sink.Objects(ctx, []object.Raw{raw})
		}
	case watch.Deleted:
		err = s.Sink.Objects(ctx, []object.Raw{{Key: raw.Key}})
	case watch.Bookmark:
	default:
		err = fmt.Errorf("unknown event type %q", event.Type)
	}
	if err == nil {
		s.version = version
	}
	return err
}
