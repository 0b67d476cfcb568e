package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxFaultsPerRound = 6
	// roundsPerComparison is the number of rounds between checks that need a full audit.
	roundsPerComparison = 8
)

// schedule groups faults into rounds. Every fault is injected once before any is repeated.
type schedule struct {
	faults    []fault
	random    *rand.Rand
	remaining []fault
	passes    int
}

func newSchedule(faults []fault, seed uint64) *schedule {
	return &schedule{
		faults: slices.SortedFunc(slices.Values(faults), func(a, b fault) int { return cmp.Compare(a.name, b.name) }),
		random: rand.New(rand.NewPCG(seed, 0)),
	}
}

func (s *schedule) nextRound() []fault {
	if len(s.remaining) == 0 {
		s.remaining = slices.DeleteFunc(slices.Clone(s.faults), func(f fault) bool { return f.slow && s.passes%2 == 1 })
		s.random.Shuffle(len(s.remaining), func(i, j int) { s.remaining[i], s.remaining[j] = s.remaining[j], s.remaining[i] })
		s.passes++
	}
	var round []fault
	size := 1 + s.random.IntN(maxFaultsPerRound)
	s.remaining = slices.DeleteFunc(s.remaining, func(f fault) bool {
		taken := len(round) < size && !slices.ContainsFunc(round, func(other fault) bool { return other.target == f.target })
		if taken {
			round = append(round, f)
		}
		return taken
	})
	return round
}

func (s *schedule) fork() *rand.Rand { return rand.New(rand.NewPCG(s.random.Uint64(), 0)) }

// runStats is what a run has done.
type runStats struct {
	mu       sync.Mutex
	injected map[string]int
	faults   int
	// recoveries holds, for each round, the time from the end of its last fault until the pool had recovered.
	recoveries []time.Duration
}

// run injects at least this number of faults. It returns early at the first broken promise.
func (e *environment) run(plan *schedule, faults int) (*runStats, error) {
	ctx, stop := context.WithCancel(e.t.Context())
	defer stop()
	done := &runStats{injected: map[string]int{}}
	group, ctx := errgroup.WithContext(ctx)
	e.observe(ctx, group)
	group.Go(func() error {
		err := e.runRounds(ctx, plan, faults, done)
		if err == nil {
			stop()
		}
		return err
	})
	// Closing the sandbox unblocks an observer that is waiting for a member which a failed fault has left paused.
	defer context.AfterFunc(ctx, e.sandbox.Close)()
	return done, group.Wait()
}

func (e *environment) runRounds(ctx context.Context, plan *schedule, faults int, done *runStats) error {
	// Change each register once before measuring resources, since some Redis keys are only created by a change.
	for _, r := range e.workload.registers {
		if r.weight > 0 {
			if err := e.workload.change(ctx, r, marked); err != nil {
				return err
			}
		}
	}
	if err := cmp.Or(e.awaitRecovery(ctx), e.redis.takeSnapshot(ctx)); err != nil {
		return err
	}
	first, err := e.measureResources(ctx)
	e.logf("level: %+v", first)
	for round := 1; err == nil && done.faults < faults; round++ {
		if err = e.runRound(ctx, round, plan, done); err == nil && (round%roundsPerComparison == 0 || done.faults >= faults) {
			err = cmp.Or(e.compareWithFreshReads(ctx), e.awaitNoLeaks(ctx, first))
		}
		if err != nil {
			err = fmt.Errorf("round %d: %w", round, err)
		}
	}
	return err
}

func (e *environment) runRound(ctx context.Context, round int, plan *schedule, done *runStats) error {
	faults := plan.nextRound()
	var injections, churn errgroup.Group
	repaired := make(chan struct{})
	random := plan.fork()
	churn.Go(func() error { return e.workload.churn(ctx, random, repaired) })
	for _, f := range faults {
		in := &injection{environment: e, ctx: ctx, random: plan.fork()}
		injections.Go(func() error {
			in.wait(200*time.Millisecond, 1500*time.Millisecond)
			e.logf("round %d begins: %s", round, f.name)
			if err := f.inject(in); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			e.logf("round %d ends: %s (missed: %t)", round, f.name, in.missed)
			done.mu.Lock()
			defer done.mu.Unlock()
			if !in.missed {
				done.injected[f.name]++
				done.faults++
			}
			return nil
		})
	}
	err := injections.Wait()
	began := time.Now()
	// The changes go on for a moment, so that some reach the pool while it recovers.
	time.AfterFunc(500*time.Millisecond, func() { close(repaired) })
	if err = cmp.Or(err, churn.Wait()); err == nil {
		err = e.awaitRecovery(ctx)
	}
	done.recoveries = append(done.recoveries, time.Since(began))
	e.logf("round %d has recovered in %s, after %d faults in all (%v)", round, time.Since(began).Round(time.Millisecond), done.faults, err)
	return err
}
