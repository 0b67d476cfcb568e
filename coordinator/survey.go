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
	firstResurvey = time.Second
	lastResurvey  = 30 * time.Second
)

// survey is a census of one kind. It finds the objects whose Namespace was gone
// before the watch on Namespaces began.
type survey struct {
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

// forgetSurveys is for when their results may not have reached the ledger.
func (s *splitter) forgetSurveys() { clear(s.surveys) }

func (s *splitter) look() {
	if s.namespaces != nil {
		departed := s.seen.Departed
		s.seen = s.namespaces.Look()
		s.seen.Departed = append(departed, s.seen.Departed...)
	}
}

// survey returns a kind's census, or nil while it is being taken.
func (s *splitter) survey(ctx context.Context, stream *pool.Stream) (*survey, error) {
	if s.namespaces == nil {
		s.namespaces = s.client.NewMirror(ctx, kube.Target{Resource: object.Namespaces(), MetadataOnly: true}, s.changed)
		for deadline := time.Now().Add(patience); !s.seen.Following && s.seen.Err == nil && time.Now().Before(deadline); s.look() {
			loop.Sleep(ctx, breather)
		}
	}
	if !s.seen.Following {
		return nil, s.seen.Err
	}
	current := s.surveys[stream.ID()]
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

func (s *splitter) begin(ctx context.Context, stream *pool.Stream, failures int) *survey {
	begun := &survey{lists: s.seen.Lists, failures: failures, done: make(chan struct{})}
	s.surveys[stream.ID()] = begun
	target := kube.Select(stream.Resource, stream.Selection)
	s.running.Go(func() {
		defer s.changed.Ring()
		defer close(begun.done)
		begun.counts, begun.err = s.client.Census(ctx, target)
		begun.retryAt = time.Now().Add(loop.Backoff(failures+1, firstResurvey, lastResurvey))
	})
	loop.Bell(begun.done).Wait(ctx, patience)
	return begun
}

func (s *survey) finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *survey) addTo(plan *pool.Plan, stream *pool.Stream, sizes sizes) {
	s.added = true
	stream.Namespaces = union(stream.Namespaces, slices.Collect(maps.Keys(s.counts)))
	for namespace, count := range s.counts {
		sizes[plan.SliceOf(stream, namespace).ID] = count
	}
}
