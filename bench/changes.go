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
	// findingPollInterval is the time between looks for a finding, and is part of each delay.
	findingPollInterval = 20 * time.Millisecond
	// steadySize is the number of workers in the scenarios that follow a first audit.
	steadySize = 3
)

// startSteady returns a settled pool on the small cluster, with probes beside the run's policies.
func (r *scenarioRun) startSteady(ctx context.Context, constraints ...string) (*pool, error) {
	s, err := r.startEnvironment(ctx, r.small)
	if err != nil {
		return nil, err
	}
	l := poolSpec{workerCount: steadySize}
	if len(constraints) > 0 {
		paths, err := r.writeTestConstraints(constraints...)
		if err != nil {
			return nil, err
		}
		l.policies = slices.Concat(r.policies, paths)
	}
	p, err := s.start(ctx, l)
	if err != nil {
		return nil, err
	}
	return p, p.settle(ctx)
}

// startChurned returns a pool in which each change of a churn makes a finding.
func (r *scenarioRun) startChurned(ctx context.Context) (*pool, *churn, error) {
	p, err := r.startSteady(ctx, testConstraint(showsLabel, timedLabel, onPods, timedLabel), testConstraint(showsLabel, untimedLabel, onPods, untimedLabel))
	if err != nil {
		return nil, nil, err
	}
	c, err := p.env.newChurn(ctx)
	return p, c, err
}

// repeat calls do in the background until the returned function is called, which may happen twice.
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

// observeChanges tells a churn of the findings in the API. A look that fails adds to the delays.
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

func timeChanges(ctx context.Context, t *scenarioRun) error {
	p, c, err := t.startChurned(ctx)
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
	t.record("change to finding, median", milliseconds(percentile(durations(timings, changeTiming.delay), 50)))
	t.recordAgainst("change to finding, p99", milliseconds(percentile(durations(timings, changeTiming.delay), 99)), atMost(250))
	t.recordWriteRate(c)
	t.record("workers' CPU for each change", milliseconds((after.workerCPU-before.workerCPU)/time.Duration(len(c.timings))))
	return p.agreesWithFreshAudit(ctx)
}
