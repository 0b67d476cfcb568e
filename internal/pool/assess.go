package pool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// maxProblemsPerStream bounds the distinct problems that are shown for one kind.
const maxProblemsPerStream = 5

// Assessment is how far a View's findings can be trusted.
type Assessment struct {
	// Problems has a gap for everything that keeps the findings from being complete. Causes come before their effects.
	Problems []finding.Problem
	Workers  []Worker
	Kinds    []Kind

	plan             *Plan
	audited          map[schema.GroupKind]*Stream
	staleSlices      map[string]bool
	staleConstraints map[string]bool
	staleTotals      map[string]bool
	coverage         map[string]Coverage
	ranks            map[finding.Problem]rank
}

// Coverage is how far one stream has been read.
type Coverage struct {
	// Sealed means that the ledger holds all that can be found in it under the current plan.
	Sealed bool
	// Readable means that the API server serves some of it, and Unsettled that some of that is not current.
	Readable, Lagging bool
	Gaps              []finding.Problem
}

// CoverageOf takes the ID of a stream.
func (a Assessment) CoverageOf(stream string) Coverage { return a.coverage[stream] }

// Worker is a member, and what it holds.
type Worker struct {
	ID      string `json:"id"`
	Shards  int    `json:"shards"`
	Slices  int    `json:"slices"`
	Objects int    `json:"objects"`
	// Silent means that its heartbeats have stopped, and that it has not yet been removed.
	Silent bool `json:"silent,omitempty"`
}

// Kind is the coverage of one kind that is read.
type Kind struct {
	object.Kind
	Selection object.Selection `json:"selection,omitzero"`
	// Audited is false for a kind that is read only as an input, or to be replicated.
	Audited bool `json:"audited"`
	Slices  int  `json:"slices"`
	Objects int  `json:"objects"`
	Stale   bool `json:"stale"`
}

// Complete reports whether every verdict is known and current.
func (a Assessment) Complete() bool { return !finding.HasGap(a.Problems) }

// Audits reports whether the findings on a kind count.
func (a Assessment) Audits(kind schema.GroupKind) bool { return a.audited[kind] != nil }

// TotalIsStale reports whether a constraint may have findings that are not counted, or counted ones that no longer hold.
func (a Assessment) TotalIsStale(key string) bool {
	return a.staleConstraints[key] || a.staleTotals[key]
}

// IsStale reports whether the pool cannot vouch for a constraint's findings on an object.
func (a Assessment) IsStale(constraint string, subject finding.Object) bool {
	stream := a.audited[schema.GroupKind{Group: subject.Group, Kind: subject.Kind}]
	if stream == nil || stream.DiscoveryFailed || a.staleConstraints[constraint] {
		return true
	}
	stale, planned := a.staleSlices[a.plan.SliceOf(stream, subject.Namespace).ID]
	return stale || !planned
}

// Assess needs a View with the whole pool in it.
func Assess(v View) Assessment {
	a := Assessment{
		plan: v.Plan, audited: map[schema.GroupKind]*Stream{},
		staleSlices: map[string]bool{}, staleConstraints: map[string]bool{}, staleTotals: map[string]bool{},
		coverage: map[string]Coverage{}, ranks: map[finding.Problem]rank{},
	}
	switch {
	case !v.HasLeader():
		a.gap(rankProcess, finding.NoLeader, finding.Component("coordinator"), "there is no leader, so changes to policies, kinds and workers are not followed")
	case v.Plan == nil || v.Plan.Term != v.Term:
		a.gap(rankProcess, finding.InProgress, finding.Component("coordinator"), "the leader has only just begun")
	}
	workers := map[string]*Worker{}
	for id := range v.Members {
		workers[id] = &Worker{ID: id, Silent: !v.Alive(id)}
	}
	if v.Plan != nil {
		a.Problems = append(a.Problems, v.Plan.Problems...)
		a.Problems = append(a.Problems, v.LeaderStatus.Problems...)
		a.assessStreams(v, workers)
		a.assessConstraints(v.Plan)
		if !v.Plan.EverSealed {
			a.add(rankEffect, FirstAuditGap())
		}
		if len(v.Members) == 0 && len(v.Slices) > 0 {
			a.gap(rankProcess, finding.NoWorker, finding.Component("workers"), "no worker has joined the pool")
		}
	}
	for _, id := range slices.Sorted(maps.Keys(workers)) {
		a.Workers = append(a.Workers, *workers[id])
		if workers[id].Slices == 0 {
			continue
		}
		if a.add(rankConnection, v.Reports[id].Problems...); !v.Alive(id) {
			a.gap(rankProcess, finding.NoWorker, finding.Worker(id), "its heartbeats have stopped")
		}
	}
	return a.WithProblems(nil)
}

