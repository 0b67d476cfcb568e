package policy

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
)

const (
	// checkInterval is the time between checks of an evaluation that has not ended.
	checkInterval = 5 * time.Millisecond
	// maxInterval is the most that counts of one such interval. In a longer one the process was paused.
	maxInterval = 100 * time.Millisecond
	// stopTimeout is how long an evaluation may run on after it was told to stop.
	stopTimeout = time.Second
)

// evaluation is one run of a constraint's code, and the supervision of its limits.
type evaluation struct {
	*evalLimiter
	limit time.Duration
	// leeway multiplies the growth of the heap at which the evaluation's memory is measured.
	leeway uint64
	// endTurn lets the next evaluation run that was stopped for memory.
	endTurn func()

	stop   context.CancelCauseFunc
	thread cputime.Thread
	// returned is closed when the code has returned, unless it was abandoned.
	returned chan struct{}
	// settled is set by the first of the two: the return, or the abandonment.
	settled atomic.Bool
}

type evaluationKey struct{}

// evaluationOf takes the context that an evaluation gives its code.
func evaluationOf(ctx context.Context) *evaluation { return ctx.Value(evaluationKey{}).(*evaluation) }

// run returns why the code was stopped, if it was.
func (e *evaluation) run(ctx context.Context, evaluate func(context.Context) evalResult) (found evalResult, cause error) {
	// The thread's CPU time is then this evaluation's alone.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, e.stop = context.WithCancelCause(context.WithValue(ctx, evaluationKey{}, e))
	defer e.stop(nil)
	e.thread, e.returned = cputime.CurrentThread(), make(chan struct{})
	supervised := make(chan error, 1)
	// Nearly all evaluations end before this.
	timer := time.AfterFunc(checkInterval, func() { supervised <- e.supervise(ctx) })

	found = recovering(ctx, evaluate)
	if !timer.Stop() {
		if e.settled.Swap(true) {
			// Another goroutine has taken over the caller's work.
			e.stuck.Add(-1)
			runtime.Goexit()
		}
		close(e.returned)
		cause = <-supervised
	}
	if cause == nil {
		cause = context.Cause(ctx)
	}
	return found, cause
}

func recovering(ctx context.Context, evaluate func(context.Context) evalResult) (found evalResult) {
	defer func() {
		if cause := recover(); cause != nil {
			found = evalResult{violations: []violation{failure("the evaluation crashed: %v", cause)}, aborted: true, overBudget: true}
		}
	}()
	return evaluate(ctx)
}

// supervise lasts until the code has returned or is abandoned. It returns the limit that it has enforced, if any.
func (e *evaluation) supervise(ctx context.Context) (cause error) {
	clock := e.startClock()
	defer clock.ticker.Stop()
	for baseline := liveHeap(); ctx.Err() == nil; {
		if !clock.tick() {
			return nil
		}
		baseline = min(baseline, liveHeap())
		if clock.used() >= e.limit {
			cause = errTooLong
			e.stop(cause)
		} else if e.suspects(baseline) {
			cause = e.heap.measure(e, baseline)
		}
	}
	deadline := clock.used() + stopTimeout
	if errors.Is(cause, errOthersMemory) {
		deadline = max(deadline, e.limit)
	}
	for clock.used() < deadline {
		if !clock.tick() {
			return cause
		}
	}
	e.abandon(ctx)
	return errTooLong
}

// evaluationClock measures the time that an evaluation is charged.
type evaluationClock struct {
	*evaluation
	ticker   *time.Ticker
	lastTick time.Time
	wall     time.Duration
	cpuStart time.Duration
}

func (e *evaluation) startClock() *evaluationClock {
	return &evaluationClock{evaluation: e, ticker: time.NewTicker(checkInterval), lastTick: time.Now(), cpuStart: e.thread.Read()}
}

// tick reports false once the code has returned.
func (c *evaluationClock) tick() bool {
	select {
	case <-c.returned:
		return false
	case <-c.ticker.C:
	}
	now := time.Now()
	if !c.heap.paused() {
		c.wall += min(now.Sub(c.lastTick), maxInterval)
	}
	c.lastTick = now
	return true
}

func (c *evaluationClock) used() time.Duration {
	if c.countsWaiting {
		return c.wall
	}
	return min(c.wall, c.thread.Read()-c.cpuStart)
}

type abandonKey struct{}

// Supervise calls work, which evaluates with the context that it is given. Go cannot stop an
// evaluation that is stuck in one step, such as comparing two huge values. Its goroutine is then
// abandoned, never to return into work, and work is called again: that constraint now fails at once.
func Supervise(ctx context.Context, work func(context.Context)) {
	for finished := false; !finished; {
		ended := make(chan bool, 1)
		go func() {
			work(context.WithValue(ctx, abandonKey{}, ended))
			ended <- true
		}()
		finished = <-ended
	}
}

// abandon does nothing outside Supervise.
func (e *evaluation) abandon(ctx context.Context) {
	ended, supervised := ctx.Value(abandonKey{}).(chan bool)
	if !supervised || e.settled.Swap(true) {
		return
	}
	e.endTurn()
	e.stuck.Add(1)
	e.overrunBudget.Allow()
	e.noteStuck.Do(func() { close(e.everStuck) })
	ended <- false
}
