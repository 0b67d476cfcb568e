package coordinator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	// censusWait is how long a round waits for sizes or a census. An answer in time
	// spares a worker from starting on a slice that is about to be split.
	censusWait = time.Second
	// heavyShare is the part of a fair share above which a shard is split though no worker is idle.
	heavyShare = 1.2
	// minSplitShare is the part of a fair share below which a kind stays whole, unless a worker
	// is idle. It would cost a watch for each namespace, and hardly lighten its shard.
	minSplitShare = 0.25
	// namespaceGracePeriod is how long a slice is kept after its Namespace, before its being empty is believed.
	namespaceGracePeriod = 2 * pool.LivenessTimeout
	// concurrentCounts bounds the requests for sizes.
	concurrentCounts = 8
)

// splitter divides heavy kinds by namespace, and keeps a slice for every namespace
// that may hold their objects or findings.
type splitter struct {
	client  *kube.Client
	changed loop.Notifier

	// namespaces is nil until a kind is to be split.
	namespaces *kube.Informer
	seen       kube.Snapshot
	censuses   map[string]*census
	// vanished holds when each slice was first found without its Namespace, by ID.
	vanished map[string]time.Time
	running  sync.WaitGroup
}

func newSplitter(client *kube.Client, changed loop.Notifier) *splitter {
	return &splitter{client: client, changed: changed, censuses: map[string]*census{}}
}

func (s *splitter) close() {
	if s.namespaces != nil {
		s.namespaces.Close()
	}
	s.running.Wait()
}

func (s *splitter) divide(ctx context.Context, term *ledger.Term, view pool.View, plan *pool.Plan, sizes sizes, workers int) error {
	s.look()
	defer func() { s.seen.Deleted = nil }()
	if workers > 1 {
		s.count(ctx, plan, sizes)
	}
	considered := splitHeavy(plan, sizes, workers, func(stream *pool.Stream) (*census, error) { return s.census(ctx, stream) })
	vanished := map[string]time.Time{}
	for i := range plan.Streams {
		if stream := &plan.Streams[i]; stream.Split {
			considered[stream.ID()] = true
			if err := s.cover(ctx, term, view, plan, stream, sizes); err != nil {
				return err
			}
			s.retire(view, plan, stream, vanished)
		}
	}
	s.vanished = vanished
	maps.DeleteFunc(s.censuses, func(id string, _ *census) bool { return !considered[id] })
	return nil
}

// count asks for the size of each whole kind that no worker has reported on.
func (s *splitter) count(ctx context.Context, plan *pool.Plan, sizes sizes) {
	ctx, cancel := context.WithTimeout(ctx, censusWait)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(concurrentCounts)
	counts := map[string]*int{}
	for i := range plan.Streams {
		stream := &plan.Streams[i]
		id := plan.SliceOf(stream, "").ID
		if _, known := sizes[id]; !known && !stream.Split {
			count := new(int)
			counts[id] = count
			group.Go(func() (err error) {
				*count, err = s.client.Count(ctx, kube.Select(stream.Resource, stream.Selection))
				return err
			})
		}
	}
	// A kind that gave no answer counts as empty until its worker reports.
	_ = group.Wait()
	for id, count := range counts {
		sizes[id] = *count
	}
}

// splitHeavy splits each heavy kind whose census is in, and returns the IDs of all
// that it has asked one for.
func splitHeavy(plan *pool.Plan, sizes sizes, workers int, census func(*pool.Stream) (*census, error)) map[string]bool {
	considered := map[string]bool{}
	for stream := heaviest(plan, sizes, workers, considered); stream != nil; stream = heaviest(plan, sizes, workers, considered) {
		considered[stream.ID()] = true
		found, err := census(stream)
		if err != nil {
			plan.Problems = append(plan.Problems, finding.Note(finding.ReadFailed, stream.Subject(), "too heavy for one worker, but not split: %v", err))
		} else if found != nil {
			stream.Split, stream.Epoch = true, ledger.NewToken()
			found.addTo(plan, stream, sizes)
		}
	}
	return considered
}

// heaviest returns the kind that most needs splitting, or nil: the heaviest whole
// one in a shard that no worker could carry within its share.
func heaviest(plan *pool.Plan, sizes sizes, workers int, except map[string]bool) *pool.Stream {
	// Workers beyond the number of shards get nothing, whatever is split.
	if workers = min(workers, len(plan.Shards)); workers < 2 {
		return nil
	}
	all := plan.Slices()
	loads := sizes.shardLoads(all, len(plan.Shards))
	limit := shard.FairShare(loads, workers)
	var found *pool.Stream
	var most int64
	if loaded := slices.DeleteFunc(slices.Clone(loads), func(load int64) bool { return load == 0 }); len(loaded) >= workers {
		limit, most = limit*heavyShare, int64(limit*minSplitShare)
	}
	for _, slice := range all {
		stream := slice.Stream
		if load := sizes.load(slice); stream.Namespaced && stream.Selection.Namespace == "" && !stream.Split && !except[stream.ID()] &&
			sizes[slice.ID] > 1 && float64(loads[slice.Shard]) > limit && load > most {
			found, most = stream, load
		}
	}
	return found
}

// cover gives a split stream a slice for each namespace that it needs one for.
func (s *splitter) cover(ctx context.Context, term *ledger.Term, view pool.View, plan *pool.Plan, stream *pool.Stream, sizes sizes) error {
	found, err := s.census(ctx, stream)
	if err != nil {
		plan.Problems = append(plan.Problems, finding.Gap(finding.ReadFailed, stream.Subject(), "some of its namespaces may be missed: %v", err))
	}
	var names []string
	for _, key := range slices.Concat(slices.Collect(maps.Keys(s.seen.Objects)), s.seen.Deleted) {
		names = append(names, key.Name)
	}
	// A refusal is a gap like any other. Until then, the stream is not sealed.
	stream.CensusPending = !kube.IsRefusal(err)
	if found != nil {
		if !found.added {
			found.addTo(plan, stream, sizes)
		}
		// The ledger is read only once the old layout's writers are fenced.
		published := view.Plan != nil && view.Plan.Stream(stream.ID()) != nil && view.Plan.Stream(stream.ID()).Epoch == stream.Epoch
		if published && found.storedFor != stream.Epoch {
			stored, err := term.Namespaces(ctx, stream.Kind, stream.SelectionKey)
			if err != nil {
				return err
			}
			names, found.storedFor = append(names, stored...), stream.Epoch
		}
		stream.CensusPending = found.storedFor != stream.Epoch
	}
	stream.Namespaces = union(stream.Namespaces, names)
	return nil
}

// retire drops the slices whose Namespace is gone and that have emptied.
func (s *splitter) retire(view pool.View, plan *pool.Plan, stream *pool.Stream, vanished map[string]time.Time) {
	if !s.seen.Synced || view.Plan == nil || len(view.Plan.Shards) != len(plan.Shards) {
		return
	}
	stream.Namespaces = slices.DeleteFunc(stream.Namespaces, func(name string) bool {
		if _, exists := s.seen.Objects[object.Key{Name: name}]; exists {
			return false
		}
		slice := plan.SliceOf(stream, name)
		since, known := s.vanished[slice.ID]
		if !known {
			since = time.Now()
		}
		vanished[slice.ID] = since
		progress := view.SliceReport(slice)
		return time.Since(since) > namespaceGracePeriod && progress.Evaluated && progress.Current && progress.Objects == 0
	})
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(name string) bool { return name == "" })
}
