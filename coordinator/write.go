package coordinator

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// write carries out a decision that was made from a view. The ledger's plan now has the given revision.
func (l *leader) write(ctx context.Context, view pool.View, revision string, d decision) error {
	for _, id := range d.Expired {
		if err := l.term.ExpireWorker(ctx, id, view.Members[id]); err != nil {
			return err
		}
		l.config.Log.Warn("a worker has expired", "worker", id, "silent", view.Members[id].Age)
	}
	l.metrics.observe(d.Output)

	unchanged := d.publication.Policies == nil && bytes.Equal(d.publication.Plan, view.State.Plan)
	// A view whose plan has to change may lack a kind or a constraint, so it would show too few findings.
	if unchanged && d.snapshot != nil {
		l.publisher.Update(d.snapshot)
	}
	if !unchanged || revision != view.Revision {
		d.publication.Replaces = revision
		if err := l.term.Publish(ctx, d.publication); err != nil {
			return err
		}
		l.logChanges(cmp.Or(l.lastPublished, &pool.Plan{}), d.Plan)
		l.logPartitioning(cmp.Or(view.Plan, &pool.Plan{}), d.Plan)
		l.lastPublished = d.Plan
	}

	var errs []error
	for _, kind := range d.SweepKinds {
		errs = append(errs, l.term.SweepFindings(ctx, kind, view.Counts))
	}
	for _, name := range d.SweepFeeds {
		errs = append(errs, l.term.SweepFeed(ctx, name))
	}
	return errors.Join(errs...)
}

func (l *leader) logChanges(last, plan *pool.Plan) {
	for _, problem := range plan.Problems {
		if !slices.Contains(last.Problems, problem) && !slices.Contains(stillReading(), problem) {
			l.config.Log.Warn(string(problem.Severity), "subject", problem.Subject.String(), "problem", problem.Message)
		}
	}
	if plan.EverSealed && !last.EverSealed {
		l.config.Log.Info("every slice is sealed", "constraints", len(plan.Constraints), "kinds", len(plan.Streams))
	}
}

// logPartitioning compares with the ledger's last plan, since a new leader has none of its own.
func (l *leader) logPartitioning(stored, plan *pool.Plan) {
	for _, stream := range plan.Streams {
		if old := stored.Stream(stream.ID()); stream.Partitioned() != (old != nil && old.Partitioned()) {
			l.config.Log.Info("a kind has turned heavy or light", "resource", stream.Name(), "partitioned", stream.Partitioned())
		}
	}
}
