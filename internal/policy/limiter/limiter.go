// Package limiter bounds the time and memory of policy evaluations, so that one policy cannot harm another.
//
// An evaluation is charged only for what it uses itself: a busy or paused machine, or the memory of other code, does not fail it.
// The evaluated code must return when its context ends, and should call Evaluation.Checkpoint often.
// Callers use Supervise to survive code that does not return.
package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// A policy may exceed a limit defaultOverrunBurst times. It regains one overrun after each overrunRefill × its timeout.
	// Beyond that its timeout is divided by timeoutPenalty, so that it cannot delay other policies.
	defaultOverrunBurst = 4
	overrunRefill       = 20
	timeoutPenalty      = 100

	// maxHeapTolerance bounds Evaluation.heapTolerance.
	maxHeapTolerance = 4
	// childRetryDelay is the wait after a child process could not be started.
	childRetryDelay = time.Second
)

// The reasons for stopping an evaluation. The last two are not its fault, so it is retried.
var (
	errTimeout       = errors.New("timed out")
	errTooMuchMemory = errors.New("the evaluation was stopped: it took too much memory")
	errStuck         = errors.New("the evaluation timed out: one of this constraint's evaluations is in a step that cannot be interrupted")
	errOthersMemory  = errors.New("the memory was not this evaluation's")
	errNoChild       = errors.New("no child process could be started")
)

// Config holds the limits of one policy.
type Config struct {
	// Heap must be shared by all the Limiters of a process.
	Heap *HeapGuard
	// Timeout bounds the CPU time of one evaluation.
	Timeout time.Duration
	// WallClock makes Timeout bound elapsed time instead, for code that may wait for the network.
	WallClock bool
	// OverrunBurst is how many evaluations in a row may exceed a limit before Timeout is cut. Zero means the default.
	OverrunBurst int
}

// Limiter runs the evaluations of one version of a policy. It is safe for concurrent use.
type Limiter struct {
	config        Config
	overrunBudget *rate.Limiter

	// abandoned counts the evaluations that could not be stopped and are still running.
	abandoned    atomic.Int32
	everStuck    chan struct{}
	setEverStuck func()
}

// New returns a Limiter with a full overrun budget.
func New(config Config) *Limiter {
	everStuck := make(chan struct{})
	return &Limiter{
		config:        config,
		overrunBudget: rate.NewLimiter(rate.Every(overrunRefill*config.Timeout), cmp.Or(config.OverrunBurst, defaultOverrunBurst)),
		everStuck:     everStuck,
		setEverStuck:  sync.OnceFunc(func() { close(everStuck) }),
	}
}

// KeepsOverrunning reports whether the policy has used up its overrun budget.
func (l *Limiter) KeepsOverrunning() bool { return l.overrunBudget.Tokens() < 1 }

// EverStuck returns a channel that is closed when an evaluation is first abandoned. See Supervise.
func (l *Limiter) EverStuck() <-chan struct{} { return l.everStuck }

// Func evaluates a policy, and reports whether it was cut short because ctx ended.
type Func func(ctx context.Context) (interrupted bool)

// Run calls evaluate, and returns an error for users if it exceeds a limit or panics. It calls evaluate
// again if that was stopped through no fault of its own. The end of ctx is not an error.
func (l *Limiter) Run(ctx context.Context, evaluate Func) error {
	// A measurement includes what other code frees at the same moment, so it takes two of them to fail an evaluation.
	timeout, overMemoryBefore := l.config.Timeout, false
	if l.KeepsOverrunning() {
		timeout, overMemoryBefore = timeout/timeoutPenalty, true
	}
	heapTolerance, stoppedForMemory := uint64(1), false
	for l.abandoned.Load() <= 0 {
		e := &Evaluation{limiter: l, timeout: timeout, heapTolerance: heapTolerance, unlockRetries: func() {}}
		if stoppedForMemory {
			e.unlockRetries = l.config.Heap.lockRetries(ctx)
		}
		cause, panicErr := e.run(ctx, evaluate)
		e.unlockRetries()
		switch {
		case cause == nil || ctx.Err() != nil:
			return panicErr
		case errors.Is(cause, errNoChild):
			loop.Sleep(ctx, childRetryDelay)
		case errors.Is(cause, errOthersMemory):
			// With a higher tolerance here, the evaluation that does hold the memory is measured first.
			heapTolerance = min(2*heapTolerance, maxHeapTolerance)
			stoppedForMemory = true
		case errors.Is(cause, errTooMuchMemory) && !overMemoryBefore:
			stoppedForMemory, overMemoryBefore = true, true
		default:
			l.overrunBudget.Allow()
			return l.explain(cause, timeout)
		}
	}
	return errStuck
}

func (l *Limiter) explain(cause error, timeout time.Duration) error {
	switch {
	case !errors.Is(cause, errTimeout):
		return cause
	case timeout == l.config.Timeout:
		return fmt.Errorf("the evaluation timed out: it passed the time limit of %s (--evaluation-timeout)", timeout)
	}
	return fmt.Errorf("the evaluation timed out: it was given only %s, because the constraint keeps passing its limits", timeout)
}
