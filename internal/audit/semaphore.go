package audit

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
)

// Semaphore limits the goroutines that evaluate at once, across all its callers, to one for each core.
type Semaphore chan struct{}

// NewSemaphore returns a Semaphore with GOMAXPROCS slots.
func NewSemaphore() Semaphore { return make(Semaphore, runtime.GOMAXPROCS(0)) }

// ForEach calls do for each index below n, in parallel on the slots that are free. Unless limit is zero, it starts no
// call after that much time. It returns how many indexes it has done, which are always the first ones.
//
// do runs under limiter.Supervise, so it is called again for an index whose evaluation had to be abandoned.
func (s Semaphore) ForEach(ctx context.Context, n int, limit time.Duration, do func(ctx context.Context, i int)) (int, error) {
	select {
	case s <- struct{}{}:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	start := time.Now()
	var next atomic.Int64
	work := func() {
		defer func() { <-s }()
		i := int(next.Add(1)) - 1
		limiter.Supervise(ctx, func(ctx context.Context) {
			for ; i < n; i = int(next.Add(1)) - 1 {
				do(ctx, i)
				if ctx.Err() != nil || (limit > 0 && time.Since(start) > limit) {
					return
				}
			}
		})
	}
	var helpers sync.WaitGroup
	for range min(n, cap(s)) - 1 {
		select {
		case s <- struct{}{}:
			helpers.Go(work)
		default:
		}
	}
	work()
	helpers.Wait()
	return min(int(next.Load()), n), ctx.Err()
}
