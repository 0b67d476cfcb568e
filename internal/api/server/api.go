package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// ledgerTimeout bounds one read of the pool, so that a hung Redis gets a stale answer.
	ledgerTimeout = 2 * time.Second
	// refreshInterval is the time between reads that no request has called for.
	refreshInterval = time.Second
)

// ErrorResponse is the body of an answer that is not 200.
type ErrorResponse struct {
	Error string `json:"error"`
	// Complete is always false, for clients that look at nothing else.
	Complete bool              `json:"complete"`
	Problems []finding.Problem `json:"problems,omitempty"`
}

// API serves a pool's status and findings.
type API struct {
	// Namespaces lets filters check names and select by labels. It may be nil, and is set before the API serves.
	Namespaces Namespaces

	ledger      *ledger.Ledger
	observer    *pool.Observer
	replication Replication
	log         *slog.Logger
	readErrors  loop.ErrorTracker
	previewer   Previewer

	indexer  indexer
	policies policyCache
	trend    trendRecorder
	watches  atomic.Int32
	// watched is the look that watches share.
	watched struct {
		sync.Mutex
		began time.Time
		sight snapshot
	}

	mu sync.Mutex
	// lastSealed is the last status of a whole ledger, and latest the last of any.
	lastSealed, latest Status
	objects            objectCounts
	changes            lastChanges
}

// Replication returns the OPAs that a pool feeds, and the problems that its plan does not have.
type Replication func() ([]pool.OPAStatus, []finding.Problem)

// NewAPI returns the API of a ledger.
func NewAPI(l *ledger.Ledger, replication Replication, previewer Previewer, log *slog.Logger) *API {
	return &API{
		ledger: l, observer: pool.NewObserver(l, ledger.ReadOptions{Pool: true}), replication: replication, previewer: previewer, log: log,
		indexer: indexer{lock: make(chan struct{}, 1)}, policies: policyCache{observer: pool.NewObserver(l, ledger.ReadOptions{Policies: true})},
	}
}

// Run keeps the last whole status and the chronicle fresh while nobody asks, until ctx ends.
func (a *API) Run(ctx context.Context) {
	for next := true; next; next = loop.Sleep(ctx, refreshInterval) {
		a.trend.record(a.readSnapshot(ctx), time.Now())
		a.indexer.forgetIfUnused()
	}
}

// Check returns why the ledger cannot be read, if it cannot.
func (a *API) Check() error {
	if err := a.readErrors.Err(); err != nil || a.latestStatus().Problems != nil {
		return err
	}
	return errors.New("it has not been read yet")
}

func (a *API) latestStatus() Status {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest
}

// snapshot is the pool as one request sees it.
type snapshot struct {
	view       pool.View
	assessment pool.Assessment
	status     Status
	objects    objectCounts
	changes    lastChanges
	// sealed means that the ledger's findings may be shown.
	sealed bool
	// err is why the ledger could not be read.
	err error
}

func (s snapshot) gaps() []finding.Problem {
	return slices.DeleteFunc(append([]finding.Problem{}, s.status.Problems...), func(p finding.Problem) bool { return !p.IsGap() })
}

// coverageOf keeps the order of an assessment, which has causes first.
func coverageOf(problems []finding.Problem) finding.Coverage {
	return finding.Coverage{Complete: !finding.HasGap(problems), Problems: problems}
}

func fail(w http.ResponseWriter, code int, err error) {
	writeJSON(w, code, ErrorResponse{Error: err.Error()})
}

// notReady takes what has failed after the sight, if anything has.
func notReady(w http.ResponseWriter, s snapshot, err error) {
	gaps := s.gaps()
	if err != nil {
		gaps = append(gaps, finding.Gap(finding.LedgerUnavailable, finding.Component("ledger"), "%v", err))
	}
	w.Header().Set("Retry-After", "1")
	writeJSON(w, http.StatusServiceUnavailable, ErrorResponse{Error: "not ready: the ledger holds no whole audit at the moment", Problems: gaps})
}

func (a *API) readSnapshot(caller context.Context) snapshot {
	ctx, cancel := context.WithTimeout(caller, ledgerTimeout)
	defer cancel()
	view, err := a.observer.Read(ctx)
	s := snapshot{view: view, err: err}
	if err != nil {
		s.status = Status{PoolUnknown: true, Workers: []pool.Worker{}, Problems: []finding.Problem{finding.Gap(finding.LedgerUnavailable, finding.Component("ledger"), "%v", err)}}
	} else {
		opas, problems := a.replication()
		s.assessment = pool.Assess(view).WithProblems(problems)
		s.status, s.sealed = newStatus(view, s.assessment), view.Plan != nil && view.Plan.EverSealed
		s.status.OPAs = opas
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	s.status.LastComplete = a.lastSealed.LastComplete
	if s.status.Complete {
		s.status.LastComplete = s.status.AsOf
	}
	if err == nil && view.Plan != nil {
		a.objects = a.objects.next(view)
		s.status.Kinds = a.objects.applyTo(s.status.Kinds, view.Plan)
	}
	if s.sealed {
		a.lastSealed, a.changes = s.status, a.changes.next(s, time.Now())
	} else if s.status.Totals = a.lastSealed.stale(); a.lastSealed.Ready {
		s.status.Kinds = staleKinds(a.lastSealed.Kinds)
	}
	s.objects, s.changes = a.objects, a.changes
	if caller.Err() == nil {
		a.readErrors.Set(a.log, "reading the ledger", err)
		a.latest = s.status
	}
	return s
}
