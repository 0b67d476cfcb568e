package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

const (
	// waitTimeout ends a scenario that is stuck.
	waitTimeout = 40 * time.Minute
	// pollInterval is long enough that polling adds little to the measured CPU.
	pollInterval = 200 * time.Millisecond
	// settleTime is how long no shard must have moved for a pool to count as settled.
	settleTime = 3 * time.Second
)

// poolSpec says what to start. Its zero value is shardkeeper run with Redis, and with the policies of --policies.
type poolSpec struct {
	// workerCount is the number of workers beside a coordinator.
	workerCount int
	// embedded selects shardkeeper run without Redis.
	embedded bool
	policies []string
	// binary replaces the one that is measured, if it is set.
	binary string
	// kubeconfig replaces the environment's, if it is set.
	kubeconfig string
	// flags are for shardkeeper run, or for the coordinator.
	flags []string
}

func (s poolSpec) leaderFlags() []string { return append(policyFlags(s.policies), s.flags...) }

func (s poolSpec) String() string {
	switch {
	case s.embedded:
		return "run, embedded ledger"
	case s.workerCount == 0:
		return "run with Redis"
	case s.workerCount == 1:
		return "coordinator and 1 worker"
	}
	return fmt.Sprintf("coordinator and %d workers", s.workerCount)
}

type member struct {
	*testbed.Process
	url remote.URL
}

// pool is a running poolSpec. With shardkeeper run, one member is both the leader and the worker.
type pool struct {
	poolSpec
	env     *environment
	redis   *testbed.Redis
	leader  member
	workers []member
	// processes holds every process once, including Redis.
	processes []*testbed.Process
	// took is the time from its start to its first complete audit.
	took time.Duration

	coordinatorsStarted, workersStarted int
}

// start returns once the first audit is complete.
func (e *environment) start(ctx context.Context, spec poolSpec) (_ *pool, err error) {
	if spec.policies == nil {
		spec.policies = e.policies
	}
	p := &pool{poolSpec: spec, env: e}
	began := time.Now()
	if !spec.embedded {
		if p.redis, err = e.sandbox.StartRedis(ctx); err != nil {
			return nil, err
		}
		p.processes = append(p.processes, p.redis.Process)
	}
	for range spec.workerCount {
		if err := p.addWorker(ctx); err != nil {
			return nil, err
		}
	}
	if spec.workerCount == 0 {
		p.leader, err = p.launch(ctx, "run", "solo", spec.leaderFlags()...)
		p.workers = []member{p.leader}
	} else {
		p.leader, err = p.launchCoordinator(ctx)
	}
	if err != nil {
		return nil, err
	}
	err = p.awaitComplete(ctx)
	p.took = time.Since(began)
	return p, err
}

func (p *pool) launchCoordinator(ctx context.Context) (member, error) {
	p.coordinatorsStarted++
	return p.launch(ctx, "coordinator", fmt.Sprintf("c%d", p.coordinatorsStarted),
		append(p.leaderFlags(), "--leader-election-namespace=default")...)
}

func (p *pool) addWorker(ctx context.Context) error {
	p.workersStarted++
	worker, err := p.launch(ctx, "worker", fmt.Sprintf("w%d", p.workersStarted))
	p.workers = append(p.workers, worker)
	return err
}

func (p *pool) launch(ctx context.Context, role, id string, flags ...string) (m member, err error) {
	args := testbed.WithDefaults(append([]string{role}, flags...),
		"--id="+id, "--listen="+testbed.Loopback("0"), "--kubeconfig="+cmp.Or(p.kubeconfig, p.env.kubeconfig()))
	if p.redis != nil {
		args = testbed.WithDefaults(args, "--redis-url="+p.redis.URL())
	}
	if m.Process, err = p.env.sandbox.Start(id, cmp.Or(p.binary, p.env.shardkeeper), args...); err != nil {
		return m, err
	}
	p.processes = append(p.processes, m.Process)
	m.url, err = remote.Await(ctx, m.Process)
	return m, err
}

// stop ends the leader with SIGTERM so that it releases its Lease. The next pool would otherwise wait for that to expire.
func (p *pool) stop() {
	p.leader.Signal(syscall.SIGTERM)
	p.leader.Wait()
	for _, process := range p.processes {
		process.Kill()
	}
}

// await calls check until that succeeds, or one of the processes has exited.
func await(ctx context.Context, interval time.Duration, processes []*testbed.Process, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		if i := slices.IndexFunc(processes, (*testbed.Process).Exited); i >= 0 {
			return fmt.Errorf("%s has exited:\n%s", processes[i].Name, processes[i].Tail())
		}
		if !loop.Sleep(ctx, interval) {
			return errors.Join(ctx.Err(), err)
		}
	}
}

func (p *pool) awaitComplete(ctx context.Context) error {
	return await(ctx, pollInterval, p.processes, func() error {
		status, err := p.leader.url.Status()
		if err == nil && (!status.Complete || len(status.Workers) != len(p.workers)) {
			err = fmt.Errorf("not complete, with %d workers: %v", len(status.Workers), status.Problems)
		}
		return err
	})
}

// settle returns once the pool is complete, and its shards have stopped moving.
func (p *pool) settle(ctx context.Context) error {
	for last := -1.0; loop.Sleep(ctx, settleTime); {
		if err := p.awaitComplete(ctx); err != nil {
			return err
		}
		moves, err := p.moves()
		if err != nil || moves == last {
			return err
		}
		last = moves
	}
	return ctx.Err()
}

func (p *pool) findings() (findingCounts, error) {
	found := findingCounts{}
	for page, err := range p.leader.url.Pages(api.Filter{}, api.MaxLimit) {
		if err != nil {
			return nil, err
		}
		found.add(page.Items...)
	}
	return found, nil
}
