package coordinator

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Waits before a failed census is taken again.
const (
	initialCensusBackoff = time.Second
	maxCensusBackoff     = 30 * time.Second
)

// census is a census of one kind. It finds the objects whose Namespace was gone
// before the watch on Namespaces began.
type census struct {
	// lists is how often Namespaces had been listed when it began.
	lists    int
	failures int
	// done is closed once the fields below it are set.
	done    chan struct{}
	counts  map[string]int
	err     error
	retryAt time.Time

	added bool
	// storedFor is the layout for which the ledger's namespaces were added too.
	storedFor string
}

// forgetCensuses is for when their results may not have reached the ledger.
func (s *splitter) forgetCensuses() { clear(s.censuses) }

func (s *splitter) look() {
	if s.namespaces != nil {
		departed := s.seen.Deleted
		s.seen = s.namespaces.Snapshot()
		s.seen.Deleted = append(departed, s.seen.Deleted...)
	}
}

// census returns a kind's census, or nil while it is being taken.
func (s *splitter) census(ctx context.Context, stream *pool.Stream) (*census, error) {
	if s.namespaces == nil {
		s.namespaces = s.client.NewInformer(ctx, kube.Target{Resource: object.Namespaces(), MetadataOnly: true}, s.changed)
		for deadline := time.Now().Add(censusWait); !s.seen.Synced && s.seen.Err == nil && time.Now().Before(deadline); s.look() {
			loop.Sleep(ctx, debounce)
		}
	}
	if !s.seen.Synced {
		return nil, s.seen.Err
	}
	current := s.censuses[stream.ID()]
	switch {
	case current == nil || current.lists != s.seen.Lists:
		current = s.begin(ctx, stream, 0)
	case current.finished() && current.err != nil && time.Now().After(current.retryAt):
		current = s.begin(ctx, stream, current.failures+1)
	}
	if !current.finished() {
		return nil, nil
	}
	if current.err != nil {
		return nil, current.err
	}
	return current, nil
}

func (s *splitter) begin(ctx context.Context, stream *pool.Stream, failures int) *census {
	begun := &census{lists: s.seen.Lists, failures: failures, done: make(chan struct{})}
	s.censuses[stream.ID()] = begun
	target := kube.Select(stream.Resource, stream.Selection)
	s.running.Go(func() {
		defer s.changed.Notify()
		defer close(begun.done)
		begun.counts, begun.err = s.client.Census(ctx, target)
		begun.retryAt = time.Now().Add(loop.Backoff(failures+1, initialCensusBackoff, maxCensusBackoff))
	})
	loop.Notifier(begun.done).Wait(ctx, censusWait)
	return begun
}

func (c *census) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *census) addTo(plan *pool.Plan, stream *pool.Stream, sizes sizes) {
	c.added = true
	stream.Namespaces = union(stream.Namespaces, slices.Collect(maps.Keys(c.counts)))
	for namespace, count := range c.counts {
		sizes[plan.SliceOf(stream, namespace).ID] = count
	}
}
