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

// draft makes the next plan from the last. With nothing new, the two are equal.
func (l *leader) draft(ctx context.Context, view pool.View, workers []string) (*pool.Plan, error) {
	plan := inherit(view, cmp.Or(view.Stored, l.last, &pool.Plan{}), l.config.Shards)
	unread, err := l.intents.refresh(ctx, view, plan.Streams)
	if err != nil {
		return nil, err
	}
	plan.Problems = slices.Concat(unread, l.evictionProblems(ctx))
	if cause := l.leaseBlockage(); cause != nil {
		plan.Problems = append(plan.Problems, finding.Note(finding.Misconfigured, finding.Component("election"), "the leader does without the Lease, which cannot be written: %v", cause))
	}
	if intent := l.intents.current; intent != nil {
		if err := claim(view, plan, pool.Identity{Cluster: intent.discovery.cluster, Endpoint: l.config.Cluster.Endpoint()}); err != nil {
			return nil, err
		}
		addConstraints(plan, intent, view.Counts)
		plan.Streams = carryOver(plan.Streams, l.addReplication(plan, intent, l.streamsOf(intent, plan.Constraints, view.Counts)))
		plan.Problems = append(plan.Problems, intent.scope.Problems...)
	} else if view.PoliciesDigest == "" {
		plan.Constraints, plan.Streams, plan.Replication = nil, nil, nil
	}
	l.assigner.sizes.learn(view)
	if err := l.splitter.divide(ctx, l.term, view, plan, l.assigner.sizes, len(workers)); err != nil {
		return nil, err
	}
	l.assigner.assign(view, plan, workers)
	advanceFeeds(view, plan)
	plan.Problems = finding.Tidy(plan.Problems)
	if !plan.Whole && len(unread) == 0 && view.Sealed() && view.PoliciesDigest == l.intents.current.digest {
		plan.Whole = sameWork(view.Plan, plan)
	}
	return plan, nil
}

