package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func timeHandovers(ctx context.Context, r *scenarioRun) error {
	p, c, err := r.startChurned(ctx)
	if err != nil {
		return err
	}
	pause := func(what string, act func() error) error {
		longest, err := p.longestDelayAround(ctx, c, act)
		if err != nil {
			return err
		}
		r.recordAgainst("longest time from change to finding: "+what, seconds(longest), atMost(2))
		c, err = p.env.newChurn(ctx)
		return errors.Join(err, p.settle(ctx))
	}
	// Each worker leaves in turn, as in a rolling update, since they hold different slices.
	for _, worker := range slices.Clone(p.workers) {
		if err := pause(worker.Name+" leaves", func() error { p.stopMember(worker, syscall.SIGTERM); return nil }); err != nil {
			return err
		}
		if err := pause("a worker joins", func() error { return p.addWorker(ctx) }); err != nil {
			return err
		}
	}
	leader, err := p.addStandby(ctx)
	if err != nil {
		return err
	}
	if err := pause("the leader leaves", func() error { p.stopMember(leader, syscall.SIGTERM); return nil }); err != nil {
		return err
	}

	if leader, err = p.addStandby(ctx); err != nil {
		return err
	}
	for _, crash := range []struct {
		who    string
		member member
	}{{"a worker", p.workers[0]}, {"the leader", leader}} {
		took, err := p.recoveryFromCrash(ctx, crash.member)
		if err != nil {
			return err
		}
		r.recordAgainst("time until complete after a crash of "+crash.who, seconds(took), atMost(20))
	}
	return p.agreesWithFreshAudit(ctx)
}

// addStandby starts a second coordinator, which p.leader then refers to, and returns the one that still holds the Lease.
func (p *pool) addStandby(ctx context.Context) (leading member, err error) {
	leading = p.leader
	if p.leader, err = p.launchCoordinator(ctx); err != nil {
		return leading, err
	}
	return leading, p.awaitComplete(ctx)
}

func (p *pool) stopMember(m member, signal syscall.Signal) {
	p.processes = slices.DeleteFunc(p.processes, func(other *testbed.Process) bool { return other == m.Process })
	p.workers = slices.DeleteFunc(p.workers, func(other member) bool { return other.Process == m.Process })
	m.Signal(signal)
	m.Wait()
}

// longestDelayAround runs a churn, calls act after one second, and returns the longest delay of a change.
func (p *pool) longestDelayAround(ctx context.Context, c *churn, act func() error) (time.Duration, error) {
	defer p.observeChanges(ctx, c)()
	var both errgroup.Group
	both.Go(func() error { return c.run(ctx) })
	both.Go(func() error {
		loop.Sleep(ctx, time.Second)
		return act()
	})
	if err := both.Wait(); err != nil {
		return 0, err
	}
	timings, err := c.awaitTimed(ctx, p.processes)
	if err != nil {
		return 0, err
	}
	return slices.Max(durations(timings, changeTiming.delay)), nil
}

// recoveryFromCrash kills a member, and returns the time until the pool has noticed that and is complete again.
func (p *pool) recoveryFromCrash(ctx context.Context, m member) (time.Duration, error) {
	began := time.Now()
	p.stopMember(m, syscall.SIGKILL)
	err := await(ctx, pollInterval, p.processes, func() error {
		status, err := p.leader.url.Status()
		if err == nil && (!status.Complete || len(status.Workers) != len(p.workers) || status.Leader == m.Name) {
			err = fmt.Errorf("it has not got over %s: %v", m.Name, status.Problems)
		}
		return err
	})
	return time.Since(began), err
}
