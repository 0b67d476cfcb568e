package audit

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Limits on the objects that Trackers keep for judging again.
const (
	keptBytes     = 64 << 20
	keptBytesEach = 128 << 10
)

// Bench is the processor time and memory that the Trackers of one process share.
type Bench struct {
	// Changed objects have a lane of their own, and so have findings that may have
	// cleared, so that neither queues behind bulk work.
	urgent, clearing, bulk lane
	room                   atomic.Int64
}

// NewBench returns a Bench that uses every core.
func NewBench() *Bench {
	b := &Bench{urgent: newLane(), clearing: newLane(), bulk: newLane()}
	b.room.Store(keptBytes)
	return b
}

// reserve reports whether there is room to keep a body, and takes the room if so.
// One that is not needed until a constraint is edited leaves half for those that are.
func (b *Bench) reserve(size int, needed bool) bool {
	if size > keptBytesEach {
		return false
	}
	if left := b.room.Add(-int64(size)); left < 0 || (!needed && left < keptBytes/2) {
		b.release(size)
		return false
	}
	return true
}

func (b *Bench) release(size int) { b.room.Add(int64(size)) }

// lane admits one goroutine for each core.
type lane chan struct{}

func newLane() lane { return make(lane, runtime.GOMAXPROCS(0)) }

// each calls do for 0, 1, 2 and so on below n, on as many cores as are free, and
// returns how many calls it made. It starts no call once limit has passed, unless
// limit is zero.
func (l lane) each(ctx context.Context, n int, limit time.Duration, do func(i int)) (int, error) {
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	start := time.Now()
	var next atomic.Int64
	work := func() {
		defer func() { <-l }()
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			if do(i); ctx.Err() != nil || (limit > 0 && time.Since(start) > limit) {
				return
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(n, cap(l)) - 1 {
		select {
		case l <- struct{}{}:
			helpers.Go(work)
		default:
		}
	}
	work()
	helpers.Wait()
	return min(int(next.Load()), n), ctx.Err()
}
