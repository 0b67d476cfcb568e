package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// ledgerTimeout limits one read of the pool's state, so that a hung Redis gives a stale response instead of none.
const ledgerTimeout = 2 * time.Second

// snapshot is the state of the pool as one request sees it.
type snapshot struct {
	view       pool.View
	assessment pool.Assessment
	status     api.Status
	// byAction divides status.Violations by enforcement action.
	byAction map[string]int
	objects  objectCounts
	changes  lastChanges
	// sealed means that the ledger has a finished audit, so that its findings may be served.
	sealed bool
	// err is why the ledger could not be read.
	err error
	// viewer is nil for a caller who may see everything.
	viewer *auth.Viewer
}

// readSnapshot returns the state as the context's caller may see it.
func (a *API) readSnapshot(ctx context.Context) snapshot {
	return a.readFullSnapshot(ctx).forViewer(auth.ViewerOf(ctx))
}

func (a *API) readFullSnapshot(ctx context.Context) snapshot {
	readCtx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	var s snapshot
	if s.view, s.err = a.observer.Read(readCtx); s.err != nil {
		s.status = api.Status{PoolUnknown: true, Workers: []pool.Worker{}, Problems: []finding.Problem{ledgerGap(s.err)}}
	} else {
		s.assess(a.config.LocalStatus())
	}
	a.lastKnown.merge(&s)
	// A request that its client has cancelled says nothing about the ledger's health.
	if ctx.Err() == nil {
		a.readErrors.Set(a.config.Log, "reading the ledger", s.err)
		a.everRead.Store(true)
	}
	return s
}

func ledgerGap(err error) finding.Problem {
	return finding.Gap(finding.LedgerUnavailable, finding.Component("ledger"), "%v", err)
}

// assess fills in the status from the view.
func (s *snapshot) assess(opas []pool.OPAStatus, problems []finding.Problem) {
	s.assessment = pool.Assess(s.view).WithProblems(problems)
	s.status = api.Status{
		Complete:      s.assessment.Complete(),
		Workers:       append([]pool.Worker{}, s.assessment.Workers...),
		Problems:      s.assessment.Problems,
		Kinds:         s.assessment.Kinds,
		OPAs:          opas,
		Notifications: s.view.LeaderStatus.Targets,
	}
	if s.view.HasLeader() {
		s.status.Leader = s.view.Leader
	}
	if s.view.Plan != nil && s.view.Plan.EverSealed {
		s.sealed = true
		s.countFindings()
	}
}

// countFindings skips the constraints and kinds that have left the plan, whose findings are about to be deleted.
func (s *snapshot) countFindings() {
	totals := api.Totals{
		Ready: true, Violations: new(0), Stale: !s.status.Complete, AsOf: now(),
		Constraints: make([]api.ConstraintTotal, len(s.view.Plan.Constraints)),
	}
	byKey := map[string]*api.ConstraintTotal{}
	for i, c := range s.view.Plan.Constraints {
		totals.Constraints[i] = api.ConstraintTotal{Constraint: c.Constraint, Stale: s.assessment.TotalIsStale(c.Key)}
		if status, found := s.view.LeaderStatus.Statuses[c.String()]; found {
			totals.Constraints[i].InStatus = &status
		}
		byKey[c.Key] = &totals.Constraints[i]
	}
	s.byAction = map[string]int{}
	for _, count := range s.view.Counts {
		constraint := byKey[count.Constraint]
		if constraint == nil || !s.assessment.Audits(count.Kind) {
			continue
		}
		*totals.Violations += count.Findings
		s.byAction[count.Action] += count.Findings
		constraint.Violations += count.Findings
		if count.Error {
			totals.Errors += count.Findings
			constraint.Errors += count.Findings
		}
	}
	if counted := s.view.LeaderStatus.Totals; counted != nil {
		totals.Severities = counted.Severities
		for i := range totals.Constraints {
			// The leader's count may be a moment older.
			c := &totals.Constraints[i]
			c.Exempt = min(counted.Exempt[c.String()], c.Violations)
			totals.Exempt += c.Exempt
		}
	}
	s.status.Totals = totals
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// gaps keeps the assessment's order, which has causes first.
func (s *snapshot) gaps() []finding.Problem {
	return slices.DeleteFunc(append([]finding.Problem{}, s.status.Problems...), func(p finding.Problem) bool { return !p.IsGap() })
}

// coverage returns the pool's gaps, followed by more problems.
func (s *snapshot) coverage(more ...finding.Problem) finding.Coverage {
	problems := append(s.gaps(), more...)
	if s.viewer != nil {
		problems = append(problems, viewerNote(s.viewer))
	}
	return finding.Coverage{Complete: !finding.HasGap(problems), Problems: problems}
}

// lastKnown is what this replica remembers from earlier snapshots, so that its counts do not dip during a rebuild or a handover.
type lastKnown struct {
	mu sync.Mutex
	// status and byAction are from the last sealed snapshot.
	status   api.Status
	byAction map[string]int
	objects  objectCounts
	changes  lastChanges
}

// merge remembers what a snapshot knows, and fills in what it does not.
func (k *lastKnown) merge(s *snapshot) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s.status.LastComplete = k.status.LastComplete
	if s.status.Complete {
		s.status.LastComplete = s.status.AsOf
	}
	if s.err == nil && s.view.Plan != nil {
		k.objects = k.objects.next(s.view)
		s.status.Kinds = k.objects.applyTo(s.status.Kinds, s.view.Plan)
	}
	if s.sealed {
		k.status, k.byAction = s.status, s.byAction
		k.changes = k.changes.next(*s, time.Now())
	} else {
		s.status.Totals, s.byAction = staleTotals(k.status.Totals), k.byAction
		if k.status.Ready {
			s.status.Kinds = staleKinds(k.status.Kinds)
		}
	}
	s.objects, s.changes = k.objects, k.changes
}

func staleTotals(t api.Totals) api.Totals {
	t.Stale = true
	t.Constraints = slices.Clone(t.Constraints)
	for i := range t.Constraints {
		t.Constraints[i].Stale = true
	}
	return t
}

func staleKinds(kinds []pool.Kind) []pool.Kind {
	kinds = slices.Clone(kinds)
	for i := range kinds {
		kinds[i].Stale = true
	}
	return kinds
}
