package coordinator

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
)

// memoryCheckInterval is the time between checks of Redis's memory and eviction policy.
const memoryCheckInterval = 10 * time.Second

// decision is what the leader writes at the end of a round.
type decision struct {
	planner.Output
	publication ledger.Publication
	// snapshot is nil until the policies have been read.
	snapshot *publish.Snapshot
}

// planning gathers the planner's input and calls it. It only reads from the ledger and the cluster, and may be slow.
// Calls of decide must not overlap.
type planning struct {
	*Coordinator
	loader *desiredStateLoader
	state  planner.State
	// encoded is the publication of encodedPlan.
	encoded     ledger.Publication
	encodedPlan *pool.Plan

	memory          ledger.Memory
	memoryCheckedAt time.Time
}

func (p *planning) decide(ctx context.Context, in planner.Input) (d decision, err error) {
	if in.Outdated, err = p.loader.refresh(ctx, in); err != nil {
		return d, err
	}
	eviction := p.evictionProblems(ctx)
	in.Problems = eviction
	if cause := p.elector.blockedErr(); cause != nil {
		in.Problems = append(in.Problems, finding.Note(finding.Misconfigured, finding.Component("election"),
			"the leader does without the Lease, which cannot be written: %v", cause))
	}
	desired := p.loader.current
	if desired != nil {
		in.Desired = &desired.Desired
		if p.config.Replication != nil {
			in.Replication.Plan, in.Replication.Streams, in.Replication.Problems = p.config.Replication.Needs(desired.Catalog)
		}
	}
	if d.Output, err = p.plan(ctx, in); err != nil {
		return d, err
	}
	// A quiet pool makes the same plan twice a second, and encoding it costs more than planning.
	if !reflect.DeepEqual(d.Plan, p.encodedPlan) {
		if p.encoded, err = d.Plan.Publication(); err != nil {
			p.encodedPlan = nil
			return d, err
		}
	}
	d.publication, p.encodedPlan = p.encoded, d.Plan
	d.publication.PoliciesDigest = in.View.PoliciesDigest
	if desired == nil {
		return d, nil
	}
	policies := desired.policies
	if policies.digest != in.View.PoliciesDigest {
		d.publication.PoliciesDigest, d.publication.Policies = policies.digest, policies.encoded
	}
	d.snapshot = &publish.Snapshot{
		View: in.View, At: in.Now, Documents: policies.documents, Set: policies.set, Catalog: desired.Catalog,
		Live: p.loader.liveObjects(), Problems: slices.Concat(in.Outdated, eviction, desired.Scope.Problems),
	}
	return d, nil
}

// plan calls the planner, and again if it has asked for sizes.
func (p *planning) plan(ctx context.Context, in planner.Input) (out planner.Output, err error) {
	config := planner.Config{
		Shards: p.config.Shards, WorkerTimeout: p.config.WorkerTimeout, StartupDelay: p.config.StartupDelay,
		Excluded: p.config.Excluded, AllowSecrets: p.config.AllowSecrets, NewToken: ledger.NewToken,
	}
	if lease := p.config.Election; lease != nil {
		config.OwnedLeases = []object.Key{{Namespace: lease.Namespace, Name: lease.Name}}
	}
	if out, err = planner.Plan(config, p.state, in); err == nil && len(out.Uncounted) > 0 {
		in.Counts = countObjects(ctx, p.config.Cluster, out.Uncounted)
		out, err = planner.Plan(config, p.state, in)
	}
	if err == nil {
		p.state = out.State
	}
	return out, err
}

func (p *planning) evictionProblems(ctx context.Context) []finding.Problem {
	if time.Since(p.memoryCheckedAt) > memoryCheckInterval {
		p.memory, p.memoryCheckedAt = p.config.Ledger.Memory(ctx), time.Now()
		p.metrics.observeMemory(p.memory)
	}
	if !p.memory.Evicts() {
		return nil
	}
	return []finding.Problem{finding.Gap(finding.Misconfigured, finding.Component("Redis"),
		"its maxmemory-policy is %s, so it may evict findings; set it to noeviction", p.memory.MemoryPolicy)}
}
