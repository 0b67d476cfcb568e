package coordinator

import (
	"bytes"
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// blockedAfter is how many writes in a row must fail. One failure may be a passing fault.
const blockedAfter = 3

// blockage notices that the Lease is free to take and can be read, but that nobody can write it. That happens
// when an OPA which the pool feeds is also a fail-closed admission webhook, and has restarted empty. Without
// a leader it would never be loaded again. It is safe for concurrent use.
type blockage struct {
	mu sync.Mutex
	// record is the Lease as it was last read.
	record   []byte
	failures int
	err      error
}

// afterRead ends the blockage if another replica has written the Lease, or if the API server is away altogether.
func (b *blockage) afterRead(record []byte, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if (err != nil && !apierrors.IsNotFound(err)) || !bytes.Equal(record, b.record) {
		b.failures = 0
	}
	b.record = record
}

func (b *blockage) afterWrite(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if kube.MayBeBlocked(err) {
		b.failures, b.err = b.failures+1, err
	} else {
		b.failures = 0
	}
}

// cause is nil unless the Lease is blocked.
func (b *blockage) cause() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < blockedAfter {
		return nil
	}
	return b.err
}

func (b *blockage) blocked() bool { return b.cause() != nil }

// leadWhileBlocked calls lead for as long as the Lease is blocked. Every replica may do so at once: a shared ledger
// gives a term to only one, and an OPA's marker orders the pushes of the rest. The returned function stops that, and waits for it.
func (l *lease) leadWhileBlocked(ctx context.Context, lead func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for loop.Sleep(ctx, l.RetryPeriod) {
			cause := l.blockage.cause()
			if cause == nil {
				continue
			}
			l.log.Warn("the Lease cannot be written, so the ledger alone decides who leads", "error", cause)
			blocked, unblock := context.WithCancel(ctx)
			running.Go(func() {
				defer unblock()
				for l.blockage.blocked() && loop.Sleep(blocked, l.RetryPeriod) {
					continue
				}
			})
			lead(blocked)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