// claim names the leader's cluster in a plan. It never takes over a ledger from another cluster.
func claim(view pool.View, plan *pool.Plan, own pool.Identity) error {
	if err := plan.Admits(own); err != nil && view.Stored != nil {
		return err
	} else if err != nil {
		// The ledger was emptied for a rebuilt cluster, and the plan comes from memory.
		plan.Identity, plan.Streams = pool.Identity{}, nil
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
	plan.Whole = false
	for i := range plan.Streams {
		stream := &plan.Streams[i]
		if stream.Layout = ledger.Token(); stream.Feed != "" {
			stream.Feed, stream.FeedState = ledger.Token(), pool.FeedPending
		}
	}
	return &plan
}

// addConstraints blocks those that would lose findings because an ExpansionTemplate is broken.
func addConstraints(plan *pool.Plan, intent *intent, counts []ledger.Count) {
	plan.Constraints, plan.Partial = make([]pool.Constraint, len(intent.set.Constraints)), nil
	for i, c := range intent.set.Constraints {
		inFailedAPI := func(failed object.Failure) bool { return c.CoversGroup(failed.Group) }
		if c.Err == nil && (len(c.ExpansionGaps) > 0 || slices.ContainsFunc(intent.catalog.Failed, inFailedAPI)) {
			plan.Partial = append(plan.Partial, c.Key)
		}
		plan.Constraints[i] = pool.Constraint{Constraint: c.Constraint, Key: c.Key, Inputs: intent.scope.Inputs[c.Key]}
		isOrphaned := func(count ledger.Count) bool {
			return count.Constraint == c.Key && !slices.ContainsFunc(intent.scope.Audited, func(r object.Resource) bool { return r.GroupKind() == count.Kind && c.Covers(r) })
		}
		if c.Err == nil && c.MissesGenerated() && slices.ContainsFunc(counts, isOrphaned) {
			plan.Constraints[i].Inputs = policy.Inputs{Blocked: true}
			plan.Problems = append(plan.Problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: it has findings on generated objects, and an ExpansionTemplate is broken"))
		}
	}
}

// streamsOf returns new streams for an intent. A kind on which a blocked constraint
// has findings stays audited, so that those go when their objects do.
func (l *leader) streamsOf(intent *intent, constraints []pool.Constraint, counts []ledger.Count) []pool.Stream {
	blocked, held := map[string]bool{}, map[schema.GroupKind]bool{}
	for _, c := range constraints {
		blocked[c.Key] = c.Blocked
	}
	for _, count := range counts {
		held[count.Kind] = held[count.Kind] || blocked[count.Constraint]
	}
	var streams []pool.Stream
	for _, resource := range intent.catalog.Resources {
		stream := pool.Stream{
			Resource:  resource,
			Audited:   slices.Contains(intent.scope.Audited, resource) || (resource.Preferred && held[resource.GroupKind()] && !l.config.Excluded.Cover(resource)),
			Inventory: slices.Contains(intent.scope.Inventory, resource),
			Keep:      intent.scope.Outline(resource.Kind),
			Weight:    1,
		}
		if stream.Inventory || (resource.Kind == object.NamespaceKind() && intent.scope.NeedsNamespaces()) {
			stream.Feed, stream.FeedState = ledger.Token(), pool.FeedPending
		} else if !stream.Audited {
			continue
		}
		for i, c := range intent.set.Constraints {
			if stream.Audited && c.Err == nil && c.Covers(resource) {
				stream.MatchedBy = append(stream.MatchedBy, i)
			}
		}
		stream.Weight += len(stream.MatchedBy)
		_, discovered := intent.discovery.catalog.Find(resource.Kind)
		stream.Layout, stream.Undiscovered = ledger.Token(), !discovered
		if l.lease != nil && resource.GroupKind() == (schema.GroupKind{Group: "coordination.k8s.io", Kind: "Lease"}) {
			stream.Own = []object.Key{{Namespace: l.lease.Namespace, Name: l.lease.Name}}
		}
		streams = append(streams, stream)
	}
	return streams
}

// addReplication gives a feed to each stream that is replicated. A kind that is
// audited too is read once.
func (l *leader) addReplication(plan *pool.Plan, intent *intent, streams []pool.Stream) []pool.Stream {
	if plan.Replication = nil; l.config.Replication == nil {
		return streams
	}
	replication, wanted, problems := l.config.Replication.Needs(intent.catalog)
	plan.Replication, plan.Problems = replication, append(plan.Problems, problems...)
	for _, stream := range wanted {
		i := slices.IndexFunc(streams, func(s pool.Stream) bool { return s.ID() == stream.ID() })
		if i < 0 {
			_, discovered := intent.discovery.catalog.Find(stream.Kind)
			stream.Layout, stream.Weight, stream.Undiscovered = ledger.Token(), 1, !discovered
			i, streams = len(streams), append(streams, stream)
		}
		streams[i].Feed, streams[i].FeedState, streams[i].Keep = ledger.Token(), pool.FeedPending, nil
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
		if (old.Keep == nil) != (stream.Keep == nil) || !old.Keep.Covers(stream.Keep) {
			continue
		}
		if stream.Keep = old.Keep; old.Feed != "" && stream.Feed != "" {
			stream.Feed, stream.FeedState = old.Feed, old.FeedState
		}
		if old.Feed == stream.Feed && old.Audited == stream.Audited && old.Watchable == stream.Watchable && slices.Equal(old.Own, stream.Own) {
			stream.Layout = old.Layout
		}
	}
	return streams
}

// sameSlices reports whether reports on the one stream hold for the other.
func sameSlices(a, b *pool.Stream) bool {
	return a != nil && a.Layout == b.Layout && a.Unsurveyed == b.Unsurveyed && slices.Equal(a.Namespaces, b.Namespaces)
}

func sameWork(a, b *pool.Plan) bool {
	return slices.EqualFunc(a.Streams, b.Streams, func(x, y pool.Stream) bool { return sameSlices(&x, &y) && x.FeedState == y.FeedState })
}

// advanceFeeds declares a feed whole once all its slices are listed, and a gap
// while the only ones that are not are refused.
func advanceFeeds(view pool.View, plan *pool.Plan) {
	waiting, refused := map[string]bool{}, map[string]bool{}
	for _, slice := range view.Slices {
		switch progress := view.Progress(slice); {
		case progress.Listed:
		case progress.Refused:
			refused[slice.Stream.ID()] = true
		default:
			waiting[slice.Stream.ID()] = true
		}
	}
	for i := range plan.Streams {
		switch stream := &plan.Streams[i]; {
		case stream.Feed == "" || stream.FeedState == pool.FeedWhole:
		case view.Plan == nil || !sameSlices(view.Plan.Stream(stream.ID()), stream) || stream.Unsurveyed || waiting[stream.ID()]:
		case refused[stream.ID()]:
			stream.FeedState = pool.FeedGap
		default:
			stream.FeedState = pool.FeedWhole
		}
	}
}
