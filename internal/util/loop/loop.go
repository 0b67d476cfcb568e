// Package loop has what background loops share: wake-ups, backoff and logging of repeated errors.
package loop

import (
	"context"
	"math/rand/v2"
	"time"
)

// Notifier wakes one loop. Notifications that come while the loop is busy count as one.
type Notifier chan struct{}

// NewNotifier returns a Notifier with no pending notification.
func NewNotifier() Notifier { return make(Notifier, 1) }

// Notify never blocks.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// Wait returns on a notification or after the timeout. It reports false
// when ctx has ended.
func (n Notifier) Wait(ctx context.Context, timeout time.Duration) bool {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-n:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// WaitDebounced is Wait, but lasts at least debounce, so that a burst of notifications causes one round.
// An idle loop still wakes only once, which matters because waking is most of its cost.
func (n Notifier) WaitDebounced(ctx context.Context, debounce, timeout time.Duration) bool {
	earliest := time.Now().Add(debounce)
	n.Wait(ctx, timeout)
	if rest := time.Until(earliest); rest > 0 {
		Sleep(ctx, rest)
		select {
		case <-n:
		default:
		}
	}
	return ctx.Err() == nil
}

// WaitForever is Wait without a timeout.
func (n Notifier) WaitForever(ctx context.Context) bool {
	select {
	case <-n:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep waits, and reports false when ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Notifier(nil).Wait(ctx, d) }

// Backoff is how long to wait after so many failures in a row: first, doubled for
// each further failure up to limit, less some jitter.
func Backoff(failures int, first, limit time.Duration) time.Duration {
	wait := min(first<<min(max(failures-1, 0), 20), limit)
	return wait - rand.N(wait/5+1)
}
