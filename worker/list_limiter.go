package worker

import (
	"context"
	"sync"
	"time"
)

const (
	// concurrentLists is how many lists each listLimiter allows at once.
	concurrentLists = 4
	// listStallTimeout is how long a list keeps its permit without a page. An API that hangs must not block the others.
	listStallTimeout = 5 * time.Second
)

// listLimiters bound the lists that are in memory at once, over all slices.
type listLimiters struct {
	// audit is for lists that are being evaluated.
	audit listLimiter
	// store is for lists that are being written to a feed or to partitions, which must not wait for an evaluation.
	store listLimiter
	// refetch is for objects that an evaluator fetches again. Sharing audit could deadlock, since a slice's reader keeps its permit until
	// the evaluator has caught up.
	refetch listLimiter
}

func newListLimiters() listLimiters {
	return listLimiters{
		audit: make(listLimiter, concurrentLists), store: make(listLimiter, concurrentLists), refetch: make(listLimiter, concurrentLists),
	}
}

type listLimiter chan struct{}

// acquire waits for a permit, which is released by itself unless cancelStallTimeout is called within listStallTimeout.
func (l listLimiter) acquire(ctx context.Context) (*listPermit, error) {
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	free := sync.OnceFunc(func() { <-l })
	return &listPermit{free: free, stall: time.AfterFunc(listStallTimeout, free)}, nil
}

// listPermit is safe for concurrent use.
type listPermit struct {
	free  func()
	stall *time.Timer
}

func (p *listPermit) cancelStallTimeout() { p.stall.Stop() }

func (p *listPermit) restartStallTimeout() { p.stall.Reset(listStallTimeout) }

// release may be called more than once, and on nil.
func (p *listPermit) release() {
	if p != nil {
		p.stall.Stop()
		p.free()
	}
}
