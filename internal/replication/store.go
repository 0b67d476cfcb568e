package replication

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/ledger/feed"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Store follows the replicated feeds. It is safe for concurrent use.
type Store struct {
	ledger     *ledger.Ledger
	observer   *pool.Observer
	views      []View
	log        *slog.Logger
	pollErrors loop.ErrorTracker

	wake  loop.Notifier
	state atomic.Pointer[State]

	mu sync.Mutex
	// nextPoll is closed at the end of the next poll to begin.
	nextPoll chan struct{}

	// The rest belongs to Run.
	stateBuilder
	// saved is the ledger's last good texts, as read in the incarnation savedIn.
	saved   map[string]string
	savedIn string
}

// NewStore returns a Store whose State is unresolved.
func NewStore(l *ledger.Ledger, settings *Settings, log *slog.Logger) *Store {
	s := &Store{
		ledger: l, observer: pool.NewObserver(l, ledger.ReadOptions{}), views: settings.AllViews(), log: log,
		wake: loop.NewNotifier(), nextPoll: make(chan struct{}),
		stateBuilder: stateBuilder{sources: map[string]*source{}, policies: newModuleStore(log)},
	}
	s.state.Store(s.build(context.Background(), s.views, &State{}, true))
	return s
}

// Current returns the latest State.
func (s *Store) Current() *State { return s.state.Load() }

// Refresh returns a State that, unless it is stale, is no older than anything that any
// process on this ledger had before the call.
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
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() { s.ledger.Listen(ctx, s.wake, ledger.TopicPlan, ledger.TopicFeeds) })
	for next := true; next; next = s.wake.Wait(ctx, pool.HeartbeatInterval) {
		s.mu.Lock()
		polled := s.nextPoll
		s.nextPoll = make(chan struct{})
		s.mu.Unlock()

		stale, err := s.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		if !ledger.IsTerminal(err) {
			s.pollErrors.Set(s.log, "following the replicated feeds", err)
		}
		if last := s.Current(); s.changed || last.Stale != stale {
			next := s.build(ctx, s.views, last, stale)
			if ctx.Err() != nil {
				return
			}
			s.state.Store(next)
			s.logProblems(last)
			last.superseded.at = time.Now()
			close(last.superseded.done)
		}
		close(polled)
	}
}

func (s *Store) logProblems(last *State) {
	for _, problem := range s.Current().Problems {
		if !slices.Contains(last.Problems, problem) {
			s.log.Warn(string(problem.Severity), "subject", problem.Subject.String(), "problem", problem.Message)
		}
	}
}

func (s *Store) poll(ctx context.Context) (stale bool, err error) {
	view, err := s.observer.Read(ctx)
	switch {
	case err != nil:
		return true, err
	case view.Plan == nil || view.Plan.Replication == nil:
		return true, nil
	}
	if s.savedIn != view.Incarnation {
		if s.saved, err = s.ledger.LastGood(ctx, view.Incarnation); err != nil {
			return true, err
		}
		s.savedIn = view.Incarnation
		s.policies.restoreLastGood(ctx, s.saved)
	}
	s.updateSources(view.Plan.Replication)
	stale = view.Plan.Replication.Unresolved
	for _, followed := range s.sources {
		stream := view.Plan.Stream(followed.Stream)
		if stream == nil || stream.FeedState != pool.FeedSynced {
			stale = stale || (followed.synced && stream != nil && stream.FeedState == pool.FeedPending)
			continue
		}
		err = errors.Join(err, s.pollSource(ctx, followed, ledger.Feed{Incarnation: view.Incarnation, Stream: stream.ID(), Token: stream.Feed}, view.Feeds))
	}
	return stale || err != nil, err
}

// updateSources follows the planned sources. It drops others only once the plan is sure of that.
func (s *Store) updateSources(replication *pool.Replication) {
	planned := map[string]bool{}
	for _, wanted := range replication.Sources {
		id := wanted.ID()
		if planned[id] = true; s.sources[id] == nil {
			s.sources[id] = &source{follower: feed.NewFollower(s.ledger), documents: map[string]*Document{}, configMaps: map[object.Key]*ConfigMap{}}
			s.changed = true
		}
		s.changed = s.changed || s.sources[id].Optional != wanted.Optional
		s.sources[id].Source = wanted
	}
	if !replication.Unresolved && (!s.resolved || len(s.sources) > len(planned)) {
		maps.DeleteFunc(s.sources, func(id string, _ *source) bool { return !planned[id] })
		s.resolved, s.changed = true, true
	}
}

func (s *Store) pollSource(ctx context.Context, followed *source, whole ledger.Feed, stamps map[string]string) error {
	changes, err := followed.follower.Poll(ctx, whole, stamps[whole.Stream])
	if err != nil || (followed.synced && len(changes) == 0) {
		return err
	}
	if followed.Role == pool.RoleObjects {
		err = followed.applyObjects(changes, s.views)
	} else {
		err = followed.applyConfigMaps(changes, func(name string) string { return s.saved[name] })
		s.configMapsChanged = true
	}
	if followed.synced, s.changed = err == nil, true; err != nil {
		followed.follower.Reset()
		clear(followed.documents)
		clear(followed.configMaps)
	}
	return err
}
