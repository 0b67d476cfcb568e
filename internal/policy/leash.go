package policy

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"time"

	"golang.org/x/time/rate"
)

const (
	// heapRoom is what an evaluation may add to a small heap. A large one may grow by half as much
	// again, since other work can double it between two collections.
	heapRoom = 64 << 20
	// lookGap is the time between looks at an evaluation that has not ended.
	lookGap = 5 * time.Millisecond
	// stall is the most that counts of one such gap. In a longer one the process was paused.
	stall = 100 * time.Millisecond

	// A constraint may pass a limit pardons times, and once more for every probation times
	// its time limit. Otherwise it gets a shortening-th of that, so that it cannot hold up the rest.
	pardons    = 4
	probation  = 20
	shortening = 100
)

var (
	errTooLong   = errors.New("too long")
	errTooGreedy = errors.New("the evaluation was stopped: it took too much memory")
)

// leash limits the evaluations of one version of a constraint. It is safe for concurrent use.
type leash struct {
	timeout time.Duration
	pardons *rate.Limiter
}

func newLeash(timeout time.Duration) *leash {
	return &leash{timeout: timeout, pardons: rate.NewLimiter(rate.Every(probation*timeout), pardons)}
}

// run turns an evaluation that passes a limit into a failure.
func (l *leash) run(ctx context.Context, evaluate func(context.Context) outcome) outcome {
	limit := l.timeout
	if l.pardons.Tokens() < 1 {
		limit /= shortening
	}
	ctx, release := limited(ctx, limit)
	defer release()
	found := evaluate(ctx)
	if !found.aborted {
		return found
	}
	cause := context.Cause(ctx)
	switch {
	case errors.Is(cause, errTooGreedy):
		// Or what it has built would count as room for the next.
		runtime.GC()
	case !errors.Is(cause, errTooLong):
		return found
	case limit == l.timeout:
		cause = fmt.Errorf("the evaluation timed out: it passed the time limit of %s (--evaluation-timeout)", limit)
	default:
		cause = fmt.Errorf("the evaluation timed out: it was given only %s, because the constraint keeps passing its limits", limit)
	}
	l.pardons.Allow()
	found.violations = []violation{failure("%v", cause)}
	return found
}

// limited returns a context that ends when its work has taken too long, or too much memory.
func limited(ctx context.Context, limit time.Duration) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	began := time.Now()
	// Nearly all evaluations end before this.
	timer := time.AfterFunc(min(limit, lookGap), func() { cancel(supervise(ctx, began, limit)) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// supervise returns the limit that was passed, or nil once ctx has ended.
func supervise(ctx context.Context, last time.Time, limit time.Duration) error {
	ticker := time.NewTicker(lookGap)
	defer ticker.Stop()
	for least := liveHeap(); ; {
		now, live := time.Now(), liveHeap()
		limit, last, least = limit-min(now.Sub(last), stall), now, min(least, live)
		if limit <= 0 {
			return errTooLong
		} else if live > least+max(heapRoom, least*3/2) {
			return errTooGreedy
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// liveHeap is what the last collection has found in use.
func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
