package search

import (
	"context"
	"errors"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	indexIdleTimeout = 10 * time.Minute
	indexLoadTimeout = 2 * time.Minute
	// overflowRetryDelay is the least time before loading again after ErrTooManyFindings.
	overflowRetryDelay = time.Minute
)

// Findings is all findings at one moment, with their owners and exemptions. It is immutable.
type Findings struct {
	View   pool.View
	Triage pool.Triage
	// Exact is false right after a load, when some findings may be newer than the View.
	Exact bool

	rows rowsByRange
}

// Indexer loads an index on first use and drops it when idle, so a replica that neither leads nor is searched keeps no
// findings in memory. It is safe for concurrent use.
type Indexer struct {
	ledger   *ledger.Ledger
	policies *pool.PolicyCache

	// lock guards the fields below. It is a channel so that a cancelled request can stop waiting for it.
	lock                 chan struct{}
	index                *index
	usedAt, overflowedAt time.Time
	// overflowedWith is the number of findings that did not fit, or zero.
	overflowedWith int
}

// NewIndexer returns an Indexer that has not loaded anything yet.
func NewIndexer(l *ledger.Ledger, policies *pool.PolicyCache) *Indexer {
	return &Indexer{ledger: l, policies: policies, lock: make(chan struct{}, 1)}
}

// Read returns the findings as of the view that readView returns, or nil if that view is not sealed. With
// ErrTooManyFindings, the result has only its View and Triage.
// It calls readView under its lock, because the index can only move forward.
func (x *Indexer) Read(ctx context.Context, readView func() (view pool.View, sealed bool)) (*Findings, error) {
	select {
	case x.lock <- struct{}{}:
		defer func() { <-x.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	view, sealed := readView()
	x.usedAt = time.Now()
	if !sealed {
		return nil, nil
	}
	// The next request needs the index too, so loading continues if this request is cancelled.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), indexLoadTimeout)
	defer cancel()
	f := &Findings{View: view}
	var err error
	if f.Triage, err = x.policies.Triage(ctx, view); err != nil {
		return nil, err
	}
	if x.index != nil {
		if f.Exact, err = x.index.follow(ctx, x.ledger, view, f.Triage.Snapshot); err != nil {
			return nil, err
		}
	}
	if !f.Exact {
		if err := x.load(ctx, f); err != nil {
			return f, err
		}
	}
	f.rows = x.index.rows
	return f, nil
}

func (x *Indexer) load(ctx context.Context, f *Findings) error {
	x.index = nil
	total := 0
	for _, count := range f.View.Counts {
		total += count.Findings
	}
	// The leader asks all the time, and each attempt reads hundreds of megabytes.
	if x.overflowedWith > 0 && (time.Since(x.overflowedAt) < overflowRetryDelay || total > x.overflowedWith*9/10) {
		return ErrTooManyFindings
	}
	loaded, err := loadIndex(ctx, x.ledger, f.View, f.Triage.Snapshot)
	if err == nil {
		x.index, x.overflowedWith = loaded, 0
	} else if errors.Is(err, ErrTooManyFindings) {
		x.overflowedAt, x.overflowedWith = time.Now(), total
	}
	return err
}

// Latest is Read for the view that an Observer, made with ReadOptions.Pool, reads now. It also returns that view.
func (x *Indexer) Latest(ctx context.Context, observer *pool.Observer) (view pool.View, _ *Findings, err error) {
	findings, indexErr := x.Read(ctx, func() (pool.View, bool) {
		view, err = observer.Read(ctx)
		return view, err == nil && view.Plan != nil && view.Plan.EverSealed
	})
	return view, findings, errors.Join(err, indexErr)
}

// DropIfIdle frees the index if it has not been used for a while. It never blocks.
func (x *Indexer) DropIfIdle() {
	select {
	case x.lock <- struct{}{}:
		if time.Since(x.usedAt) > indexIdleTimeout {
			x.index = nil
		}
		<-x.lock
	default:
	}
}
