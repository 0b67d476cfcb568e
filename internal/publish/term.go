package publish

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// minRoundInterval is the least time between rounds.
	minRoundInterval = 750 * time.Millisecond
	// maxReconcileTime is how long a duty writes from one round, before it goes on from the latest.
	maxReconcileTime = 2 * time.Second
)

// Snapshot is the pool at a moment when its plan was all that the policies call for. It must not be changed.
type Snapshot struct {
	// View was read at this time, under the term.
	View pool.View
	At   time.Time

	Documents []manifest.Document
	Set       *policy.Set
	Catalog   object.Catalog
	// Live holds the Documents as the cluster has them. It is empty when they come from files.
	Live []source.LiveObject
	// Problems holds those of the plan that are about the audit.
	Problems []finding.Problem
}

// reconciler is one thing that is published. Each has its own goroutine, so none holds up another.
type reconciler interface {
	// reconcile is called with the latest round, and tries again what it could not finish last time.
	reconcile(ctx context.Context, r *round) error
}

// TermPublisher is a Publisher during one term.
type TermPublisher struct {
	*Publisher
	term   *ledger.Term
	writer *writer.Writer

	snapshot atomic.Pointer[Snapshot]
	updated  loop.Notifier
	notes    notes
}

// ForTerm prepares a Tenure, which does nothing until it is run.
func (p *Publisher) ForTerm(term *ledger.Term) *TermPublisher {
	return &TermPublisher{Publisher: p, term: term, writer: p.writeClient.ForTerm(term.Confirm), updated: loop.NewNotifier()}
}

// Writer is the term's, for the leader's other duties.
func (p *TermPublisher) Writer() *writer.Writer { return p.writer }

// Update replaces the last Brief. It never blocks.
func (p *TermPublisher) Update(snapshot *Snapshot) {
	p.snapshot.Store(snapshot)
	p.updated.Notify()
}

// Run publishes until ctx ends.
func (p *TermPublisher) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer p.metrics.reset()
	defer p.writer.End()
	defer running.Wait()

	var latest atomic.Pointer[round]
	var bells []loop.Notifier
	for name, d := range p.reconcilers(ctx, &running) {
		bell := loop.NewNotifier()
		bells = append(bells, bell)
		running.Go(func() {
			var trouble loop.ErrorTracker
			for bell.WaitForever(ctx) {
				if err := d.reconcile(ctx, latest.Load()); ctx.Err() == nil && !ledger.IsTerminal(err) {
					trouble.Set(p.config.Logger, name, err)
				}
			}
		})
	}
	var judge roundBuilder
	for p.updated.WaitForever(ctx) {
		latest.Store(judge.build(p.snapshot.Load()))
		for _, bell := range bells {
			bell.Notify()
		}
		loop.Sleep(ctx, minRoundInterval)
	}
}

// reconcilers are keyed by what the log calls them. Their helpers are added to running.
func (p *TermPublisher) reconcilers(ctx context.Context, running *sync.WaitGroup) map[string]reconciler {
	settings := p.config.Settings
	duties := map[string]reconciler{"posting the leader's bulletin": &leaderStatusReconciler{TermPublisher: p}}
	if !settings.Audit {
		return duties
	}
	duties["measuring the audit"] = &metricsReconciler{TermPublisher: p}
	duties["looking for Connections"] = &connectionChecker{TermPublisher: p}
	if settings.Status || settings.ManageCRDs {
		duties["writing constraint status"] = &statusReconciler{TermPublisher: p, states: map[string]*statusState{}}
	}
	if settings.ManageCRDs {
		duties["managing CRDs"] = newCRDReconciler(ctx, p, running)
	}
	if settings.Reports != NoReports {
		duties["writing Reports"] = newReportReconciler(p, running)
	}
	if settings.Log != LogNone || settings.Events {
		announcer := &announcer{TermPublisher: p}
		if settings.Events {
			announcer.events = &eventSender{TermPublisher: p}
			running.Go(func() { announcer.events.run(ctx) })
		}
		duties["announcing findings"] = announcer
	}
	return duties
}

// shouldYield reports whether a duty should leave a round that it began to write from at some
// time. If the policies have changed, the ledger may hold a part of the new verdicts.
func (p *TermPublisher) shouldYield(r *round, began time.Time) bool {
	return time.Since(began) > maxReconcileTime || p.snapshot.Load().View.InputsHash != r.View.InputsHash
}
