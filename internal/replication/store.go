package replication

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/ledger/feed"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Store keeps a Builder up to date with the plan and the feeds in the ledger. It is safe for concurrent use.
type Store struct {
	ledger *ledger.Ledger
	log    *slog.Logger
	wake   loop.Notifier

	mu sync.Mutex
	// nextPoll is closed at the end of the next poll to begin.
	nextPoll chan struct{}

	// The fields below belong to Run, apart from builder.Current.
	builder    *Builder
	observer   *pool.Observer
	pollErrors loop.ErrorTracker
	// followers is keyed by source ID.
	followers map[string]*feed.Follower
	// restoredFrom is the incarnation of the ledger whose last good texts the builder has been given.
	restoredFrom string
}

// NewStore returns a Store whose first State is stale and unresolved.
func NewStore(l *ledger.Ledger, settings *Settings, log *slog.Logger) *Store {
	return &Store{
		ledger: l, log: log, wake: loop.NewNotifier(), nextPoll: make(chan struct{}),
		builder:   NewBuilder(settings, tryInChild(), log),
		observer:  pool.NewObserver(l, ledger.ReadOptions{}),
		followers: map[string]*feed.Follower{},
	}
}

// Current returns the latest State.
func (s *Store) Current() *State { return s.builder.Current() }

// Refresh waits for a new poll of the ledger. Unless it is stale, the State that it returns is at least
// as new as any that another process had before the call.
func (s *Store) Refresh(ctx context.Context) (*State, error) {
	s.mu.Lock()
	polled := s.nextPoll
	s.mu.Unlock()
	s.wake.Notify()
	select {
	case <-polled:
		return s.Current(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Run follows the ledger until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.ledger.Listen(ctx, s.wake, ledger.TopicPlan, ledger.TopicFeeds) })
	for ; ctx.Err() == nil; s.wake.Wait(ctx, pool.HeartbeatInterval) {
		s.mu.Lock()
		polled := s.nextPoll
		s.nextPoll = make(chan struct{})
		s.mu.Unlock()

		stale, err := s.poll(ctx)
		s.builder.Build(ctx, stale)
		if ctx.Err() != nil {
			return
		}
		if !ledger.IsTerminal(err) {
			s.pollErrors.Set(s.log, "following the replicated feeds", err)
		}
		close(polled)
	}
}

// poll hands the builder all that is new in the ledger. stale means that some of it could not be read.
func (s *Store) poll(ctx context.Context) (stale bool, err error) {
	view, err := s.observer.Read(ctx)
	if err != nil || view.Plan == nil || view.Plan.Replication == nil {
		return true, err
	}
	if s.restoredFrom != view.Incarnation {
		saved, err := s.ledger.LastGood(ctx, view.Incarnation)
		if err != nil {
			return true, err
		}
		s.builder.restoreLastGood(ctx, saved)
		s.restoredFrom = view.Incarnation
	}
	s.builder.SetSources(view.Plan.Replication)
	maps.DeleteFunc(s.followers, func(id string, _ *feed.Follower) bool { return s.builder.sources[id] == nil })
	stale = view.Plan.Replication.Unresolved
	for id, source := range s.builder.sources {
		switch stream := view.Plan.Stream(source.Stream); {
		case stream == nil:
		case stream.FeedState == pool.FeedSynced:
			synced := ledger.Feed{Incarnation: view.Incarnation, Stream: stream.ID(), Token: stream.Feed}
			err = errors.Join(err, s.pollSource(ctx, id, synced, view.Feeds[synced.Stream]))
		case stream.FeedState == pool.FeedPending && source.synced:
			// The feed is being rebuilt, so what was read from it earlier may be out of date.
			stale = true
		}
	}
	return stale || err != nil, err
}

func (s *Store) pollSource(ctx context.Context, id string, synced ledger.Feed, stamp string) error {
	if s.followers[id] == nil {
		s.followers[id] = feed.NewFollower(s.ledger)
	}
	changes, err := s.followers[id].Poll(ctx, synced, stamp)
	if err != nil {
		return err
	}
	if err = s.builder.Apply(id, changes); err != nil {
		// The builder has dropped the source's objects, so the next poll must read them all again.
		delete(s.followers, id)
	}
	return err
}
