package planner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	// heavyShare is the multiple of a fair share above which a shard is split even though no worker is idle.
	heavyShare = 1.2
	// minSplitShare is the fraction of a fair share below which a kind is not split, unless a worker is idle.
	// Splitting it would cost a watch for each namespace, and hardly lighten its shard.
	minSplitShare = 0.25
	// namespaceGracePeriod is how long a slice is kept after its Namespace is deleted, even if it is reported empty.
	namespaceGracePeriod = 2 * pool.LivenessTimeout
)

// Requests names the facts that splitting needs. Survey holds the answers.
type Requests struct {
	Sizes []pool.Slice
	// Censuses names every stream that is split or should be. Those in LedgerNamespaces also need Census.LedgerNamespaces.
	Censuses, LedgerNamespaces []*pool.Stream
}

// Survey holds the answers to earlier Requests.
type Survey struct {
	// Sizes is keyed by slice ID, and Censuses by stream ID.
	Sizes    map[string]int
	Censuses map[string]Census
	// Namespaces may be out of date unless NamespacesSynced. Unsynced then stands in for every census.
	Namespaces       map[object.Key]object.Raw
	NamespacesSynced bool
	Unsynced         Census
	// DeletedNamespaces holds those that were deleted since the last plan.
	DeletedNamespaces []object.Key
}

// Census counts a kind's objects by namespace. It finds those whose Namespace was deleted before Namespaces were watched.
type Census struct {
	// Counts is nil until the census has succeeded. Applied means that an earlier plan has used it.
	Counts  map[string]int
	Applied bool
	// Refused means that Err is the API server's refusal.
	Err     error
	Refused bool
	// LedgerNamespaces holds the namespaces with stored findings or feed entries, as read under the stream epoch LedgerEpoch.
	LedgerNamespaces []string
	LedgerEpoch      string
}

// AfterPlan returns the census for the next plan. A plan uses no census while Namespaces are not synced.
func (c Census) AfterPlan(namespacesSynced bool) Census {
	if namespacesSynced {
		c.Applied, c.LedgerNamespaces = c.Counts != nil, nil
	}
	return c
}

func (s Survey) census(stream *pool.Stream) Census {
	if !s.NamespacesSynced {
		return s.Unsynced
	}
	return s.Censuses[stream.ID()]
}

// split divides heavy kinds by namespace, and keeps a slice for every namespace that may hold their objects or findings.
func (b *builder) split() {
	if len(b.State.workers) > 1 {
		b.requestSizes()
		b.splitHeavy()
	}
	orphanedAt := map[string]time.Time{}
	for i := range b.Plan.Streams {
		if stream := &b.Plan.Streams[i]; stream.Split {
			b.addNamespaces(stream)
			b.removeNamespaces(stream, orphanedAt)
		}
	}
	b.State.orphanedAt = orphanedAt
}

// requestSizes asks for the size of each unsplit kind that no worker has reported on.
func (b *builder) requestSizes() {
	for i := range b.Plan.Streams {
		slice := b.Plan.SliceOf(&b.Plan.Streams[i], "")
		if _, known := b.State.sizes[slice.ID]; known || slice.Stream.Split {
			continue
		}
		if size, counted := b.Survey.Sizes[slice.ID]; counted {
			b.State.sizes[slice.ID] = size
		} else {
			b.Requests.Sizes = append(b.Requests.Sizes, slice)
		}
	}
}

// splitHeavy splits each heavy kind that has a census, and requests a census of each that has none.
func (b *builder) splitHeavy() {
	for stream := b.heaviest(); stream != nil; stream = b.heaviest() {
		census := b.Survey.census(stream)
		if census.Err != nil {
			b.addProblems(finding.Note(finding.ReadFailed, stream.Subject(), "too heavy for one worker, but not split: %v", census.Err))
		}
		if census.Counts == nil {
			b.Requests.Censuses = append(b.Requests.Censuses, stream)
			continue
		}
		stream.Split, stream.Epoch = true, b.NewToken()
		b.applyCensus(stream, census)
	}
}

