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
	// overflowRetryDelay is how long to wait before loading again after ErrTooManyFindings.
	overflowRetryDelay = time.Minute
)

// Indexer loads an index on first use and drops it when idle, so a replica that nobody searches keeps no findings in memory.
type Indexer struct {
	ledger *ledger.Ledger

	// lock guards the fields below. It is a channel so that a cancelled request can stop waiting for it.
	lock                 chan struct{}
	index                *index
	usedAt, overflowedAt time.Time
}

// NewIndexer returns an Indexer that has not loaded anything yet.
func NewIndexer(l *ledger.Ledger) *Indexer { return &Indexer{ledger: l, lock: make(chan struct{}, 1)} }

// Rows returns the findings as of the view that readView returns, or nil if that view is not sealed.
// It calls readView under its lock, because the index can only move forward.
func (x *Indexer) Rows(ctx context.Context, readView func() (view pool.View, sealed bool)) (Rows, error) {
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
	if time.Since(x.overflowedAt) < overflowRetryDelay {
		return nil, ErrTooManyFindings
	}
	// The next request needs the index too, so loading continues if this request is cancelled.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), indexLoadTimeout)
	defer cancel()
	if x.index != nil {
		if followed, err := x.index.follow(ctx, x.ledger, view); followed || err != nil {
			return x.index.rows, err
		}
	}
	x.index = nil
	loaded, err := loadIndex(ctx, x.ledger, view)
	if err == nil {
		x.index = loaded
	} else if errors.Is(err, ErrTooManyFindings) {
		x.overflowedAt = time.Now()
	}
	return loaded.rows, err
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
