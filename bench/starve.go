package main

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"
)

const (
	// starvedShare is the fraction of a core that a starved worker gets.
	starvedShare     = 0.03
	throttleInterval = 10 * time.Millisecond
)

// throttle pauses a process whenever it is over its share, as a container's CPU limit does.
func throttle(ctx context.Context, m member) (release func(), err error) {
	start, err := m.Usage()
	if err != nil {
		return nil, err
	}
	began := time.Now()
	stop := repeat(ctx, throttleInterval, func() {
		if used, err := m.Usage(); err == nil && (used.CPU-start.CPU).Seconds() > starvedShare*time.Since(began).Seconds() {
			m.Signal(syscall.SIGSTOP)
		} else {
			m.Signal(syscall.SIGCONT)
		}
	})
	return func() {
		stop()
		m.Signal(syscall.SIGCONT)
	}, nil
}

// starvationSamples is what an operator sees of a starved pool.
type starvationSamples struct {
	polls int
	// completeAt holds the times of the polls at which the pool reported that it was complete.
	completeAt []time.Time
	lagSeconds float64
}

// starve runs a churn on throttled workers.
func (p *pool) starve(ctx context.Context, c *churn) (seen *starvationSamples, err error) {
	for _, worker := range p.workers {
		release, err := throttle(ctx, worker)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	seen = &starvationSamples{}
	defer repeat(ctx, pollInterval, func() {
		seen.polls++
		at := time.Now()
		if status, err := p.leader.url.Status(); err == nil && status.Complete {
			seen.completeAt = append(seen.completeAt, at)
		}
	})()
	// Scrapes are rare, because they use up the workers' CPU.
	defer repeat(ctx, settleTime, func() {
		lags, _ := series("shardkeeper_shard_lag_seconds", p.workers...)
		for _, lag := range lags {
			seen.lagSeconds = max(seen.lagSeconds, lag)
		}
	})()
	return seen, c.run(ctx)
}

// longestHiddenDelay is the longest time that a change had been waiting while the pool reported that it was complete.
func (s *starvationSamples) longestHiddenDelay(timings []changeTiming) (longest time.Duration) {
	for _, at := range s.completeAt {
		for _, p := range timings {
			if p.arrived.After(at) {
				longest = max(longest, at.Sub(p.stored))
			}
		}
	}
	return longest
}

func starveWorkers(ctx context.Context, r *scenarioRun) error {
	p, c, err := r.startChurned(ctx)
	if err != nil {
		return err
	}
	movesBefore, err := p.moves()
	if err != nil {
		return err
	}
	stop := p.observeChanges(ctx, c)
	defer stop()
	seen, err := p.starve(ctx, c)
	if err != nil {
		return err
	}
	released := time.Now()
	timings, arrivalErr := c.awaitTimed(ctx, p.processes)
	recovery := time.Since(released)
	stop()
	moves, movesErr := p.moves()
	if err := errors.Join(arrivalErr, movesErr); err != nil {
		return err
	}
	r.record("share of a core for each worker", quantity{100 * starvedShare, "%"})
	r.record("longest time from change to finding", seconds(slices.Max(durations(timings, changeTiming.delay))))
	r.recordWriteRate(c)
	r.record("largest shard_lag_seconds", quantity{seen.lagSeconds, "s"})
	r.record("share of the time with complete false", percent(seen.polls-len(seen.completeAt), seen.polls))
	r.recordAgainst("longest wait of a change while complete was true", seconds(seen.longestHiddenDelay(timings)), atMost(2.5))
	r.recordAgainst("shards moved", count(moves-movesBefore), atMost(0))
	r.record("time to catch up, with CPU again", seconds(recovery))
	return p.agreesWithFreshAudit(ctx)
}
