package audit

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Executor is the processor time and memory that the Trackers of one process share.
type Executor struct {
	// Changed objects have a lane of their own, and so have findings that may have
	// cleared, so that neither queues behind bulk work.
	urgent, clearing, bulk semaphore
	bodyCache
	matchCounter matchCounter
}

// NewExecutor returns a Bench that uses every core.
func NewExecutor() *Executor {
	b := &Executor{urgent: newSemaphore(), clearing: newSemaphore(), bulk: newSemaphore()}
	b.freeBytes.Store(bodyCacheBytes)
	return b
}

// semaphore admits one goroutine for each core.
type semaphore chan struct{}

func newSemaphore() semaphore { return make(semaphore, runtime.GOMAXPROCS(0)) }

// forEach calls do for 0, 1, 2 and so on below n, on as many cores as are free, and
// returns how many calls it made. It starts no call once limit has passed, unless
// limit is zero. A call whose evaluation is abandoned is made again.
func (s semaphore) forEach(ctx context.Context, n int, limit time.Duration, do func(ctx context.Context, i int)) (int, error) {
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
		policy.Supervise(ctx, func(ctx context.Context) {
			for ; i < n; i = int(next.Add(1)) - 1 {
				if do(ctx, i); ctx.Err() != nil || (limit > 0 && time.Since(start) > limit) {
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
