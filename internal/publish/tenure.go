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
	// roundSpacing is the least time between rounds.
	roundSpacing = 750 * time.Millisecond
	// stint is how long a duty writes from one round, before it goes on from the latest.
	stint = 2 * time.Second
)

// Brief is the pool at a moment when its plan was all that the policies call for. It must not be changed.
type Brief struct {
	// View was read at this time, under the term.
	View pool.View
	At   time.Time

	Documents []manifest.Document
	Set       *policy.Set
	Catalog   object.Catalog
	// Live holds the Documents as the cluster has them. It is empty when they come from files.
	Live []source.Live
	// Problems holds those of the plan that are about the audit.
	Problems []finding.Problem
}

// duty is one thing that is published. Each has its own goroutine, so none holds up another.
type duty interface {
	// perform is called with the latest round, and tries again what it could not finish last time.
	perform(ctx context.Context, r *round) error
}

// Tenure is a Publisher during one term.
type Tenure struct {
	*Publisher
	term   *ledger.Term
	writer *writer.Writer

	brief   atomic.Pointer[Brief]
	briefed loop.Bell
	notes   notes
}

// Begin prepares a Tenure, which does nothing until it is run.
func (p *Publisher) Begin(term *ledger.Term) *Tenure {
	return &Tenure{Publisher: p, term: term, writer: p.channel.Begin(term.Confirm), briefed: loop.NewBell()}
}

// Writer is the term's, for the leader's other duties.
func (t *Tenure) Writer() *writer.Writer { return t.writer }

// Tell replaces the last Brief. It never blocks.
func (t *Tenure) Tell(brief *Brief) {
	t.brief.Store(brief)
	t.briefed.Ring()
}

// Run publishes until ctx ends.
func (t *Tenure) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer t.metrics.withdraw()
	defer t.writer.End()
	defer running.Wait()

	var latest atomic.Pointer[round]
	var bells []loop.Bell
	for name, d := range t.duties(ctx, &running) {
		bell := loop.NewBell()
		bells = append(bells, bell)
		running.Go(func() {
			var trouble loop.Trouble
			for bell.Await(ctx) {
				if err := d.perform(ctx, latest.Load()); ctx.Err() == nil && !ledger.IsFinal(err) {
					trouble.Set(t.config.Logger, name, err)
				}
			}
		})
	}
	var judge judge
	for t.briefed.Await(ctx) {
		latest.Store(judge.round(t.brief.Load()))
		for _, bell := range bells {
			bell.Ring()
		}
		loop.Sleep(ctx, roundSpacing)
	}
}

// duties are keyed by what the log calls them. Their helpers are added to running.
func (t *Tenure) duties(ctx context.Context, running *sync.WaitGroup) map[string]duty {
	settings := t.config.Settings
	duties := map[string]duty{"posting the leader's bulletin": &bulletins{Tenure: t}}
	if !settings.Audit {
		return duties
	}
	duties["measuring the audit"] = &passes{Tenure: t}
	duties["looking for Connections"] = &connections{Tenure: t}
	if settings.Status || settings.ManageCRDs {
		duties["writing constraint status"] = &statuses{Tenure: t, memories: map[string]*statusMemory{}}
	}
	if settings.ManageCRDs {
		duties["managing CRDs"] = newDefinitions(ctx, t, running)
	}
	if settings.Reports != NoReports {
		duties["writing Reports"] = newReports(t, running)
	}
	if settings.Log != LogNone || settings.Events {
		announcer := &announcer{Tenure: t}
		if settings.Events {
			announcer.events = &events{Tenure: t}
			running.Go(func() { announcer.events.run(ctx) })
		}
		duties["announcing findings"] = announcer
	}
	return duties
}

// outdated reports whether a duty should leave a round that it began to write from at some
// time. If the policies have changed, the ledger may hold a part of the new verdicts.
func (t *Tenure) outdated(r *round, began time.Time) bool {
	return time.Since(began) > stint || t.brief.Load().View.Basis != r.View.Basis
}
