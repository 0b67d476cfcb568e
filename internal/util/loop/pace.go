// Package loop holds the ways in which loops wait and retry.
package loop

import (
	"context"
	"math/rand/v2"
	"time"
)

// Bell wakes one loop. Rings that come while the loop is busy count as one.
type Bell chan struct{}

// NewBell returns a Bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait returns when the bell has rung or the limit has passed. It reports false
// when ctx has ended.
func (b Bell) Wait(ctx context.Context, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-b:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// WaitBetween is Wait, but lasts at least so long, which makes one round of a burst of
// rings. A quiet loop still wakes only once, and waking is most of what it costs.
func (b Bell) WaitBetween(ctx context.Context, least, limit time.Duration) bool {
	earliest := time.Now().Add(least)
	b.Wait(ctx, limit)
	if rest := time.Until(earliest); rest > 0 {
		Sleep(ctx, rest)
		select {
		case <-b:
		default:
		}
	}
	return ctx.Err() == nil
}

// Await is Wait without a limit.
func (b Bell) Await(ctx context.Context) bool {
	select {
	case <-b:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep waits, and reports false when ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Bell(nil).Wait(ctx, d) }

// Backoff is how long to wait after so many failures in a row: first, doubled for
// each further failure up to limit, less some jitter.
func Backoff(failures int, first, limit time.Duration) time.Duration {
	wait := min(first<<min(max(failures-1, 0), 20), limit)
	return wait - rand.N(wait/5+1)
}
