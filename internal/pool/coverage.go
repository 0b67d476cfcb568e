package pool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxGapsPerStream bounds the distinct gaps that are shown for one kind.
const maxGapsPerStream = 5

// Coverage says how far one stream, or several together, have been audited.
type Coverage struct {
	// Sealed means that the ledger holds all the findings that the current plan can produce from them.
	Sealed bool
	// Readable means that the API server serves at least one of them.
	Readable bool
	// Lagging means that a slice which the API server serves is not current. Unlike a refusal, that may pass by itself.
	Lagging bool
	Gaps    []finding.Problem
}

// ConstraintCoverage combines the streams that a constraint can match, has findings on, or reads as inputs.
// Inputs do not count toward Readable, and Sealed is false until the plan has been sealed once.
type ConstraintCoverage struct {
	Coverage
	// Blocked means that the constraint is not evaluated: it is broken, an input cannot be listed, its findings do not fit,
	// or it lacks answers from a provider.
	Blocked bool

	partial, staleInput bool
}

func (c *ConstraintCoverage) add(stream Coverage) {
	c.Sealed = c.Sealed && stream.Sealed
	c.Lagging = c.Lagging || stream.Lagging
	c.Gaps = append(c.Gaps, stream.Gaps...)
}

// assessConstraints needs the streams to have been assessed.
func (a *Assessment) assessConstraints(v View) {
	audits := map[string][]*Stream{}
	// A plan of format 1 may not say which constraints match a stream, and then any of them may.
	unknown := !slices.ContainsFunc(v.Plan.Streams, func(s Stream) bool { return len(s.MatchedBy) > 0 })
	for i := range v.Plan.Streams {
		stream := &v.Plan.Streams[i]
		for _, index := range stream.MatchedBy {
			key := v.Plan.Constraints[index].Key
			audits[key] = append(audits[key], stream)
		}
		for j := 0; unknown && stream.Audited && j < len(v.Plan.Constraints); j++ {
			key := v.Plan.Constraints[j].Key
			audits[key] = append(audits[key], stream)
		}
	}
	for _, count := range v.Counts {
		if stream := a.audited[count.Kind]; stream != nil && !slices.Contains(audits[count.Constraint], stream) {
			audits[count.Constraint] = append(audits[count.Constraint], stream)
		}
	}
	omitted, providerGaps := v.omittedConstraints(), v.providerGaps()
	for _, c := range v.Plan.Constraints {
		coverage := ConstraintCoverage{
			Coverage: Coverage{Sealed: v.Plan.EverSealed}, Blocked: c.Blocked, partial: slices.Contains(v.Plan.PartialConstraints, c.Key),
		}
		for _, stream := range audits[c.Key] {
			audited := a.streams[stream.ID()]
			coverage.add(audited)
			coverage.Readable = coverage.Readable || audited.Readable
		}
		for _, kind := range c.Kinds(true) {
			stream := v.Plan.Stream(kind.String())
			if stream == nil {
				continue
			}
			input := a.streams[stream.ID()]
			coverage.add(input)
			coverage.staleInput = coverage.staleInput || len(input.Gaps) > 0
			if stream.FeedState == FeedGap {
				coverage.Blocked = true
				gap := finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: it reads %s, which cannot be listed", kind)
				a.add(rankEffect, gap)
			}
		}
		if omitted[c.Key] {
			gap := finding.Gap(finding.NotEvaluated, c.Subject(),
				"some of its findings do not fit in the ledger; shorten its messages, narrow its match, or raise Redis's maxmemory")
			coverage.Blocked, coverage.Gaps = true, append(coverage.Gaps, gap)
			a.add(rankOther, gap)
		}
		for _, gap := range providerGaps[c.Key] {
			coverage.Blocked, coverage.Gaps = true, append(coverage.Gaps, gap)
			coverage.Lagging = coverage.Lagging || gap.Code == finding.InProgress
			a.add(rankOther, gap)
		}
		a.constraints[c.Key] = coverage
	}
}

// omittedConstraints returns the keys of the constraints of which any slice has findings that are not stored.
func (v View) omittedConstraints() map[string]bool {
	omitted := map[string]bool{}
	for _, report := range v.Reports {
		for _, slice := range report.Slices {
			for _, key := range slice.Omitted {
				omitted[key] = true
			}
		}
	}
	return omitted
}

// providerGaps returns the first few distinct gaps that slices report for each constraint, by constraint key.
func (v View) providerGaps() map[string][]finding.Problem {
	gaps := map[string][]finding.Problem{}
	for _, report := range v.Reports {
		for _, slice := range report.Slices {
			for key, gap := range slice.ProviderGaps {
				sorted := finding.SortProblems(append(gaps[key], gap))
				gaps[key] = sorted[:min(len(sorted), maxGapsPerStream)]
			}
		}
	}
	return gaps
}

