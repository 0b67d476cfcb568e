package coordinator

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// buildPlan makes the next plan from the last. With nothing new, the two are equal.
func (l *leader) buildPlan(ctx context.Context, view pool.View, workers []string) (*pool.Plan, error) {
	plan := inherit(view, cmp.Or(view.StoredPlan, l.last, &pool.Plan{}), l.config.Shards)
	unread, err := l.loader.refresh(ctx, view, plan.Streams)
	if err != nil {
		return nil, err
	}
	plan.Problems = slices.Concat(unread, l.evictionProblems(ctx))
	if cause := l.leaseBlockedErr(); cause != nil {
		plan.Problems = append(plan.Problems, finding.Note(finding.Misconfigured, finding.Component("election"), "the leader does without the Lease, which cannot be written: %v", cause))
	}
	if desired := l.loader.current; desired != nil {
		if err := claim(view, plan, pool.ClusterIdentity{Cluster: desired.discovery.cluster, Endpoint: l.config.Cluster.Endpoint()}); err != nil {
			return nil, err
		}
		addConstraints(plan, desired, view.Counts)
		plan.Streams = carryOver(plan.Streams, l.addReplication(plan, desired, l.streamsOf(desired, plan.Constraints, view.Counts)))
		plan.Problems = append(plan.Problems, desired.scope.Problems...)
	} else if view.PoliciesDigest == "" {
		plan.Constraints, plan.Streams, plan.Replication = nil, nil, nil
	}
	l.assigner.sizes.learn(view)
	if err := l.splitter.divide(ctx, l.term, view, plan, l.assigner.sizes, len(workers)); err != nil {
		return nil, err
	}
	l.assigner.assign(view, plan, workers)
	advanceFeeds(view, plan)
	plan.Problems = finding.SortProblems(plan.Problems)
	if !plan.EverSealed && len(unread) == 0 && view.Sealed() && view.PoliciesDigest == l.loader.current.digest {
		plan.EverSealed = sameWork(view.Plan, plan)
	}
	return plan, nil
}

// claim names the leader's cluster in a plan. It never takes over a ledger from another cluster.
func claim(view pool.View, plan *pool.Plan, own pool.ClusterIdentity) error {
	if err := plan.Check(own); err != nil && view.StoredPlan != nil {
		return err
	} else if err != nil {
		// The ledger was emptied for a rebuilt cluster, and the plan comes from memory.
		plan.ClusterIdentity, plan.Streams = pool.ClusterIdentity{}, nil
	}
	plan.Cluster, plan.Endpoint = cmp.Or(own.Cluster, plan.Cluster), own.Endpoint
	return nil
}

// inherit copies an earlier plan. Of one from another incarnation it keeps the
// division of work, and nothing that vouches for stored data.
func inherit(view pool.View, earlier *pool.Plan, shards int) *pool.Plan {
	plan := *earlier
	plan.Incarnation, plan.Term = view.Incarnation, view.Term
	plan.Streams, plan.Shards = slices.Clone(earlier.Streams), slices.Clone(earlier.Shards)
	if len(plan.Shards) != shards {
		plan.Shards = make([]pool.Shard, shards)
	}
	if earlier == view.Plan {
		return &plan
	}
	plan.EverSealed = false
	for i := range plan.Streams {
		stream := &plan.Streams[i]
		if stream.Epoch = ledger.NewToken(); stream.Feed != "" {
			stream.Feed, stream.FeedState = ledger.NewToken(), pool.FeedPending
		}
	}
	return &plan
}

