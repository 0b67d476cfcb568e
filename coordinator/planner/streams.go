package planner

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

func (b *builder) planConstraints() {
	b.Plan.Constraints = make([]pool.Constraint, len(b.Desired.Constraints))
	b.Plan.PartialConstraints = nil
	for i, c := range b.Desired.Constraints {
		b.Plan.Constraints[i] = pool.Constraint{Constraint: c.Constraint, Key: c.Key, Inputs: b.Desired.Scope.Inputs[c.Key]}
		if c.Err != nil {
			continue
		}
		inFailedAPI := func(failed object.DiscoveryFailure) bool { return c.CoversGroup(failed.Group) }
		if len(c.ExpansionGaps) > 0 || slices.ContainsFunc(b.Desired.Catalog.Failed, inFailedAPI) {
			b.Plan.PartialConstraints = append(b.Plan.PartialConstraints, c.Key)
		}
		// Without its ExpansionTemplate the constraint no longer matches the workloads, and their findings would be removed.
		if c.MissesGenerated() && b.hasFindingsOnUnmatchedKind(c) {
			b.Plan.Constraints[i].Inputs = policy.Inputs{Blocked: true}
			b.addProblems(finding.Gap(finding.NotEvaluated, c.Subject(),
				"not evaluated: it has findings on generated objects, and an ExpansionTemplate is broken"))
		}
	}
}

func (b *builder) hasFindingsOnUnmatchedKind(c *policy.Constraint) bool {
	return slices.ContainsFunc(b.View.Counts, func(count ledger.Count) bool {
		matches := func(r object.Resource) bool { return r.GroupKind() == count.Kind && c.Covers(r) }
		return count.Constraint == c.Key && !slices.ContainsFunc(b.Desired.Scope.Audited, matches)
	})
}

// planStreams replaces the inherited streams by those that audit and replication need now.
func (b *builder) planStreams() {
	streams := b.auditStreams()
	for _, replicated := range b.Replication.Streams {
		// A kind that is both audited and replicated is read once.
		i := slices.IndexFunc(streams, func(s pool.Stream) bool { return s.ID() == replicated.ID() })
		if i < 0 {
			i = len(streams)
			streams = append(streams, replicated)
		}
		streams[i].FeedState, streams[i].Mask = pool.FeedPending, nil
	}
	for i := range streams {
		stream := &streams[i]
		_, discovered := b.Desired.Discovered.Find(stream.Kind)
		stream.DiscoveryFailed = !discovered
		stream.Weight = 1 + len(stream.MatchedBy)
		for _, index := range stream.MatchedBy {
			if len(b.Plan.Constraints[index].Inventory) > 0 {
				stream.Weight += pool.InventoryWeight
			}
		}
		carryOver(b.Plan.Stream(stream.ID()), stream)
		if stream.Epoch == "" {
			b.relist(stream, stream.Partitioned())
		}
		if stream.FeedState != "" && stream.Feed == "" {
			stream.Feed = b.NewToken()
		}
	}
	b.Plan.Streams, b.Plan.Replication = streams, b.Replication.Plan
	b.addProblems(b.Replication.Problems...)
}

// auditStreams returns the streams that the constraints match or read, without tokens. Those that need a feed have a FeedState.
func (b *builder) auditStreams() (streams []pool.Stream) {
	// A kind on which a blocked constraint has findings stays audited, so that they are removed when their objects are.
	blocked, retained := map[string]bool{}, map[schema.GroupKind]bool{}
	for _, c := range b.Plan.Constraints {
		blocked[c.Key] = c.Blocked
	}
	for _, count := range b.View.Counts {
		retained[count.Kind] = retained[count.Kind] || blocked[count.Constraint]
	}
	scope := b.Desired.Scope
	for _, resource := range b.Desired.Catalog.Resources {
		retain := resource.Preferred && retained[resource.GroupKind()] && !b.Excluded.Contains(resource)
		stream := pool.Stream{
			Resource:  resource,
			Audited:   retain || slices.Contains(scope.Audited, resource),
			Inventory: slices.Contains(scope.Inventory, resource),
			Lookups:   slices.Contains(scope.Lookups, resource),
		}
		if stream.Inventory || stream.Lookups || (resource.Kind == object.NamespaceKind() && scope.NeedsNamespaces()) {
			stream.FeedState = pool.FeedPending
		} else if !stream.Audited {
			continue
		}
		stream.Mask = scope.Mask(resource.Kind)
		for i, c := range b.Desired.Constraints {
			if stream.Audited && c.Err == nil && c.Covers(resource) {
				stream.MatchedBy = append(stream.MatchedBy, i)
			}
		}
		if resource.GroupKind() == (schema.GroupKind{Group: "coordination.k8s.io", Kind: "Lease"}) {
			stream.OwnedObjects = b.OwnedLeases
		}
		streams = append(streams, stream)
	}
	return streams
}

// carryOver copies from the old stream, which may be nil, whatever still holds. Without the old epoch, a stream is listed again.
func carryOver(old, stream *pool.Stream) {
	if old == nil || old.Plural != stream.Plural || old.Namespaced != stream.Namespaced {
		return
	}
	stream.Partitions = old.Partitions
	// A narrower mask is not worth a list, unless the old stream kept whole objects.
	if (old.Mask == nil) != (stream.Mask == nil) || !old.Mask.Covers(stream.Mask) {
		return
	}
	stream.Mask = old.Mask
	if hadFeed, needsFeed := old.Feed != "", stream.FeedState != ""; hadFeed != needsFeed {
		return
	}
	stream.Feed, stream.FeedState = old.Feed, old.FeedState
	if old.Audited == stream.Audited && old.Watchable == stream.Watchable && slices.Equal(old.OwnedObjects, stream.OwnedObjects) {
		stream.Epoch = old.Epoch
	}
}

// planSweeps lists the stored findings, feeds and partitions that belong to no stream.
func (b *builder) planSweeps() {
	for _, count := range b.View.Counts {
		audits := func(s pool.Stream) bool { return s.Audited && s.GroupKind() == count.Kind }
		if !slices.ContainsFunc(b.Plan.Streams, audits) && !slices.Contains(b.SweepKinds, count.Kind) {
			b.SweepKinds = append(b.SweepKinds, count.Kind)
		}
	}
	planned := map[string]bool{}
	for _, stream := range b.Plan.Streams {
		planned[stream.ID()], planned[ledger.PartitionsID(stream.ID())] = stream.Feed != "", stream.Partitioned()
	}
	for _, id := range slices.Sorted(maps.Keys(b.View.Feeds)) {
		if !planned[id] {
			b.SweepFeeds = append(b.SweepFeeds, id)
		}
	}
}