// heaviest returns the heaviest kind in a shard that no worker could carry within its share, or nil.
// It skips kinds that are split, or are waiting for a census.
func (b *builder) heaviest() (found *pool.Stream) {
	// Workers beyond the number of shards get nothing, whatever is split.
	workers := min(len(b.State.workers), b.Shards)
	if workers < 2 {
		return nil
	}
	all := b.Plan.Slices()
	loads := b.State.sizes.shardLoads(all, b.Shards)
	limit := shard.FairShare(loads, workers)
	var most int64
	if loaded := slices.DeleteFunc(slices.Clone(loads), func(load int64) bool { return load == 0 }); len(loaded) >= workers {
		limit, most = limit*heavyShare, int64(limit*minSplitShare)
	}
	for _, slice := range all {
		stream := slice.Stream
		if stream.Split || !stream.Namespaced || stream.Selection.Namespace != "" || slices.Contains(b.Requests.Censuses, stream) {
			continue
		}
		if load := b.State.sizes.load(slice); b.State.sizes[slice.ID] > 1 && float64(loads[slice.Shard]) > limit && load > most {
			found, most = stream, load
		}
	}
	return found
}

func (b *builder) applyCensus(stream *pool.Stream, census Census) {
	stream.Namespaces = union(stream.Namespaces, slices.Collect(maps.Keys(census.Counts)))
	for namespace, count := range census.Counts {
		b.State.sizes[b.Plan.SliceOf(stream, namespace).ID] = count
	}
}

func (b *builder) addNamespaces(stream *pool.Stream) {
	b.Requests.Censuses = append(b.Requests.Censuses, stream)
	census := b.Survey.census(stream)
	if census.Err != nil {
		b.addProblems(finding.Gap(finding.ReadFailed, stream.Subject(), "some of its namespaces may be missed: %v", census.Err))
	}
	// A refused census is a gap, and does not keep the stream from being sealed.
	stream.CensusPending = !census.Refused && census.LedgerEpoch != stream.Epoch
	if census.Counts != nil {
		if !census.Applied {
			b.applyCensus(stream, census)
		}
		// The ledger is read only once the epoch is published, and so the previous epoch's writers are fenced.
		if published := b.View.Plan.Stream(stream.ID()); stream.CensusPending && published != nil && published.Epoch == stream.Epoch {
			b.Requests.LedgerNamespaces = append(b.Requests.LedgerNamespaces, stream)
		}
	}
	names := slices.Clone(census.LedgerNamespaces)
	for _, key := range slices.AppendSeq(slices.Clip(b.Survey.DeletedNamespaces), maps.Keys(b.Survey.Namespaces)) {
		names = append(names, key.Name)
	}
	stream.Namespaces = union(stream.Namespaces, names)
}

// removeNamespaces drops the slices whose Namespace is deleted and that have emptied.
func (b *builder) removeNamespaces(stream *pool.Stream, orphanedAt map[string]time.Time) {
	if !b.Survey.NamespacesSynced || b.View.Plan == nil || len(b.View.Plan.Shards) != b.Shards {
		return
	}
	stream.Namespaces = slices.DeleteFunc(stream.Namespaces, func(name string) bool {
		if _, exists := b.Survey.Namespaces[object.Key{Name: name}]; exists {
			return false
		}
		slice := b.Plan.SliceOf(stream, name)
		orphanedAt[slice.ID] = cmp.Or(b.State.orphanedAt[slice.ID], b.Now)
		sliceReport := b.View.SliceReport(slice)
		return b.Now.Sub(orphanedAt[slice.ID]) > namespaceGracePeriod &&
			sliceReport.Evaluated && sliceReport.Current && sliceReport.Objects == 0
	})
}

// union returns a new sorted slice, without the empty name.
func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(name string) bool { return name == "" })
}
