package limiter

import (
	"cmp"
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const defaultMinBudget = 64 << 20

// HeapGuard finds out how much memory one evaluation holds, which Go does not track. When the heap has grown too much,
// it pauses all evaluations, stops the suspect, and measures how much that frees. The zero value is ready for concurrent use.
type HeapGuard struct {
	// MinBudget is how many bytes an evaluation may add to a small heap. Zero means the default.
	MinBudget uint64

	measuring sync.Mutex
	// pause is nil except during a measurement.
	pause    atomic.Pointer[pause]
	retrying sync.Mutex
}

type pause struct {
	// suspect resumes when resumeSuspect is closed, and all other evaluations when resumeAll is.
	suspect                  *Evaluation
	resumeSuspect, resumeAll chan struct{}
}

// budget grows with the heap, since other work can double a heap between two garbage collections.
func (g *HeapGuard) budget(baseline uint64) uint64 {
	return max(cmp.Or(g.MinBudget, defaultMinBudget), baseline*3/2)
}

// hasGrown reports whether the heap has grown so much that the evaluation may be over its budget.
func (g *HeapGuard) hasGrown(e *Evaluation, baseline uint64) bool {
	return liveHeap() > baseline+e.heapTolerance*g.budget(baseline)
}

// liveHeap returns the bytes that the last garbage collection found in use.
func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func liveHeapAfterGC() uint64 {
	runtime.GC()
	return liveHeap()
}

// lockRetries makes evaluations that were stopped for memory retry one at a time. If several greedy ones ran together,
// each would find that most of the memory belongs to the others, and none would fail. unlock may be called twice.
func (g *HeapGuard) lockRetries(ctx context.Context) (unlock func()) {
	for !g.retrying.TryLock() {
		if !loop.Sleep(ctx, checkInterval) {
			return func() {}
		}
	}
	return sync.OnceFunc(g.retrying.Unlock)
}

func (g *HeapGuard) paused() bool { return g.pause.Load() != nil }

// Checkpoint blocks while the memory of any evaluation is being measured.
func (e *Evaluation) Checkpoint() {
	switch p := e.limiter.config.Heap.pause.Load(); {
	case p == nil:
	case p.suspect == e:
		<-p.resumeSuspect
	default:
		<-p.resumeAll
	}
}

// measure stops the evaluation, and returns errTooMuchMemory or errOthersMemory. It returns nil and lets the evaluation
// continue if the growth has gone, because it was garbage or another evaluation has been stopped since.
func (g *HeapGuard) measure(e *Evaluation, baseline uint64) error {
	g.measuring.Lock()
	defer g.measuring.Unlock()
	if !g.hasGrown(e, baseline) || e.ended.Load() {
		return nil
	}
	p := &pause{suspect: e, resumeSuspect: make(chan struct{}), resumeAll: make(chan struct{})}
	g.pause.Store(p)
	defer func() {
		g.pause.Store(nil)
		close(p.resumeAll)
	}()

	before := liveHeapAfterGC()
	if !g.hasGrown(e, baseline) {
		close(p.resumeSuspect)
		return nil
	}
	e.stop(errOthersMemory)
	close(p.resumeSuspect)
	select {
	case <-e.returned:
	case <-time.After(stopTimeout):
		return errOthersMemory
	}
	// It takes two collections to free what a sync.Pool holds.
	for range 2 {
		if before > liveHeapAfterGC()+g.budget(baseline) {
			return errTooMuchMemory
		}
	}
	return errOthersMemory
}
