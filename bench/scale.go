package main

import (
	"context"
	"errors"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// auditWithServerLoad is a first audit, with the load that it has put on the API server.
type auditWithServerLoad struct {
	firstAudit
	bytes int64
	// requests counts all, and forKinds the lists and watches of the kinds that the pool reads.
	requests, forKinds int
	serverCPU          time.Duration
}

// measureServerLoad measures a pool until its shards have stopped moving.
func (e *environment) measureServerLoad(ctx context.Context, spec poolSpec, want findingCounts) (auditWithServerLoad, error) {
	relay, err := e.kube.StartRelay(testbed.Auditor)
	if err != nil {
		return auditWithServerLoad{}, err
	}
	defer relay.Close()
	earlier, requestsErr := e.readRequests()
	serverBefore, serverErr := e.kube.Server.Usage()
	if err := errors.Join(requestsErr, serverErr); err != nil {
		return auditWithServerLoad{}, err
	}
	spec.kubeconfig = relay.Kubeconfig
	p, err := e.start(ctx, spec)
	if err != nil {
		return auditWithServerLoad{}, err
	}
	defer p.stop()
	if err := p.settle(ctx); err != nil {
		return auditWithServerLoad{}, err
	}
	used, costErr := p.cost()
	requests, requestsErr := e.readRequests()
	server, serverErr := e.kube.Server.Usage()
	status, statusErr := p.leader.url.Status()
	measured := auditWithServerLoad{firstAudit: firstAudit{used, p.took}, bytes: relay.Received(), serverCPU: server.CPU - serverBefore.CPU}
	for resource, n := range requests {
		measured.requests += n - earlier[resource]
	}
	for _, kind := range status.Kinds {
		for _, verb := range []string{"list", "watch"} {
			resource := requestedResource{verb, object.GuessResource(kind.Kind).Plural}
			measured.forKinds += requests[resource] - earlier[resource]
		}
	}
	return measured, errors.Join(costErr, requestsErr, serverErr, statusErr, p.agreesWith(want))
}

type requestedResource struct{ verb, name string }

func (e *environment) readRequests() (map[requestedResource]int, error) {
	counts := map[requestedResource]int{}
	for _, verb := range []string{"get", "list", "watch"} {
		requests, err := e.kube.Requests(verb, "")
		if err != nil {
			return nil, err
		}
		for _, request := range requests {
			counts[requestedResource{verb, request.ObjectRef.Resource}]++
		}
	}
	return counts, nil
}

func (r *scenarioRun) recordServerLoad(audit auditWithServerLoad) {
	r.record("  requests to the API server", count(audit.requests))
	r.record("    for the audited kinds", count(audit.forKinds))
	r.record("  bytes from it", mebibytes(audit.bytes))
	r.record("  its CPU", cpuSeconds(audit.serverCPU))
}

func scaleOut(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, r.large)
	if err != nil {
		return err
	}
	want, err := env.expected(ctx)
	if err != nil {
		return err
	}
	var audits []auditWithServerLoad
	for _, spec := range []poolSpec{{workerCount: 1}, {workerCount: 8}} {
		audit, err := env.measureServerLoad(ctx, spec, want)
		if err != nil {
			return err
		}
		audits = append(audits, audit)
		r.recordCPU(spec, audit.cost)
		r.record("  peak RSS of Redis", mebibytes(audit.redisPeak))
		r.record("  peak RSS of the largest worker", mebibytes(audit.busiest.PeakBytes))
		r.record("  peak RSS of the coordinator", mebibytes(audit.leaderPeak))
		r.record("  time until complete", seconds(audit.took))
		r.recordServerLoad(audit)
	}
	one, eight := audits[0], audits[1]
	r.recordAgainst("CPU of the busiest worker, 8 against 1", ratio(eight.busiest.CPU, one.busiest.CPU), atMost(0.2))
	r.recordAgainst("CPU of the pool, 8 against 1", ratio(eight.cpu, one.cpu), atMost(1.3))
	r.recordAgainst("RSS of the largest worker, 8 against 1", ratio(eight.busiest.PeakBytes, one.busiest.PeakBytes), atMost(0.4))
	r.recordAgainst("bytes from the API server, 8 against 1", ratio(eight.bytes, one.bytes), atMost(1.1))
	r.recordAgainst("requests for the audited kinds, 8 against 1", ratio(eight.forKinds, one.forKinds), atMost(1.1))
	return nil
}

func joinSeven(ctx context.Context, r *scenarioRun) error {
	const shardLoad = "shardkeeper_shard_load"
	env, err := r.startEnvironment(ctx, r.small)
	if err != nil {
		return err
	}
	p, err := env.start(ctx, poolSpec{workerCount: 7})
	if err != nil {
		return err
	}
	before, err := p.settledOwners(ctx)
	if err != nil {
		return err
	}
	earlierLoads, err := series(shardLoad, p.leader)
	if err != nil {
		return err
	}
	if err := p.addWorker(ctx); err != nil {
		return err
	}
	after, err := p.settledOwners(ctx)
	if err != nil {
		return err
	}
	loads, err := series(shardLoad, p.leader)
	if err != nil {
		return err
	}
	var all, moved, taken float64
	for shard, load := range loads {
		all += load
		if after[shard] != before[shard] {
			moved += load
		} else {
			// A shard grows when a kind is partitioned.
			moved += max(load-earlierLoads[shard], 0)
		}
		if after[shard] == p.workers[7].Name {
			taken += load
		}
	}
	fair := all / float64(len(p.workers))
	r.recordAgainst("load that moved, against a fair share", ratio(moved, fair), atMost(1.5))
	r.record("load of the new worker, against a fair share", ratio(taken, fair))
	return p.agreesWithFreshAudit(ctx)
}

// settledOwners names the worker of each shard, by the labels of the shard's metrics.
func (p *pool) settledOwners(ctx context.Context) (map[string]string, error) {
	if err := p.settle(ctx); err != nil {
		return nil, err
	}
	owners := map[string]string{}
	for _, worker := range p.workers {
		shards, err := worker.url.Series("shardkeeper_shard_slices")
		if err != nil {
			return nil, err
		}
		for shard := range shards {
			owners[shard] = worker.Name
		}
	}
	return owners, nil
}
