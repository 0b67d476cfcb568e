package worker

import (
	"context"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxRefetchNamespaces is the most namespaces that are listed one by one to refetch objects. For more, the kind is listed again.
const maxRefetchNamespaces = 5

// refetchState is what has been tried to get the objects that the tracker misses.
type refetchState int

const (
	refetchIdle refetchState = iota
	refetchedNamespaces
	awaitingRelist
)

// readerSource is the objectSource of a kind that is evaluated where it is read.
type readerSource struct {
	tracker   *tracker.Tracker
	committer committer
	live      liveReader
	limiters  listLimiters
	// relist asks the reader for a new list, which arrives through the queue.
	relist loop.Notifier

	state     refetchState
	refetchAt time.Time
}

// load fills in the objects of keyEvents, from the feed.
func (s *readerSource) load(ctx context.Context, events []*event) (_ []*event, permit *listPermit, err error) {
	var keys []object.Key
	for _, event := range events {
		switch event.typ {
		case keyEvent:
			keys = append(keys, event.Key)
		case listEnd:
			s.state, s.refetchAt = refetchIdle, time.Now().Add(refetchInterval)
		default:
		}
	}
	if len(keys) == 0 {
		return events, nil, nil
	}
	if s.tracker.Listing() {
		if permit, err = s.limiters.audit.acquire(ctx); err != nil {
			return nil, nil, err
		}
		permit.cancelStallTimeout()
	}
	var objects []object.Raw
	err = s.committer.retry(ctx, func() (err error) {
		objects, err = s.committer.ledger.FeedEntries(ctx, s.committer.claim, keys)
		return err
	})
	if err != nil {
		return nil, permit, err
	}
	for _, event := range events {
		if event.typ == keyEvent {
			event.Raw, objects = objects[0], objects[1:]
		}
	}
	return events, permit, nil
}

// refetch lists the namespaces of the missing objects, if those are few. Otherwise, or if that did not bring the versions
// that the tracker knows, it asks for a new list of the kind.
func (s *readerSource) refetch(ctx context.Context, evaluate func(context.Context) error) (retryAt time.Time, err error) {
	if s.state == awaitingRelist {
		return time.Time{}, nil
	}
	var namespaces []string
	for _, key := range s.tracker.Missing() {
		if len(namespaces) <= maxRefetchNamespaces && !slices.Contains(namespaces, key.Namespace) {
			namespaces = append(namespaces, key.Namespace)
		}
	}
	switch {
	case len(namespaces) == 0:
		s.state = refetchIdle
	case time.Now().Before(s.refetchAt):
		retryAt = s.refetchAt
	case s.state == refetchedNamespaces || len(namespaces) > maxRefetchNamespaces:
		s.state = awaitingRelist
		s.relist.Notify()
	default:
		for i := 0; i < len(namespaces) && err == nil; i++ {
			err = s.refetchNamespace(ctx, namespaces[i], evaluate)
		}
		s.state = refetchedNamespaces
		retryAt = time.Now()
		s.refetchAt = retryAt.Add(refetchInterval)
	}
	return retryAt, err
}

func (s *readerSource) refetchNamespace(ctx context.Context, namespace string, evaluate func(context.Context) error) (fatal error) {
	permit, err := s.limiters.refetch.acquire(ctx)
	if err != nil {
		return err
	}
	defer permit.release()
	// If this list fails, the objects stay missing. That leads to a new list by the reader, which reports the cause.
	_ = s.live.list(ctx, targetOf(s.live.stream, namespace), func(page []object.Raw) error {
		permit.cancelStallTimeout()
		for _, raw := range page {
			s.tracker.Supply(raw, time.Now())
		}
		fatal = evaluate(ctx)
		return fatal
	})
	return fatal
}
