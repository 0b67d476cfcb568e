package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// pollDebounce is the least time between polls, so that a burst of changes in the ledger causes only one.
	pollDebounce = 20 * time.Millisecond
	leaveTimeout = 2 * time.Second
)

// session lasts from joining the pool to leaving it. It polls the ledger, and passes on what has changed.
type session struct {
	workerID, incarnation string
	membership            *ledger.Session
	observer              *pool.Observer
	resolver              *ruleResolver
	// onPoll receives the result of each poll.
	onPoll func(error)

	slices      *sliceSet
	partitions  *partitionPoller
	previews    *previewSet
	costs       *costReporter
	heartbeater *heartbeater

	// revision is that of the plan which the slices follow.
	revision string
}

// endsSession reports whether an error means that the worker must join the pool again.
func endsSession(err error) bool {
	return errors.Is(err, ledger.ErrNewIncarnation) || errors.Is(err, ledger.ErrNotMember) || errors.Is(err, pool.ErrOtherCluster)
}

// Run returns nil when ctx has ended, or the error that has ended the session. In both cases it stops all work and leaves the pool.
func (s *session) Run(ctx context.Context, ledgerChanged loop.Notifier) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.heartbeater.Run(ctx) })
	group.Go(func() error {
		for next := true; next; next = ledgerChanged.WaitDebounced(ctx, pollDebounce, pool.HeartbeatInterval) {
			switch err := s.poll(ctx, group); {
			case endsSession(err):
				return err
			// A feed is fenced when the plan has just changed, which the next poll will see.
			case ctx.Err() == nil && !errors.Is(err, ledger.ErrFenced):
				s.onPoll(err)
			}
		}
		return nil
	})
	err := group.Wait()
	s.slices.metrics.keepOnly(nil)

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = s.membership.Leave(leaving)
	return err
}

// poll reads the plan and the feeds once. It starts new slices and previews in group.
func (s *session) poll(ctx context.Context, group *errgroup.Group) error {
	began := time.Now()
	view, err := s.observer.Read(ctx)
	switch {
	case err != nil:
		return err
	case view.Incarnation != s.incarnation:
		return ledger.ErrNewIncarnation
	case view.Plan == nil:
		return nil
	}
	var next *assignment
	if view.Revision != s.revision {
		owned := slices.DeleteFunc(slices.Clone(view.Slices), func(slice pool.Slice) bool {
			return view.Plan.Shards[slice.Shard].Owner != s.workerID
		})
		problems, err := s.resolver.setPlan(ctx, view, owned)
		if err != nil {
			return err
		}
		next = &assignment{plan: view.Plan, slices: owned, inputsHash: view.InputsHash, problems: problems}
		s.revision = view.Revision
	}
	s.previews.sync(ctx, group, view.Previews)
	s.costs.report(ctx, s.resolver.set.Constraints)
	updates, err := s.resolver.poll(ctx, view.Feeds)
	if next != nil {
		s.slices.assign(ctx, group, *next)
		s.partitions.setSlices(next.slices)
	}
	positions := s.resolver.feeds.positions()
	err = errors.Join(err, s.partitions.poll(ctx, view.Feeds, positions))
	s.slices.updateRules(updates, positions)
	if err == nil {
		s.slices.setPolledAt(began)
	}
	return err
}
