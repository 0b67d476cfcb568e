package policy

import (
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
	// A constraint may pass a limit pardons times, and once more for every probation times
	// its time limit. Otherwise it gets a shortening-th of that, so that it cannot hold up the rest.
	overrunBurst = 4
	probation    = 20
	shortening   = 100

	// maxLeeway bounds evaluation.leeway.
	maxLeeway = 4
	// childRetry is the wait after a child process could not be started.
	childRetry = time.Second
)

// The reasons for which an evaluation is stopped. The last two are no fault of its own.
var (
	errTooLong      = errors.New("too long")
	errTooGreedy    = errors.New("the evaluation was stopped: it took too much memory")
	errStuck        = errors.New("the evaluation timed out: one of this constraint's evaluations is in a step that cannot be interrupted")
	errOthersMemory = errors.New("the memory was not this evaluation's")
	errNoChild      = errors.New("no child process could be started")
)

// evalLimiter limits the evaluations of one version of a constraint. It is safe for concurrent use.
type evalLimiter struct {
	*resources
	timeout time.Duration
	// countsWaiting charges wall time, for code that may wait for the network. Other code is charged CPU time.
	countsWaiting bool
	overrunBudget *rate.Limiter

	// stuck counts the abandoned evaluations that still run. everStuck is closed with the first.
	stuck     atomic.Int32
	everStuck chan struct{}
	noteStuck sync.Once
}

func newEvalLimiter(timeout time.Duration, shared *resources) *evalLimiter {
	return &evalLimiter{
		resources: shared, timeout: timeout, overrunBudget: rate.NewLimiter(rate.Every(probation*timeout), overrunBurst), everStuck: make(chan struct{}),
	}
}

// keepsOverrunning reports whether the pardons are used up.
func (l *evalLimiter) keepsOverrunning() bool { return l.overrunBudget.Tokens() < 1 }

// run turns an evaluation that passes a limit into a failure. One that is stopped for
// what others have done is started again.
func (l *evalLimiter) run(ctx context.Context, evaluate func(context.Context) evalResult) evalResult {
	// A measurement of memory counts what other code frees at that moment, so it takes two to fail.
	limit, measured, leeway := l.timeout, false, uint64(1)
	if l.keepsOverrunning() {
		limit, measured = limit/shortening, true
	}
	for suspect := false; l.stuck.Load() <= 0; {
		e := &evaluation{evalLimiter: l, limit: limit, leeway: leeway, endTurn: func() {}}
		if suspect {
			e.endTurn = l.heap.takeTurn(ctx)
		}
		found, cause := e.run(ctx, evaluate)
		e.endTurn()
		switch {
		case !found.aborted || cause == nil || ctx.Err() != nil:
			return found
		case errors.Is(cause, errNoChild):
			loop.Sleep(ctx, childRetry)
		case errors.Is(cause, errOthersMemory):
			// The evaluation that does hold the memory is then stopped first.
			suspect, leeway = true, min(2*leeway, maxLeeway)
		case errors.Is(cause, errTooGreedy) && !measured:
			suspect, measured = true, true
		default:
			l.overrunBudget.Allow()
			found.violations, found.overBudget = []violation{failure("%v", l.explain(cause, limit))}, true
			return found
		}
	}
	return evalResult{violations: []violation{failure("%v", errStuck)}, aborted: true, overBudget: true}
}

func (l *evalLimiter) explain(cause error, limit time.Duration) error {
	switch {
	case !errors.Is(cause, errTooLong):
		return cause
	case limit == l.timeout:
		return fmt.Errorf("the evaluation timed out: it passed the time limit of %s (--evaluation-timeout)", limit)
	}
	return fmt.Errorf("the evaluation timed out: it was given only %s, because the constraint keeps passing its limits", limit)
}
