package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

const (
	// checkInterval is the time between checks of a running evaluation.
	checkInterval = 5 * time.Millisecond
	// maxInterval is the most that is charged for one interval. A longer one means that the process was paused.
	maxInterval = 100 * time.Millisecond
	// stopTimeout is how long an evaluation may keep running after it was told to stop.
	stopTimeout = time.Second
)

// Evaluation is one call of a Func.
type Evaluation struct {
	limiter *Limiter
	timeout time.Duration
	// heapTolerance multiplies the heap growth at which this evaluation's memory is measured.
	heapTolerance uint64
	// unlockRetries undoes HeapGuard.lockRetries, if this evaluation has called that.
	unlockRetries func()

	stop   context.CancelCauseFunc
	thread cputime.Thread
	// returned is closed when the Func returns, unless it was abandoned.
	returned chan struct{}
	// ended is set by whichever comes first: the Func returns, or it is abandoned.
	ended atomic.Bool
}

type evaluationKey struct{}

// FromContext returns the Evaluation of the context that a Func was given.
func FromContext(ctx context.Context) *Evaluation { return ctx.Value(evaluationKey{}).(*Evaluation) }

// Stop ends the evaluation's context. Limiter.Run then returns cause.
func (e *Evaluation) Stop(cause error) { e.stop(cause) }

// TryInChild runs a step that cannot be interrupted in a child process, within the evaluation's timeout.
// It returns nil if the step is safe to run here, and otherwise a cause to pass to Stop.
func (e *Evaluation) TryInChild(ctx context.Context, runner *subprocess.Runner, input []byte, step string) error {
	switch failure, err := runner.Try(ctx, input, e.timeout); {
	case err != nil:
		return errNoChild
	case failure == nil:
		return nil
	case failure.CPULimit > 0:
		return errTimeout
	default:
		return fmt.Errorf("the evaluation was stopped: %s %w", step, failure)
	}
}

// run returns why the Func was stopped, or no cause if it finished regardless.
func (e *Evaluation) run(ctx context.Context, evaluate Func) (cause, panicErr error) {
	// No other goroutine runs on a locked thread, so the thread's CPU time is this evaluation's.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, e.stop = context.WithCancelCause(context.WithValue(ctx, evaluationKey{}, e))
	defer e.stop(nil)
	e.thread = cputime.CurrentThread()
	e.returned = make(chan struct{})
	// Nearly all evaluations end before the timer fires, and so never pay for a watchdog goroutine.
	enforced := make(chan error, 1)
	timer := time.AfterFunc(checkInterval, func() { enforced <- e.watchdog(ctx) })

	interrupted, panicErr := callRecovering(ctx, evaluate)
	if !timer.Stop() {
		if e.ended.Swap(true) {
			// The evaluation was abandoned, and Supervise has restarted the caller's work in another goroutine.
			e.limiter.abandoned.Add(-1)
			runtime.Goexit()
		}
		close(e.returned)
		cause = <-enforced
	}
	if !interrupted {
		return nil, nil
	}
	return cmp.Or(cause, context.Cause(ctx)), panicErr
}

func callRecovering(ctx context.Context, evaluate Func) (interrupted bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			interrupted, err = true, fmt.Errorf("the evaluation crashed: %v", cause)
		}
	}()
	return evaluate(ctx), nil
}

// watchdog runs until the Func returns or is abandoned. It returns the limit that it has enforced, if any.
func (e *Evaluation) watchdog(ctx context.Context) (cause error) {
	clock := &stopwatch{evaluation: e, ticker: time.NewTicker(checkInterval), lastTick: time.Now(), cpuStart: e.thread.Read()}
	defer clock.ticker.Stop()
	for baseline := liveHeap(); ctx.Err() == nil; {
		if !clock.tick() {
			return nil
		}
		baseline = min(baseline, liveHeap())
		if clock.used() >= e.timeout {
			cause = errTimeout
			e.stop(cause)
		} else if heap := e.limiter.config.Heap; heap.hasGrown(e, baseline) {
			cause = heap.measure(e, baseline)
		}
	}
	deadline := clock.used() + stopTimeout
	if errors.Is(cause, errOthersMemory) {
		deadline = max(deadline, e.timeout)
	}
	for clock.used() < deadline {
		if !clock.tick() {
			return cause
		}
	}
	e.abandon(ctx)
	return errTimeout
}

// stopwatch measures the time that an evaluation is charged.
type stopwatch struct {
	evaluation *Evaluation
	ticker     *time.Ticker
	lastTick   time.Time
	wall       time.Duration
	cpuStart   time.Duration
}

// tick waits for the next check. It returns false once the Func has returned.
func (s *stopwatch) tick() bool {
	select {
	case <-s.evaluation.returned:
		return false
	case <-s.ticker.C:
	}
	now := time.Now()
	if !s.evaluation.limiter.config.Heap.paused() {
		s.wall += min(now.Sub(s.lastTick), maxInterval)
	}
	s.lastTick = now
	return true
}

func (s *stopwatch) used() time.Duration {
	if s.evaluation.limiter.config.WallClock {
		return s.wall
	}
	return min(s.wall, s.evaluation.thread.Read()-s.cpuStart)
}

type superviseKey struct{}

// Supervise calls work, which must pass its context on to Limiter.Run.
//
// Go cannot stop an evaluation that is stuck in one step, such as comparing two huge values. Supervise abandons that
// goroutine, which never returns into work, and calls work again from the start. The stuck policy then fails at once.
func Supervise(ctx context.Context, work func(context.Context)) {
	for finished := false; !finished; {
		ended := make(chan bool, 1)
		go func() {
			growStack()
			work(context.WithValue(ctx, superviseKey{}, ended))
			ended <- true
		}()
		finished = <-ended
	}
}

// growStack grows a new goroutine's stack in one step, while it is empty. OPA's deep recursion would
// otherwise have it copied five times, which costs a twentieth of what a change does.
//
//go:noinline
func growStack() {
	var frame [48 << 10]byte
	runtime.KeepAlive(&frame)
}

// abandon makes Supervise restart its work. Outside Supervise it does nothing.
func (e *Evaluation) abandon(ctx context.Context) {
	ended, supervised := ctx.Value(superviseKey{}).(chan bool)
	if !supervised || e.ended.Swap(true) {
		return
	}
	e.unlockRetries()
	e.limiter.abandoned.Add(1)
	e.limiter.overrunBudget.Allow()
	e.limiter.setEverStuck()
	ended <- false
}
