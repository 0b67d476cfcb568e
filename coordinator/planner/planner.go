// Package planner decides a pool's next plan: which kinds are read, by which workers, and when the findings may be served.
//
// Plan is a pure function. It does no I/O, reads no clock, logs nothing and changes none of its arguments, and its
// tokens come from Config.NewToken. With nothing new in the input, the next plan equals the last.
//
// The caller reads the ledger, carries out the Output, and passes Output.State to the next call.
// The files in testdata show the decisions step by step.
package planner

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Config holds the settings that plans depend on.
type Config struct {
	Shards int
	// WorkerTimeout is how long a worker keeps its shards after its last heartbeat.
	WorkerTimeout time.Duration
	// StartupDelay is how long the first assignment waits for more workers to join.
	StartupDelay time.Duration
	Excluded     audit.Exclusions
	// AllowSecrets lets the contents of Secrets into the ledger.
	AllowSecrets bool
	// OwnedLeases holds the pool's own Lease, if it has one.
	OwnedLeases []object.Key
	// NewToken returns an epoch or a feed token that has never been used.
	NewToken func() string
}

// Input is what the leader knows at one moment.
type Input struct {
	Now  time.Time
	View pool.View
	// LastPublished is the last plan that this leader published, or nil. It stands in for one that the ledger has lost.
	LastPublished *pool.Plan
	// GraceUntil is the time before which no worker expires.
	GraceUntil time.Time
	// Desired is nil until policies and discovery have both been read.
	Desired *Desired
	// Outdated says why Desired is missing or may be out of date. The plan is not sealed meanwhile.
	Outdated []finding.Problem
	// Problems holds the leader's other problems, which are copied into the plan.
	Problems    []finding.Problem
	Replication Replication
	// Counts answers an earlier Output.Uncounted, by stream ID.
	Counts map[string]int
}

// Previous returns the plan that the next one starts from. It is never nil.
func (in Input) Previous() *pool.Plan {
	return cmp.Or(in.View.StoredPlan, in.LastPublished, &pool.Plan{})
}

// Desired is what the policies need from the cluster.
type Desired struct {
	Cluster        pool.ClusterIdentity
	PoliciesDigest string
	Constraints    []*policy.Constraint
	// Discovered is what the cluster serves. Catalog adds the previously planned kinds whose discovery has failed since.
	Discovered, Catalog object.Catalog
	Scope               audit.Scope
}

// Replication is what the OPAs need from the cluster. It is zero when nothing is replicated.
type Replication struct {
	Plan     *pool.Replication
	Streams  []pool.Stream
	Problems []finding.Problem
}

// State is what the planner remembers between calls. A new leader starts with the zero value.
type State struct {
	sizes            sizes
	workers          []string
	workersChangedAt time.Time
	// moving holds the shards that have changed owner and are not sealed again yet.
	moving map[shard.ID]bool
	// noRoomUntil holds when each stream whose partitions did not fit in Redis may have them again, by ID.
	noRoomUntil map[string]time.Time
}

// Output is the next plan, and what else the leader must do.
type Output struct {
	Plan  *pool.Plan
	State State
	// Uncounted holds the streams whose size is needed. The caller may count them and plan again, in place of using this Output.
	Uncounted []*pool.Stream
	// Expired holds the workers to remove before the plan is published.
	Expired []string
	// SweepKinds and SweepFeeds hold the findings and feeds to remove after the plan is published.
	SweepKinds []schema.GroupKind
	SweepFeeds []string

	// Loads holds each shard's load, and Moves counts the shards with slices that were taken from a worker.
	Loads []int64
	Moves int
}

// builder holds one call of Plan.
type builder struct {
	Config
	Input
	Output
}

// Plan returns the next plan. It fails only if the ledger belongs to another cluster.
func Plan(config Config, state State, in Input) (Output, error) {
	b := &builder{Config: config, Input: in, Output: Output{State: state}}
	b.State.sizes = state.sizes.updated(in.View)
	b.inherit()
	if in.Desired != nil {
		if err := b.setClusterIdentity(); err != nil {
			return Output{}, err
		}
		b.planConstraints()
		b.planStreams()
		b.addProblems(in.Desired.Scope.Problems...)
	} else if in.View.PoliciesDigest == "" {
		// The ledger has lost the policies, so workers could not carry out the remembered plan.
		b.Plan.Constraints, b.Plan.Streams, b.Plan.Replication = nil, nil, nil
	}
	b.expireWorkers()
	b.partition()
	if in.Desired != nil {
		b.planSweeps()
	}
	b.assign()
	b.advanceFeeds()
	b.seal()
	b.Plan.Problems = finding.SortProblems(b.Plan.Problems)
	return b.Output, nil
}

func (b *builder) addProblems(problems ...finding.Problem) {
	b.Plan.Problems = append(b.Plan.Problems, problems...)
}

// inherit starts the plan as a copy of the previous one. From another incarnation it keeps the division of work,
// but the stored data can no longer be trusted, so every stream is listed again.
func (b *builder) inherit() {
	previous := b.Previous()
	plan := *previous
	b.Plan = &plan
	plan.Incarnation, plan.Term = b.View.Incarnation, b.View.Term
	plan.Streams, plan.Shards = slices.Clone(plan.Streams), slices.Clone(plan.Shards)
	plan.Problems = slices.Concat(b.Outdated, b.Problems)
	resharded, lost := len(plan.Shards) != b.Shards, previous != b.View.Plan
	if resharded {
		plan.Shards = make([]pool.Shard, b.Shards)
	}
	plan.EverSealed = plan.EverSealed && !lost
	for i := range plan.Streams {
		stream := &plan.Streams[i]
		if lost || (resharded && stream.Partitioned()) {
			b.relist(stream, stream.Partitioned())
		}
		if lost && stream.Feed != "" {
			stream.Feed, stream.FeedState = b.NewToken(), pool.FeedPending
		}
	}
}

// relist gives a stream a new epoch. Any partitions are then written from the start.
func (b *builder) relist(stream *pool.Stream, partitioned bool) {
	stream.Epoch, stream.Partitions = b.NewToken(), ""
	if partitioned {
		stream.Partitions = pool.FeedPending
	}
}

// setClusterIdentity names the leader's cluster in the plan. It never takes over another cluster's ledger.
func (b *builder) setClusterIdentity() error {
	own := b.Desired.Cluster
	if err := b.Plan.Check(own); err != nil {
		if b.View.StoredPlan != nil {
			return err
		}
		// The ledger was emptied for a rebuilt cluster, and only LastPublished still names the old one.
		b.Plan.ClusterIdentity, b.Plan.Streams = pool.ClusterIdentity{}, nil
	}
	b.Plan.Cluster, b.Plan.Endpoint = cmp.Or(own.Cluster, b.Plan.Cluster), own.Endpoint
	return nil
}
