package server

import (
	"context"
	"errors"
	"time"
)

const (
	// indexIdleTimeout is how long the index outlasts its last use.
	indexIdleTimeout = 10 * time.Minute
	// indexTimeout bounds the loading of it.
	indexTimeout = 2 * time.Minute
	// overflowRetryDelay is the time between tries when the findings have not fitted.
	overflowRetryDelay = time.Minute
)

// indexer holds an index only while somebody searches, so that a replica that nobody
// asks has no findings in memory.
type indexer struct {
	// lock guards the rest. Unlike a mutex, it lets a caller give up.
	lock                 chan struct{}
	index                *index
	usedAt, overflowedAt time.Time
}

// indexed returns the pool, and its findings if they are whole.
func (a *API) indexed(ctx context.Context) (snapshot, rowsByRange, error) {
	x := &a.indexer
	select {
	case x.lock <- struct{}{}:
		defer func() { <-x.lock }()
	case <-ctx.Done():
		return snapshot{}, nil, ctx.Err()
	}
	s := a.readSnapshot(ctx)
	if x.usedAt = time.Now(); !s.sealed {
		return s, nil, nil
	} else if time.Since(x.overflowedAt) < overflowRetryDelay {
		return s, nil, errTooManyToIndex
	}
	// The next request needs the index too, so the work goes on if this one ends.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), indexTimeout)
	defer cancel()
	if x.index != nil {
		if followed, err := x.index.follow(ctx, a.ledger, s.view); followed || err != nil {
			return s, x.index.rows, err
		}
	}
	x.index = nil
	loaded, err := loadIndex(ctx, a.ledger, s.view)
	if err == nil {
		x.index = loaded
	} else if errors.Is(err, errTooManyToIndex) {
		x.overflowedAt = time.Now()
	}
	return s, loaded.rows, err
}

func (x *indexer) forgetIfUnused() {
	select {
	case x.lock <- struct{}{}:
		if time.Since(x.usedAt) > indexIdleTimeout {
			x.index = nil
		}
		<-x.lock
	default:
	}
}
