package coordinator

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// surveyWait is how long planning waits for sizes or for a census.
	// An answer in time spares a worker from listing a slice that is about to be split.
	surveyWait = time.Second
	// concurrentCounts bounds the requests for sizes.
	concurrentCounts = 8

	initialCensusBackoff = time.Second
	maxCensusBackoff     = 30 * time.Second
)

// surveyor answers the planner's Requests. It is not safe for concurrent use.
type surveyor struct {
	client  *kube.Client
	changed loop.Notifier

	// informer watches Namespaces. It is nil until a census is requested.
	informer   *kube.Informer
	namespaces kube.Snapshot
	sizes      map[string]int
	censuses   map[string]*census
	running    sync.WaitGroup
}

type census struct {
	planner.Census
	// task is nil once its result is in Census.
	task *task[map[string]int]
	// lists is how often Namespaces had been listed when the census began. A relist may have missed one, so it is taken again.
	lists    int
	failures int
	retryAt  time.Time
}

func (s *surveyor) close() {
	if s.informer != nil {
		s.informer.Close()
	}
	s.running.Wait()
}

func (s *surveyor) readNamespaces() {
	if s.informer != nil {
		deleted := s.namespaces.Deleted
		s.namespaces = s.informer.Snapshot()
		s.namespaces.Deleted = append(deleted, s.namespaces.Deleted...)
	}
}

// survey returns the answers so far.
func (s *surveyor) survey() planner.Survey {
	censuses := make(map[string]planner.Census, len(s.censuses))
	for id, c := range s.censuses {
		if t := c.task; t.finished() {
			c.task, c.Counts = nil, t.result
			if t.err != nil {
				c.Census = failedCensus(t.err)
				c.retryAt = time.Now().Add(loop.Backoff(c.failures+1, initialCensusBackoff, maxCensusBackoff))
			}
		}
		censuses[id] = c.Census
	}
	return planner.Survey{
		Sizes: s.sizes, Censuses: censuses, Unsynced: failedCensus(s.namespaces.Err),
		Namespaces: s.namespaces.Objects, NamespacesSynced: s.namespaces.Synced, DeletedNamespaces: s.namespaces.Deleted,
	}
}

func failedCensus(err error) planner.Census {
	return planner.Census{Err: err, Refused: kube.IsRefusal(err)}
}

// fetch works on the requests of a round that began at some time, and reports whether the survey may have changed.
// It returns as soon as an answer could make the remaining requests needless.
func (s *surveyor) fetch(ctx context.Context, term *ledger.Term, requests planner.Requests, began time.Time) (changed bool, err error) {
	switch {
	case len(requests.Sizes) > 0:
		s.count(ctx, requests.Sizes)
		return true, nil
	case len(requests.Censuses) > 0 && s.informer == nil:
		s.informer = s.client.NewInformer(ctx, kube.Target{Resource: object.Namespaces(), MetadataOnly: true}, s.changed)
		for deadline := time.Now().Add(surveyWait); !s.namespaces.Synced && s.namespaces.Err == nil && time.Now().Before(deadline); {
			loop.Sleep(ctx, debounce)
			s.readNamespaces()
		}
		return true, nil
	case !s.namespaces.Synced:
		return false, nil
	}
	for _, stream := range requests.Censuses {
		switch c := s.censuses[stream.ID()]; {
		case c == nil || c.lists != s.namespaces.Lists:
			s.startCensus(ctx, stream, 0)
		case c.Err != nil && began.After(c.retryAt):
			s.startCensus(ctx, stream, c.failures+1)
		case slices.Contains(requests.LedgerNamespaces, stream):
			c.LedgerEpoch = stream.Epoch
			if c.LedgerNamespaces, err = term.Namespaces(ctx, stream.Kind, stream.SelectionKey); err != nil {
				return false, err
			}
		default:
			continue
		}
		if !stream.Split {
			return true, nil
		}
		changed = true
	}
	return changed, nil
}

func (s *surveyor) count(ctx context.Context, all []pool.Slice) {
	ctx, cancel := context.WithTimeout(ctx, surveyWait)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(concurrentCounts)
	counts := make([]int, len(all))
	for i, slice := range all {
		group.Go(func() (err error) {
			counts[i], err = s.client.Count(ctx, kube.Select(slice.Stream.Resource, slice.Stream.Selection))
			return err
		})
	}
	// A kind that gave no answer counts as empty until its worker reports.
	_ = group.Wait()
	for i, slice := range all {
		s.sizes[slice.ID] = counts[i]
	}
}

func (s *surveyor) startCensus(ctx context.Context, stream *pool.Stream, failures int) {
	target := kube.Select(stream.Resource, stream.Selection)
	s.running.Add(1)
	t := startTask(s.changed, func() (map[string]int, error) {
		defer s.running.Done()
		return s.client.Census(ctx, target)
	})
	s.censuses[stream.ID()] = &census{task: t, lists: s.namespaces.Lists, failures: failures}
	t.wait(surveyWait)
}

// endRound forgets the answers that a plan has used up, and the censuses that it no longer requests.
func (s *surveyor) endRound(requests planner.Requests) {
	clear(s.sizes)
	s.namespaces.Deleted = nil
	kept := map[string]*census{}
	for _, stream := range requests.Censuses {
		if c := s.censuses[stream.ID()]; c != nil {
			c.Census = c.AfterPlan(s.namespaces.Synced)
			kept[stream.ID()] = c
		}
	}
	s.censuses = kept
}