// addConstraints blocks those that would lose findings because an ExpansionTemplate is broken.
func addConstraints(plan *pool.Plan, desired *desiredState, counts []ledger.Count) {
	plan.Constraints, plan.PartialConstraints = make([]pool.Constraint, len(desired.set.Constraints)), nil
	for i, c := range desired.set.Constraints {
		inFailedAPI := func(failed object.DiscoveryFailure) bool { return c.CoversGroup(failed.Group) }
		if c.Err == nil && (len(c.ExpansionGaps) > 0 || slices.ContainsFunc(desired.catalog.Failed, inFailedAPI)) {
			plan.PartialConstraints = append(plan.PartialConstraints, c.Key)
		}
		plan.Constraints[i] = pool.Constraint{Constraint: c.Constraint, Key: c.Key, Inputs: desired.scope.Inputs[c.Key]}
		isOrphaned := func(count ledger.Count) bool {
			return count.Constraint == c.Key && !slices.ContainsFunc(desired.scope.Audited, func(r object.Resource) bool { return r.GroupKind() == count.Kind && c.Covers(r) })
		}
		if c.Err == nil && c.MissesGenerated() && slices.ContainsFunc(counts, isOrphaned) {
			plan.Constraints[i].Inputs = policy.Inputs{Blocked: true}
			plan.Problems = append(plan.Problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: it has findings on generated objects, and an ExpansionTemplate is broken"))
		}
	}
}

// streamsOf returns new streams for an intent. A kind on which a blocked constraint
// has findings stays audited, so that those go when their objects do.
func (l *leader) streamsOf(desired *desiredState, constraints []pool.Constraint, counts []ledger.Count) []pool.Stream {
	blocked, held := map[string]bool{}, map[schema.GroupKind]bool{}
	for _, c := range constraints {
		blocked[c.Key] = c.Blocked
	}
	for _, count := range counts {
		held[count.Kind] = held[count.Kind] || blocked[count.Constraint]
	}
	var streams []pool.Stream
	for _, resource := range desired.catalog.Resources {
		stream := pool.Stream{
			Resource:  resource,
			Audited:   slices.Contains(desired.scope.Audited, resource) || (resource.Preferred && held[resource.GroupKind()] && !l.config.Excluded.Contains(resource)),
			Inventory: slices.Contains(desired.scope.Inventory, resource),
			Mask:      desired.scope.Mask(resource.Kind),
			Weight:    1,
		}
		if stream.Inventory || (resource.Kind == object.NamespaceKind() && desired.scope.NeedsNamespaces()) {
			stream.Feed, stream.FeedState = ledger.NewToken(), pool.FeedPending
		} else if !stream.Audited {
			continue
		}
		for i, c := range desired.set.Constraints {
			if stream.Audited && c.Err == nil && c.Covers(resource) {
				stream.MatchedBy = append(stream.MatchedBy, i)
			}
		}
		stream.Weight += len(stream.MatchedBy)
		_, discovered := desired.discovery.catalog.Find(resource.Kind)
		stream.Epoch, stream.DiscoveryFailed = ledger.NewToken(), !discovered
		if l.elector != nil && resource.GroupKind() == (schema.GroupKind{Group: "coordination.k8s.io", Kind: "Lease"}) {
			stream.OwnedObjects = []object.Key{{Namespace: l.elector.Namespace, Name: l.elector.Name}}
		}
		streams = append(streams, stream)
	}
	return streams
}

// addReplication gives a feed to each stream that is replicated. A kind that is
// audited too is read once.
func (l *leader) addReplication(plan *pool.Plan, desired *desiredState, streams []pool.Stream) []pool.Stream {
	if plan.Replication = nil; l.config.Replication == nil {
		return streams
	}
	replication, wanted, problems := l.config.Replication.Needs(desired.catalog)
	plan.Replication, plan.Problems = replication, append(plan.Problems, problems...)
	for _, stream := range wanted {
		i := slices.IndexFunc(streams, func(s pool.Stream) bool { return s.ID() == stream.ID() })
		if i < 0 {
			_, discovered := desired.discovery.catalog.Find(stream.Kind)
			stream.Epoch, stream.Weight, stream.DiscoveryFailed = ledger.NewToken(), 1, !discovered
			i, streams = len(streams), append(streams, stream)
		}
		streams[i].Feed, streams[i].FeedState, streams[i].Mask = ledger.NewToken(), pool.FeedPending, nil
	}
	return streams
}

// carryOver lets each new stream go on from the earlier one with its ID.
func carryOver(earlier, streams []pool.Stream) []pool.Stream {
	plan := pool.Plan{Streams: earlier}
	for i := range streams {
		stream := &streams[i]
		old := plan.Stream(stream.ID())
		if old == nil || old.Plural != stream.Plural || old.Namespaced != stream.Namespaced {
			continue
		}
		stream.Split, stream.Namespaces = old.Split, old.Namespaces
		// Objects are listed again when more of them is read, or when no longer all is.
		if (old.Mask == nil) != (stream.Mask == nil) || !old.Mask.Covers(stream.Mask) {
			continue
		}
		if stream.Mask = old.Mask; old.Feed != "" && stream.Feed != "" {
			stream.Feed, stream.FeedState = old.Feed, old.FeedState
		}
		if old.Feed == stream.Feed && old.Audited == stream.Audited && old.Watchable == stream.Watchable && slices.Equal(old.OwnedObjects, stream.OwnedObjects) {
			stream.Epoch = old.Epoch
		}
	}
	return streams
}

// sameSlices reports whether reports on the one stream hold for the other.
func sameSlices(a, b *pool.Stream) bool {
	return a != nil && a.Epoch == b.Epoch && a.CensusPending == b.CensusPending && slices.Equal(a.Namespaces, b.Namespaces)
}

func sameWork(a, b *pool.Plan) bool {
	return slices.EqualFunc(a.Streams, b.Streams, func(x, y pool.Stream) bool { return sameSlices(&x, &y) && x.FeedState == y.FeedState })
}

// advanceFeeds declares a feed whole once all its slices are listed, and a gap
// while the only ones that are not are refused.
func advanceFeeds(view pool.View, plan *pool.Plan) {
	waiting, refused := map[string]bool{}, map[string]bool{}
	for _, slice := range view.Slices {
		switch progress := view.SliceReport(slice); {
		case progress.Listed:
		case progress.Refused:
			refused[slice.Stream.ID()] = true
		default:
			waiting[slice.Stream.ID()] = true
		}
	}
	for i := range plan.Streams {
		switch stream := &plan.Streams[i]; {
		case stream.Feed == "" || stream.FeedState == pool.FeedSynced:
		case view.Plan == nil || !sameSlices(view.Plan.Stream(stream.ID()), stream) || stream.CensusPending || waiting[stream.ID()]:
		case refused[stream.ID()]:
			stream.FeedState = pool.FeedGap
		default:
			stream.FeedState = pool.FeedSynced
		}
	}
}