// assessStream takes the stream's slices, of which the first is its reader. It also adds them to the totals of their workers.
func (a *Assessment) assessStream(v View, stream *Stream, all []Slice, workers map[string]*Worker) {
	if stream.Audited {
		a.audited[stream.GroupKind()] = stream
	}
	reader, read := all[0], v.SliceReport(all[0])
	kind := Kind{Kind: stream.Kind, Selection: stream.Selection, Audited: stream.Audited, Slices: len(all), Objects: read.Objects}
	if owner := v.Plan.Shards[reader.Shard].Owner; v.Alive(owner) {
		kind.Reader = owner
	}
	if stream.Partitioned() {
		kind.Partitions = len(v.Plan.Shards)
		a.overflowed[reader.ID] = read.Overflowed
	}
	coverage := Coverage{Sealed: stream.sealable(), Readable: !read.Refused}
	// reasons counts the partitions that have each. A reader's reason holds for all of them, and has a negative count.
	reasons := map[staleReason]int{}
	for _, slice := range all {
		sliceReport, owner := v.SliceReport(slice), v.Plan.Shards[slice.Shard].Owner
		if worker := workers[owner]; worker != nil {
			worker.Slices++
			if !slice.OnlyReads() {
				worker.Objects += sliceReport.Objects
			}
		}
		reason := a.sliceStaleReason(v, stream, owner, sliceReport)
		stale := reason != staleReason{}
		if stale && slice.Partition {
			reasons[reason]++
		} else if stale {
			reasons[reason] = -len(all)
		}
		a.staleSlices[slice.ID] = stale || (slice.OnlyReads() && stream.Partitions != FeedSynced)
		coverage.Sealed = coverage.Sealed && sliceReport.Sealed()
		coverage.Lagging = coverage.Lagging || (a.staleSlices[slice.ID] && !sliceReport.Refused)
	}
	switch {
	case len(reasons) > 0:
	case stream.DiscoveryFailed:
		reasons[staleReason{finding.DiscoveryFailed, "the discovery of its API has failed"}] = -1
	case stream.unsynced():
		reasons[staleReason{finding.InProgress, "it is being listed"}] = -1
	}

	sorted := slices.SortedFunc(maps.Keys(reasons), func(x, y staleReason) int { return cmp.Compare(x.message, y.message) })
	for _, reason := range sorted[:min(len(sorted), maxGapsPerStream)] {
		gap, order := finding.Gap(reason.code, stream.Subject(), "%s", reason.message), rankEffect
		if count := reasons[reason]; count > 0 && count < kind.Partitions {
			gap.Message += fmt.Sprintf(" (in %d of %d partitions)", count, kind.Partitions)
		}
		if reason.code == finding.ReadFailed || stream.DiscoveryFailed {
			order = rankOther
		}
		a.add(order, gap)
		coverage.Gaps = append(coverage.Gaps, gap)
	}
	kind.Stale = len(reasons) > 0
	a.Kinds = append(a.Kinds, kind)
	a.streams[stream.ID()] = coverage
}

// staleReason says why findings are incomplete. The zero value means that they are complete.
type staleReason struct {
	code    finding.Code
	message string
}

func (a *Assessment) sliceStaleReason(v View, stream *Stream, owner string, sliceReport SliceReport) staleReason {
	switch problems := v.Reports[owner].Problems; {
	case !v.Alive(owner):
		return staleReason{finding.NoWorker, "no living worker holds it"}
	case sliceReport.Problem != "":
		return staleReason{finding.ReadFailed, sliceReport.Problem}
	case !sliceReport.Current && len(problems) > 0:
		// The worker's own gap shows the detail after the colon, so it is not repeated for each kind.
		cause, _, _ := strings.Cut(problems[0].Message, ": ")
		if problems[0].Subject != finding.Worker(owner) {
			cause = problems[0].Subject.String() + ": " + cause
		}
		return staleReason{finding.OutOfDate, "it may be out of date: " + cause}
	case !sliceReport.Listed:
		return staleReason{finding.InProgress, "it is being listed"}
	case !sliceReport.Evaluated:
		return staleReason{finding.InProgress, "it is being audited"}
	case !sliceReport.Current:
		return staleReason{finding.OutOfDate, "its worker is behind with changes"}
	case !a.hasReached(stream.Feed, sliceReport.FeedCaughtUpAt):
		return staleReason{finding.InProgress, "the constraints that read it are being evaluated"}
	case !a.hasReached(stream.Epoch, sliceReport.PartitionsCaughtUpAt):
		return staleReason{finding.InProgress, "it is being audited"}
	}
	return staleReason{}
}

// hasReached reports whether each worker that follows a feed, or has partitions of a stream, has evaluated up to a position.
func (a *Assessment) hasReached(token string, position int64) bool {
	reached, followed := a.reached[token]
	return !followed || reached >= position
}

func (v View) leastPositions() map[string]int64 {
	least := map[string]int64{}
	for _, report := range v.Reports {
		for token, position := range report.FeedPositions {
			if known, found := least[token]; !found || position < known {
				least[token] = position
			}
		}
	}
	return least
}