// FirstAuditGap is the gap of a plan that is not whole.
func FirstAuditGap() finding.Problem {
	return finding.Gap(finding.InProgress, finding.Component("audit"), "the first audit has not finished")
}

func (a *Assessment) assessStreams(v View, workers map[string]*Worker) {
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
		if stream.Audited {
			a.audited[stream.GroupKind()] = stream
		}
		kind := Kind{Kind: stream.Kind, Selection: stream.Selection, Audited: stream.Audited, Slices: len(byStream[stream])}
		reasons, reported := map[reason]int{}, map[string]bool{}
		coverage := Coverage{Sealed: !stream.CensusPending && stream.FeedState != FeedPending, Readable: kind.Slices == 0}
		for _, slice := range byStream[stream] {
			progress, owner := v.SliceReport(slice), v.Plan.Shards[slice.Shard].Owner
			if worker := workers[owner]; worker != nil {
				worker.Slices++
				worker.Objects += progress.Objects
			}
			kind.Objects += progress.Objects
			reason := staleReason(v, owner, progress)
			reported[progress.Problem] = true
			if a.staleSlices[slice.ID] = reason.code != ""; reason.code != "" {
				reasons[reason]++
			}
			coverage.add(progress, reason)
		}
		if len(reasons) == 0 && (stream.CensusPending || stream.DiscoveryFailed || (stream.Feed != "" && stream.FeedState != FeedSynced)) {
			reasons[streamStaleReason(stream)] = kind.Slices
		}
		sorted := slices.SortedFunc(maps.Keys(reasons), func(a, b reason) int { return cmp.Compare(a.message, b.message) })
		for _, reason := range sorted[:min(len(reasons), maxProblemsPerStream)] {
			gap, order := finding.Gap(reason.code, stream.Subject(), "%s%s", reason.message, namespaceFraction(reasons[reason], kind.Slices)), rankEffect
			if reported[reason.message] || stream.DiscoveryFailed {
				order = rankOther
			}
			a.add(order, gap)
			coverage.Gaps = append(coverage.Gaps, gap)
		}
		a.coverage[stream.ID()] = coverage
		kind.Stale = len(reasons) > 0
		for _, position := range stream.MatchedBy {
			key := v.Plan.Constraints[position].Key
			a.staleTotals[key] = a.staleTotals[key] || kind.Stale
		}
		a.Kinds = append(a.Kinds, kind)
	}
}

func (c *Coverage) add(slice SliceReport, reason reason) {
	c.Sealed = c.Sealed && slice.Sealed()
	c.Readable = c.Readable || !slice.Refused
	c.Lagging = c.Lagging || (!slice.Refused && reason.code != "")
}

// reason says why a slice's findings are incomplete.
type reason struct {
	code    finding.Code
	message string
}

// staleReason is zero for a slice whose findings are complete.
func staleReason(v View, owner string, progress SliceReport) reason {
	switch cause := v.Reports[owner].cause(owner); {
	case !v.Alive(owner):
		return reason{finding.NoWorker, "no living worker holds it"}
	case progress.Problem != "":
		return reason{finding.ReadFailed, progress.Problem}
	case !progress.Current && cause != "":
		return reason{finding.OutOfDate, "it may be out of date: " + cause}
	case !progress.Listed:
		return reason{finding.InProgress, "it is being listed"}
	case !progress.Evaluated:
		return reason{finding.InProgress, "it is being audited"}
	case !progress.Current:
		return reason{finding.OutOfDate, "its worker is behind with changes"}
	}
	return reason{}
}

func streamStaleReason(stream *Stream) reason {
	if stream.DiscoveryFailed {
		return reason{finding.DiscoveryFailed, "the discovery of its API has failed"}
	}
	return reason{finding.InProgress, "it is being listed"}
}

func namespaceFraction(some, all int) string {
	if some == all {
		return ""
	}
	return fmt.Sprintf(" (in %d of %d namespaces)", some, all)
}

func (a *Assessment) assessConstraints(plan *Plan) {
	stale := map[object.Kind]bool{}
	for _, kind := range a.Kinds {
		if kind.Selection.IsZero() {
			stale[kind.Kind] = kind.Stale
		}
	}
	for _, key := range plan.PartialConstraints {
		a.staleTotals[key] = true
	}
	for _, c := range plan.Constraints {
		a.staleConstraints[c.Key] = c.Blocked
		for _, kind := range c.Kinds(true) {
			a.staleConstraints[c.Key] = a.staleConstraints[c.Key] || stale[kind]
			if stream := plan.Stream(kind.String()); stream != nil && stream.FeedState == FeedGap {
				a.gap(rankEffect, finding.NotEvaluated, c.Subject(), "not evaluated: it reads %s, which cannot be listed", kind)
			}
		}
	}
}
