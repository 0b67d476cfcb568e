package policy

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// minMemoryBudget is what an evaluation may add to a small heap.
const minMemoryBudget = 64 << 20

// memoryBudget is larger for a large heap, since other work can double that between two collections.
func memoryBudget(baseline uint64) uint64 { return max(minMemoryBudget, baseline*3/2) }

// liveHeap is what the last collection has found in use.
func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func collectedHeap() uint64 {
	runtime.GC()
	return liveHeap()
}

// suspects reports whether the heap has grown so much that the evaluation may be past its budget.
func (e *evaluation) suspects(baseline uint64) bool {
	return liveHeap() > baseline+e.leeway*memoryBudget(baseline)
}

// heapGuard tells how much memory one evaluation holds, which Go does not count. It pauses all
// Rego evaluations, stops that one, and sees how much is freed. It is safe for concurrent use.
type heapGuard struct {
	measuring sync.Mutex
	// pause is nil except during a measurement.
	pause atomic.Pointer[pause]
	// retrying is held by the evaluation that is running again after a measurement.
	retrying sync.Mutex
}

// takeTurn lets evaluations that were stopped for memory run again one at a time. Together, greedy ones would
// each find that most of the memory is another's, and grow without end. The returned function may be called twice.
func (g *heapGuard) takeTurn(ctx context.Context) (end func()) {
	for !g.retrying.TryLock() {
		if !loop.Sleep(ctx, checkInterval) {
			return func() {}
		}
	}
	return sync.OnceFunc(g.retrying.Unlock)
}

type pause struct {
	// released is the evaluation that may go on, to its end, once release is closed.
	released     *evaluation
	release, end chan struct{}
}

func (g *heapGuard) paused() bool { return g.pause.Load() != nil }

// wait blocks an evaluation during a measurement.
func (g *heapGuard) wait(e *evaluation) {
	switch p := g.pause.Load(); {
	case p == nil:
	case p.released == e:
		<-p.release
	default:
		<-p.end
	}
}

// measure returns nil, and lets the evaluation go on, if the growth has gone: it was garbage, or
// another evaluation has been stopped meanwhile. Otherwise it stops it, and says whose the memory was.
func (g *heapGuard) measure(e *evaluation, baseline uint64) error {
	g.measuring.Lock()
	defer g.measuring.Unlock()
	if !e.suspects(baseline) || e.settled.Load() {
		return nil
	}
	p := &pause{released: e, release: make(chan struct{}), end: make(chan struct{})}
	g.pause.Store(p)
	defer func() {
		g.pause.Store(nil)
		close(p.end)
	}()

	before := collectedHeap()
	grown := e.suspects(baseline)
	if grown {
		e.stop(errOthersMemory)
	}
	if close(p.release); !grown {
		return nil
	}
	select {
	case <-e.returned:
	case <-time.After(stopTimeout):
		return errOthersMemory
	}
	// What a sync.Pool holds outlasts one collection.
	for range 2 {
		if before > collectedHeap()+memoryBudget(baseline) {
			return errTooGreedy
		}
	}
	return errOthersMemory
}

// pausingCancel is what OPA asks at each step, and so is where an evaluation can be paused.
type pausingCancel struct {
	flag       topdown.Cancel
	evaluation *evaluation
}

func (c pausingCancel) Cancel() { c.flag.Cancel() }

func (c pausingCancel) Cancelled() bool {
	c.evaluation.heap.wait(c.evaluation)
	return c.flag.Cancelled()
}
