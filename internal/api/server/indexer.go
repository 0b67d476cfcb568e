package server

import (
	"context"
	"errors"
	"time"
)

const (
	// indexLife is how long the index outlasts its last use.
	indexLife = 10 * time.Minute
	// indexTimeout bounds the loading of it.
	indexTimeout = 2 * time.Minute
	// overflowRest is the time between tries when the findings have not fitted.
	overflowRest = time.Minute
)

// indexer holds an index only while somebody searches, so that a replica that nobody
// asks has no findings in memory.
type indexer struct {
	// turn guards the rest. Unlike a mutex, it lets a caller give up.
	turn                 chan struct{}
	index                *index
	usedAt, overflowedAt time.Time
}

// indexed returns the pool, and its findings if they are whole.
func (a *API) indexed(ctx context.Context) (sight, stacks, error) {
	x := &a.indexer
	select {
	case x.turn <- struct{}{}:
		defer func() { <-x.turn }()
	case <-ctx.Done():
		return sight{}, nil, ctx.Err()
	}
	s := a.look(ctx)
	if x.usedAt = time.Now(); !s.whole {
		return s, nil, nil
	} else if time.Since(x.overflowedAt) < overflowRest {
		return s, nil, errTooManyToIndex
	}
	// The next request needs the index too, so the work goes on if this one ends.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), indexTimeout)
	defer cancel()
	if x.index != nil {
		if followed, err := x.index.follow(ctx, a.ledger, s.view); followed || err != nil {
			return s, x.index.stacks, err
		}
	}
	x.index = nil
	loaded, err := loadIndex(ctx, a.ledger, s.view)
	if err == nil {
		x.index = loaded
	} else if errors.Is(err, errTooManyToIndex) {
		x.overflowedAt = time.Now()
	}
	return s, loaded.stacks, err
}

func (x *indexer) forgetIfUnused() {
	select {
	case x.turn <- struct{}{}:
		if time.Since(x.usedAt) > indexLife {
			x.index = nil
		}
		<-x.turn
	default:
	}
}
