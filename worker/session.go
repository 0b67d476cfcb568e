package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// pollDebounce is the least time between polls, so that a burst of news makes one.
	pollDebounce = 20 * time.Millisecond
	// leaveTimeout bounds the request to leave.
	leaveTimeout = 2 * time.Second
)

// session is one membership, and the slices held under it.
type session struct {
	*Worker
	membership  *ledger.Session
	incarnation string
	// end stops the session, with the reason.
	end context.CancelCauseFunc
	// progressed asks for an early heartbeat.
	progressed loop.Notifier
	running    sync.WaitGroup
	// revision and owned are those of the plan last followed. Only serve uses them.
	revision string
	owned    []pool.Slice
	// previews holds, by ID, what stops the work on each. Only serve uses it and account.
	previews map[string]context.CancelFunc
	account  account

	mu      sync.Mutex
	runners map[string]*runner
	basis   string
	// polledAt is when the plan and the feeds were last known to be current.
	polledAt time.Time
	problems []finding.Problem
}

// serve returns why the session has ended.
func (s *session) serve(outer context.Context, news loop.Notifier) error {
	ctx, end := context.WithCancelCause(outer)
	s.end = end
	s.running.Go(func() { s.beat(ctx) })
	for next := true; next; next = news.WaitDebounced(ctx, pollDebounce, pool.HeartbeatInterval) {
		if err := s.poll(ctx); !s.endsSession(err) && !errors.Is(err, ledger.ErrFenced) && ctx.Err() == nil {
			s.trouble.Set(s.config.Log, "the worker", err)
		}
	}
	s.running.Wait()
	s.metrics.keepOnly(nil)

	leaving, cancel := context.WithTimeout(context.WithoutCancel(outer), leaveTimeout)
	defer cancel()
	_ = s.membership.Leave(leaving)
	return context.Cause(ctx)
}

// endsSession ends the session if the error calls for that.
func (s *session) endsSession(err error) bool {
	final := errors.Is(err, ledger.ErrNewIncarnation) || errors.Is(err, ledger.ErrNotMember) || errors.Is(err, pool.ErrOtherCluster)
	if final {
		s.end(err)
	}
	return final
}

// poll follows the plan and the feeds.
func (s *session) poll(ctx context.Context) error {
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
	replanned := view.Revision != s.revision
	if replanned {
		s.owned = slices.DeleteFunc(slices.Clone(view.Slices), func(slice pool.Slice) bool {
			return view.Plan.Shards[slice.Shard].Owner != s.config.ID
		})
		if err := s.briefer.adopt(ctx, view, s.owned); err != nil {
			return err
		}
		s.revision = view.Revision
	}
	s.followPreviews(ctx, view.Previews)
	s.postCosts(ctx)
	briefings, err := s.briefer.poll(ctx, view.Feeds)

	s.mu.Lock()
	defer s.mu.Unlock()
	if replanned {
		s.reconcile(ctx, view.Plan)
		s.basis, s.problems = view.InputsHash, s.briefer.problems
		s.progressed.Notify()
	}
	s.brief(briefings)
	if err == nil {
		s.polledAt = began
	}
	return err
}

// reconcile stops the slices that have gone, and starts the new ones.
func (s *session) reconcile(ctx context.Context, plan *pool.Plan) {
	runners := make(map[string]*runner, len(s.owned))
	for _, slice := range s.owned {
		if r := s.runners[slice.ID]; r != nil && r.claim == plan.Claim(slice) {
			runners[slice.ID] = r
			delete(s.runners, slice.ID)
		}
	}
	for r := range maps.Values(s.runners) {
		r.stop()
	}
	for _, slice := range s.owned {
		if runners[slice.ID] == nil {
			runners[slice.ID] = s.start(ctx, slice, plan.Claim(slice))
		}
	}
	s.runners = runners
	s.metrics.keepOnly(s.owned)
}

func (s *session) brief(briefings map[string]ruleUpdate) {
	if len(briefings) == 0 {
		return
	}
	for _, r := range s.runners {
		if news, found := briefings[r.streamID]; found {
			r.desk.brief(news)
		}
	}
}
