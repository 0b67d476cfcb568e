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

// blockDetector notices that the Lease is free to take and can be read, but that nobody can write it. That happens
// when an OPA which the pool feeds is also a fail-closed admission webhook, and has restarted empty. Without
// a leader it would never be loaded again. It is safe for concurrent use.
type blockDetector struct {
	mu sync.Mutex
	// record is the Lease as it was last read.
	record   []byte
	failures int
	err      error
}

// afterRead ends the blockage if another replica has written the Lease, or if the API server is away altogether.
func (d *blockDetector) afterRead(record []byte, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if (err != nil && !apierrors.IsNotFound(err)) || !bytes.Equal(record, d.record) {
		d.failures = 0
	}
	d.record = record
}

func (d *blockDetector) afterWrite(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if kube.MayBeBlocked(err) {
		d.failures, d.err = d.failures+1, err
	} else {
		d.failures = 0
	}
}

// cause is nil unless the Lease is blocked.
func (d *blockDetector) cause() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failures < blockedAfter {
		return nil
	}
	return d.err
}

func (d *blockDetector) blocked() bool { return d.cause() != nil }

// leadWhileBlocked calls lead for as long as the Lease is blocked. Every replica may do so at once: a shared ledger
// gives a term to only one, and an OPA's marker orders the pushes of the rest. The returned function stops that, and waits for it.
func (e *elector) leadWhileBlocked(ctx context.Context, lead func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for loop.Sleep(ctx, e.RetryPeriod) {
			cause := e.detector.cause()
			if cause == nil {
				continue
			}
			e.log.Warn("the Lease cannot be written, so the ledger alone decides who leads", "error", cause)
			blocked, unblock := context.WithCancel(ctx)
			running.Go(func() {
				defer unblock()
				for e.detector.blocked() && loop.Sleep(blocked, e.RetryPeriod) {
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
