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
	minRoundInterval = 750 * time.Millisecond
	// maxReconcileTime is how long a reconciler writes from one round before it moves on to the latest.
	maxReconcileTime = 2 * time.Second
)

// Snapshot is the pool at a moment when its plan matched the current policies. It must not be changed.
type Snapshot struct {
	// View was read during the term, at the time At.
	View pool.View
	At   time.Time

	Documents []manifest.Document
	Set       *policy.Set
	Catalog   object.Catalog
	// Live holds the Documents as the cluster has them. It is empty when they come from files.
	Live []source.LiveObject
	// Problems holds the plan's problems that concern the audit.
	Problems []finding.Problem
}

// reconciler keeps one output up to date. Each has its own goroutine, so a slow one delays no other.
type reconciler interface {
	// reconcile is called with the latest round. It also retries what it could not finish last time.
	reconcile(ctx context.Context, r *round) error
}

// TermPublisher publishes during one leadership term.
type TermPublisher struct {
	*Publisher
	term   *ledger.Term
	writer *writer.Writer

	snapshot atomic.Pointer[Snapshot]
	updated  loop.Notifier
	notes    notes
	// running holds every goroutine that Run waits for.
	running sync.WaitGroup
}

// ForTerm returns a TermPublisher that needs Run.
func (p *Publisher) ForTerm(term *ledger.Term) *TermPublisher {
	return &TermPublisher{Publisher: p, term: term, writer: p.writeClient.ForTerm(term.Confirm), updated: loop.NewNotifier()}
}

// Writer returns the term's Writer, for the leader's other writes.
func (p *TermPublisher) Writer() *writer.Writer { return p.writer }

// Update replaces the Snapshot to publish. It never blocks.
func (p *TermPublisher) Update(snapshot *Snapshot) {
	p.snapshot.Store(snapshot)
	p.updated.Notify()
}

// Run publishes until ctx ends.
func (p *TermPublisher) Run(ctx context.Context) {
	defer p.metrics.reset()
	defer p.writer.End()
	defer p.running.Wait()

	for _, task := range p.config.Tasks {
		p.running.Go(func() { task.Lead(ctx, p.term) })
	}
	var latest atomic.Pointer[round]
	var notifiers []loop.Notifier
	for name, reconciler := range p.reconcilers(ctx) {
		newRound := loop.NewNotifier()
		notifiers = append(notifiers, newRound)
		p.running.Go(func() {
			if closer, ok := reconciler.(interface{ close() }); ok {
				defer closer.close()
			}
			var errs loop.ErrorTracker
			for newRound.WaitForever(ctx) {
				if err := reconciler.reconcile(ctx, latest.Load()); ctx.Err() == nil && !ledger.IsTerminal(err) {
					errs.Set(p.config.Logger, name, err)
				}
			}
		})
	}
	var builder roundBuilder
	for p.updated.WaitForever(ctx) {
		latest.Store(builder.build(p.snapshot.Load()))
		for _, newRound := range notifiers {
			newRound.Notify()
		}
		loop.Sleep(ctx, minRoundInterval)
	}
}

// reconcilers returns those that the settings turn on, keyed by their name in the log.
func (p *TermPublisher) reconcilers(ctx context.Context) map[string]reconciler {
	settings := p.config.Settings
	all := map[string]reconciler{"posting the leader's status": &leaderStatusReconciler{TermPublisher: p}}
	if !settings.Audit {
		return all
	}
	all["measuring the audit"] = &metricsReconciler{TermPublisher: p}
	if settings.Export.Enabled {
		all["exporting violations"] = &exporter{TermPublisher: p}
	} else {
		all["looking for Connections"] = &connectionChecker{TermPublisher: p}
	}
	if settings.Status || settings.ManageCRDs {
		all["writing constraint status"] = &statusReconciler{TermPublisher: p, states: map[string]*statusState{}}
	}
	if settings.ManageCRDs {
		all["managing CRDs"] = newCRDReconciler(ctx, p)
	}
	if settings.Reports != NoReports {
		all["writing Reports"] = newReportReconciler(p)
	} else {
		all["looking for old Reports"] = newOldReports(p)
	}
	if settings.Log != LogNone || settings.Events {
		announcer := &announcer{TermPublisher: p}
		if settings.Events {
			announcer.events = &eventSender{p}
			p.running.Go(func() { announcer.events.run(ctx) })
		}
		all["announcing findings"] = announcer
	}
	return all
}

// shouldYield reports whether a reconciler should stop writing from a round: its time is up, or the policies have
// changed, and so the ledger may hold a mix of old and new verdicts.
func (p *TermPublisher) shouldYield(r *round, began time.Time) bool {
	return time.Since(began) > maxReconcileTime || p.snapshot.Load().View.InputsHash != r.View.InputsHash
}
