// Package server serves the HTTP API and its web page. It reads findings and status from the ledger, never from the
// leader or the workers, so every coordinator replica can answer.
//
// Every response says whether it is complete. While the ledger is being rebuilt, a total is the last known one, marked
// stale, or is absent. It is never a partial count.
//
// A request with an auth.Viewer gets only what that viewer may list. viewer.go hides the rest of a snapshot.
//
// Callers own the listener, with its TLS and timeouts.
package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/trend"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// refreshInterval is how often Run reads the ledger.
const refreshInterval = time.Second

// Config is what an API reads from. Every field is required.
type Config struct {
	Ledger *ledger.Ledger
	// Namespaces lets filters check the names of namespaces, and select them by label.
	Namespaces pool.Namespaces
	// Policies and Indexer are shared with the leader's tasks.
	Policies *pool.PolicyCache
	Indexer  *search.Indexer
	// LocalStatus returns what this process knows and the plan does not: the OPAs that the pool feeds, and more problems.
	LocalStatus func() ([]pool.OPAStatus, []finding.Problem)
	Preview     func(context.Context, preview.Request) (preview.Result, error)
	Log         *slog.Logger
}

// API serves a pool's status and findings.
type API struct {
	config   Config
	observer *pool.Observer
	trend    trend.Reader
	limits   limits

	lastKnown  lastKnown
	everRead   atomic.Bool
	readErrors loop.ErrorTracker

	watches       atomic.Int32
	watchSnapshot struct {
		sync.Mutex
		readAt   time.Time
		snapshot snapshot
	}
}

// New returns an API, which is ready once Run has read the ledger.
func New(config Config) *API {
	return &API{
		config:   config,
		limits:   newLimits(),
		observer: pool.NewObserver(config.Ledger, ledger.ReadOptions{Pool: true}),
		trend:    trend.Reader{Ledger: config.Ledger},
	}
}

// Run keeps the last known totals up to date between requests, until ctx ends.
func (a *API) Run(ctx context.Context) {
	for next := true; next; next = loop.Sleep(ctx, refreshInterval) {
		a.readSnapshot(ctx)
		a.config.Indexer.DropIfIdle()
	}
}

// Check is a readiness check. It fails unless the latest read of the ledger has succeeded.
func (a *API) Check() error {
	if !a.everRead.Load() {
		return errors.New("it has not been read yet")
	}
	return a.readErrors.Err()
}
