package server

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A request that finds no free slot waits for up to queueTimeout, unless maxQueued wait already.
	queueTimeout = 10 * time.Second
	maxQueued    = 1000
)

var errBusy = errors.New("this replica is serving as many of these requests as it may; try again shortly")

// limits caps the requests that are served at once, and so their memory. Each class has its own slots, so that
// slow downloads cannot keep the status from being read.
type limits struct {
	summaries, pages, exports, histories, previews *limit
}

func newLimits() limits {
	return limits{summaries: newLimit(32), pages: newLimit(8), exports: newLimit(8), histories: newLimit(8), previews: newLimit(4)}
}

type limit struct {
	slots  chan struct{}
	queued atomic.Int32
}

func newLimit(slots int) *limit { return &limit{slots: make(chan struct{}, slots)} }

// acquire waits for a slot. If it gets none, it answers 429 and reports false. release may be called more than once.
func (l *limit) acquire(w http.ResponseWriter, r *http.Request) (release func(), ok bool) {
	defer l.queued.Add(-1)
	if l.queued.Add(1) <= maxQueued {
		select {
		case l.slots <- struct{}{}:
			return sync.OnceFunc(func() { <-l.slots }), true
		case <-time.After(queueTimeout):
		case <-r.Context().Done():
		}
	}
	w.Header().Set("Retry-After", "1")
	writeError(w, http.StatusTooManyRequests, errBusy)
	return nil, false
}

func (l *limit) wrap(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if release, ok := l.acquire(w, r); ok {
			defer release()
			serve(w, r)
		}
	}
}
