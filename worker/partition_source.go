package worker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxRefetchInterval is the longest wait for an object that stays missing, as one does whose deletion is overdue.
const maxRefetchInterval = time.Second

// partitionInbox tells a partition's evaluator that there is something to read. It is safe for concurrent use.
type partitionInbox struct {
	// events holds at most one readEvent, whose time counts as lag.
	events *eventQueue
	// position is how far the evaluator has read the partition's log.
	position atomic.Int64
}

func (in *partitionInbox) wake(since time.Time) { in.events.put(event{typ: readEvent, at: since}) }

// wakeIfBehind takes the position of the partition's last change.
func (in *partitionInbox) wakeIfBehind(head int64) {
	if head > in.position.Load() {
		in.wake(time.Now())
	}
}

// partitionSource is the objectSource of a partition. It first reads every object, as one list, and then follows the log.
// Each read gives the latest version, and only the evaluator's goroutine reads, so no object can go back to an older one.
type partitionSource struct {
	tracker   *tracker.Tracker
	committer committer
	partition ledger.Partition
	inbox     *partitionInbox
	limiters  listLimiters

	// begun is set once the list has its keys. unlisted holds those that it has not read yet.
	begun    bool
	unlisted []object.Key
	// deleted holds the deletions in the last pages. Their findings are gone by the time of the next read.
	deleted []object.Key

	// missing holds what is left of one round of refetching. rounds counts them until nothing is missing.
	missing   []object.Key
	rounds    int
	refetchAt time.Time
}

// load reads one page for a readEvent, and queues another if there is more.
func (s *partitionSource) load(ctx context.Context, queued []*event) ([]*event, *listPermit, error) {
	if len(queued) == 0 {
		return nil, nil, nil
	}
	since := queued[0].at
	if !s.begun || s.tracker.Listing() {
		// The first read of the log follows the list, for the changes that came meanwhile.
		s.inbox.wake(since)
		return s.listPage(ctx, since)
	}
	var changes ledger.PartitionChanges
	err := s.committer.retry(ctx, func() (err error) {
		changes, err = s.partition.Changes(ctx, s.inbox.position.Load(), s.deleted)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	s.deleted = nil
	events := s.eventsOf(changes.Objects, since)
	if changes.More {
		s.inbox.wake(since)
	} else if len(s.deleted) > 0 {
		s.inbox.wake(time.Now())
	}
	s.inbox.position.Store(changes.Position)
	return events, nil, nil
}

func (s *partitionSource) listPage(ctx context.Context, since time.Time) (events []*event, permit *listPermit, err error) {
	if !s.begun {
		err := s.committer.retry(ctx, func() error {
			keys, position, err := s.partition.Keys(ctx)
			s.unlisted = keys
			s.inbox.position.Store(position)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		s.begun, events = true, []*event{{typ: listBegin, at: since}}
	}
	var objects []object.Raw
	if objects, permit, err = s.readObjects(ctx, s.limiters.audit, &s.unlisted, s.tracker.Restore); err != nil {
		return nil, permit, err
	}
	events = append(events, s.eventsOf(objects, since)...)
	if len(s.unlisted) == 0 {
		events = append(events, &event{typ: listEnd, at: since})
	}
	return events, permit, nil
}

// readObjects reads the first page of some keys, and removes those from them.
func (s *partitionSource) readObjects(
	ctx context.Context, limiter listLimiter, keys *[]object.Key, restore func(key object.Key, constraint, digest string),
) (objects []object.Raw, permit *listPermit, err error) {
	if len(*keys) == 0 {
		return nil, nil, nil
	}
	if permit, err = limiter.acquire(ctx); err != nil {
		return nil, nil, err
	}
	permit.cancelStallTimeout()
	err = s.committer.retry(ctx, func() (err error) {
		objects, err = s.partition.Objects(ctx, *keys, restore)
		return err
	})
	if *keys = (*keys)[len(objects):]; len(*keys) == 0 {
		*keys = nil
	}
	return objects, permit, err
}

// eventsOf also remembers the deletions.
func (s *partitionSource) eventsOf(objects []object.Raw, since time.Time) []*event {
	events := make([]*event, len(objects))
	for i, raw := range objects {
		events[i] = &event{typ: objectEvent, Raw: raw, at: since}
		if raw.Deleted() {
			s.deleted = append(s.deleted, raw.Key)
		}
	}
	return events
}

// refetch reads one page at a time, so that changes do not wait behind a whole round.
func (s *partitionSource) refetch(ctx context.Context, evaluate func(context.Context) error) (retryAt time.Time, err error) {
	if len(s.missing) == 0 {
		switch missing := s.tracker.Missing(); {
		case len(missing) == 0:
			s.rounds, s.refetchAt = 0, time.Time{}
			return time.Time{}, nil
		case time.Now().Before(s.refetchAt):
			return s.refetchAt, nil
		default:
			s.missing = missing
			s.rounds++
		}
	}
	objects, permit, err := s.readObjects(ctx, s.limiters.refetch, &s.missing, nil)
	defer permit.release()
	if err != nil {
		return time.Time{}, err
	}
	// Another version than the tracker's is in the log too, and comes from there.
	for _, raw := range objects {
		s.tracker.Supply(raw, time.Now())
	}
	err = evaluate(ctx)
	s.refetchAt = time.Now().Add(loop.Backoff(s.rounds, refetchInterval, maxRefetchInterval))
	return time.Now(), err
}
