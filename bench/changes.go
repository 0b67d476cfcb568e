package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// findingPollInterval is the time between polls for a finding. It is included in each measured delay.
	findingPollInterval = 20 * time.Millisecond
	// steadySize is the number of workers in the scenarios that follow a first audit.
	steadySize = 3
)

// startSteady returns a settled pool on the small cluster, with test constraints added to the run's policies.
func (r *scenarioRun) startSteady(ctx context.Context, constraints ...string) (*pool, error) {
	env, err := r.startEnvironment(ctx, r.small)
	if err != nil {
		return nil, err
	}
	spec := poolSpec{workerCount: steadySize}
	if len(constraints) > 0 {
		paths, err := r.writeTestConstraints(constraints...)
		if err != nil {
			return nil, err
		}
		spec.policies = slices.Concat(r.policies, paths)
	}
	p, err := env.start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return p, p.settle(ctx)
}

// startChurned returns a pool and a churn. Each change of the churn causes a finding.
func (r *scenarioRun) startChurned(ctx context.Context) (*pool, *churn, error) {
	p, err := r.startSteady(ctx, testConstraint(showsLabel, timedLabel, onPods, timedLabel),
		testConstraint(showsLabel, untimedLabel, onPods, untimedLabel))
	if err != nil {
		return nil, nil, err
	}
	c, err := p.env.newChurn(ctx)
	return p, c, err
}

// repeat calls do in the background until stop is called. stop may be called more than once.
func repeat(ctx context.Context, interval time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for loop.Sleep(ctx, interval) {
			do()
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// observeChanges polls the API, and marks a change as arrived when its finding appears. A failed poll adds to the delays.
func (p *pool) observeChanges(ctx context.Context, c *churn) (stop func()) {
	return repeat(ctx, findingPollInterval, func() {
		for page := range p.leader.url.Pages(api.Filter{Constraints: []string{timedLabel}}, api.MaxLimit) {
			for _, f := range page.Items {
				if number, err := strconv.Atoi(f.Message); err == nil {
					c.markArrived(number)
				}
			}
		}
	})
}

func timeChanges(ctx context.Context, r *scenarioRun) error {
	p, c, err := r.startChurned(ctx)
	if err != nil {
		return err
	}
	before, err := p.cost()
	if err != nil {
		return err
	}
	stop := p.observeChanges(ctx, c)
	defer stop()
	if err := c.run(ctx); err != nil {
		return err
	}
	timings, arrivalErr := c.awaitTimed(ctx, p.processes)
	stop()
	after, costErr := p.cost()
	if err := errors.Join(arrivalErr, costErr); err != nil {
		return err
	}
	r.record("change to finding, median", milliseconds(percentile(durations(timings, changeTiming.delay), 50)))
	r.recordAgainst("change to finding, p99", milliseconds(percentile(durations(timings, changeTiming.delay), 99)), atMost(100))
	r.recordWriteRate(c)
	each := func(cpu time.Duration) quantity { return milliseconds(cpu / time.Duration(len(c.timings))) }
	r.recordAgainst("workers' CPU for each change", each(after.workerCPU-before.workerCPU), atMost(1.5))
	r.record("  with Redis and the coordinator, which also answer the polls", each(after.cpu-before.cpu))
	return p.agreesWithFreshAudit(ctx)
}
