package coordinator

import (
	"bytes"
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// blockedAfter is how many writes in a row must fail, since a single failure may be transient.
const blockedAfter = 3

// blockDetector notices that the Lease is free and can be read, but that nobody can write it. That happens when an OPA
// which the pool feeds is also a fail-closed admission webhook, and has restarted empty. Without a leader, that OPA
// would never be loaded again. It is safe for concurrent use.
type blockDetector struct {
	mu sync.Mutex
	// record is the Lease as it was last read.
	record   []byte
	failures int
	err      error
}

// afterRead resets the count if another replica has written the Lease, or if the API server cannot be read either.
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

// blockedErr returns why the Lease cannot be written, or nil unless it is blocked. The elector may be nil.
func (e *elector) blockedErr() error {
	if e == nil {
		return nil
	}
	e.detector.mu.Lock()
	defer e.detector.mu.Unlock()
	if e.detector.failures < blockedAfter {
		return nil
	}
	return e.detector.err
}

func (e *elector) blocked() bool { return e.blockedErr() != nil }

// leadWhileBlocked runs lead whenever the Lease is blocked, until stop is called. Every replica may do so at once:
// a shared ledger gives a term to only one, and with separate ledgers an OPA's marker orders their pushes.
func (e *elector) leadWhileBlocked(ctx context.Context, lead func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for loop.Sleep(ctx, e.RetryPeriod) {
			cause := e.blockedErr()
			if cause == nil {
				continue
			}
			e.log.Warn("the Lease cannot be written, so the ledger alone decides who leads", "error", cause)
			blocked, unblock := context.WithCancel(ctx)
			running.Go(func() {
				defer unblock()
				for e.blocked() && loop.Sleep(blocked, e.RetryPeriod) {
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
