package tracker

import "github.com/shardkeeper/shardkeeper/internal/audit"

// Executor holds the limits on CPU and memory that all Trackers of a process share. It is safe for concurrent use.
type Executor struct {
	// Changed objects and invalidated findings have semaphores of their own, so that they never wait for bulk work.
	urgent, failing, bulk audit.Semaphore
	bodies                bodyCache
	matches               matchCounter
}

// NewExecutor returns an Executor that uses every core.
func NewExecutor() *Executor {
	e := &Executor{urgent: audit.NewSemaphore(), failing: audit.NewSemaphore(), bulk: audit.NewSemaphore()}
	e.bodies.freeBytes.Store(bodyCacheBytes)
	e.matches.objects = map[matchSet]int{}
	return e
}
