package pool

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Assessment says how far a View's findings can be trusted. It decides which slices, findings and totals are stale.
// Gaps of the whole pool, such as a missing leader, are only in Problems. Package publish adds those to each status.
type Assessment struct {
	// Problems has a gap for everything that keeps the findings from being complete. Causes come before their effects.
	Problems []finding.Problem
	Workers  []Worker
	Kinds    []Kind

	plan    *Plan
	audited map[schema.GroupKind]*Stream
	// staleSlices, overflowed and streams are keyed by ID, and constraints by key.
	staleSlices map[string]bool
	overflowed  map[string][]shard.ID
	// reached holds the least of the workers' FeedPositions.
	reached     map[string]int64
	streams     map[string]Coverage
	constraints map[string]ConstraintCoverage
	ranks       map[finding.Problem]rank
}

// Worker is a member of the pool, and how much it owns.
type Worker struct {
	ID      string `json:"id"`
	Shards  int    `json:"shards"`
	Slices  int    `json:"slices"`
	Objects int    `json:"objects"`
	// Silent means that its heartbeats have stopped, and that it has not expired yet.
	Silent bool `json:"silent,omitempty"`
}

// Kind summarises one stream.
type Kind struct {
	object.Kind
	Selection object.Selection `json:"selection,omitzero"`
	// Audited is false for a kind that is read only as an input of constraints, or to be replicated.
	Audited bool `json:"audited"`
	Slices  int  `json:"slices"`
	// Partitions is zero for a kind that is evaluated where it is read.
	Partitions int  `json:"partitions"`
	Objects    int  `json:"objects"`
	Stale      bool `json:"stale"`
	// Reader is the worker that lists and watches the kind. It is empty if there is none.
	Reader string `json:"reader"`
}

// rank orders problems of one severity, so that a cause is listed before the many gaps that follow from it.
type rank int

const (
	rankConnection rank = iota - 2 // what a worker reports about itself, such as an API server that does not answer
	rankProcess                    // a missing leader or worker
	rankOther                      // a fault of one policy, kind or OPA; the zero value, so the default
	rankEffect                     // what waits for one of the above, or for work in progress
)

// Assess needs a View that was read with ReadOptions.Pool.
func Assess(v View) Assessment {
	a := Assessment{
		plan: v.Plan, audited: map[schema.GroupKind]*Stream{}, staleSlices: map[string]bool{},
		overflowed: map[string][]shard.ID{}, reached: v.leastPositions(),
		streams: map[string]Coverage{}, constraints: map[string]ConstraintCoverage{}, ranks: map[finding.Problem]rank{},
	}
	switch coordinator := finding.Component("coordinator"); {
	case !v.HasLeader():
		a.add(rankProcess,
			finding.Gap(finding.NoLeader, coordinator, "there is no leader, so changes to policies, kinds and workers are not followed"))
	case v.Plan == nil || v.Plan.Term != v.Term:
		a.add(rankProcess, finding.Gap(finding.InProgress, coordinator, "the leader has only just begun"))
	}
	workers := map[string]*Worker{}
	for id := range v.Members {
		workers[id] = &Worker{ID: id, Silent: !v.Alive(id)}
	}
	if v.Plan != nil {
		a.assessPlan(v, workers)
	}
	for _, id := range slices.Sorted(maps.Keys(workers)) {
		a.Workers = append(a.Workers, *workers[id])
		if workers[id].Slices == 0 {
			continue
		}
		a.add(rankConnection, v.Reports[id].Problems...)
		if workers[id].Silent {
			a.add(rankProcess, finding.Gap(finding.NoWorker, finding.Worker(id), "its heartbeats have stopped"))
		}
	}
	return a.WithProblems(nil)
}

func (a *Assessment) assessPlan(v View, workers map[string]*Worker) {
	a.Problems = slices.Concat(a.Problems, v.Plan.Problems, v.LeaderStatus.Problems)
	for _, shard := range v.Plan.Shards {
		if worker := workers[shard.Owner]; worker != nil {
			worker.Shards++
		}
	}
	byStream := map[*Stream][]Slice{}
	for _, slice := range v.Slices {
		byStream[slice.Stream] = append(byStream[slice.Stream], slice)
	}
	for i := range v.Plan.Streams {
		stream := &v.Plan.Streams[i]
		a.assessStream(v, stream, byStream[stream], workers)
	}
	a.assessConstraints(v)
	if !v.Plan.EverSealed {
		a.add(rankEffect, FirstAuditGap())
	}
	if len(v.Members) == 0 && len(v.Slices) > 0 {
		a.add(rankProcess, finding.Gap(finding.NoWorker, finding.Component("workers"), "no worker has joined the pool"))
	}
}

func (a *Assessment) add(order rank, problems ...finding.Problem) {
	a.Problems = append(a.Problems, problems...)
	for _, problem := range problems {
		a.ranks[problem] = order
	}
}

// FirstAuditGap is the gap of a plan that has never been sealed.
func FirstAuditGap() finding.Problem {
	return finding.Gap(finding.InProgress, finding.Component("audit"), "the first audit has not finished")
}

// WithProblems returns a copy that has more problems, with all of them in order.
func (a Assessment) WithProblems(more []finding.Problem) Assessment {
	a.Problems = finding.SortProblems(slices.Concat(a.Problems, more))
	slices.SortStableFunc(a.Problems, func(x, y finding.Problem) int {
		return cmp.Or(cmp.Compare(x.Severity, y.Severity), cmp.Compare(a.ranks[x], a.ranks[y]))
	})
	return a
}

// Complete reports whether every verdict is known and current.
func (a Assessment) Complete() bool { return !finding.HasGap(a.Problems) }

// Audits reports whether a kind is audited. Stored findings on any other kind are about to be swept, and do not count.
func (a Assessment) Audits(kind schema.GroupKind) bool { return a.audited[kind] != nil }

// Constraint returns the coverage of the constraint with a key.
func (a Assessment) Constraint(key string) ConstraintCoverage { return a.constraints[key] }

// TotalIsStale reports whether a constraint's total may miss findings, or count some that no longer hold.
func (a Assessment) TotalIsStale(key string) bool {
	c := a.constraints[key]
	return c.Blocked || c.partial || len(c.Gaps) > 0
}

// SliceIsStale reports whether the findings in the slice with an ID may be out of date.
func (a Assessment) SliceIsStale(id string) bool { return a.staleSlices[id] }

// IsStale reports whether a constraint's findings on an object may be out of date.
func (a Assessment) IsStale(key string, subject finding.Object) bool {
	stream, c := a.audited[schema.GroupKind{Group: subject.Group, Kind: subject.Kind}], a.constraints[key]
	if stream == nil || stream.DiscoveryFailed || c.Blocked || c.staleInput {
		return true
	}
	id := stream.ID()
	if a.staleSlices[id] || !stream.Partitioned() {
		return a.staleSlices[id]
	}
	place := shard.Place(subject.Kind, subject.Namespace, subject.Name, len(a.plan.Shards))
	return a.staleSlices[PartitionID(id, place.Home)] ||
		(slices.Contains(a.overflowed[id], place.Home) && a.staleSlices[PartitionID(id, place.Overflow)])
}
