package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// slowPlanning is how long a round may take before the findings stop being complete, as they would if the leader had died.
const slowPlanning = pool.LivenessTimeout

// heartbeat tells the ledger that the leader is alive, unless it has just done so.
func (l *leader) heartbeat(ctx context.Context) error {
	if time.Since(l.heartbeatAt) > pool.HeartbeatInterval/2 {
		if err := l.term.Heartbeat(ctx); err != nil {
			return err
		}
		l.heartbeatAt = time.Now()
	}
	// Workers cannot send heartbeats either while Redis is out of reach, so after an outage they get time to return.
	now := time.Now()
	switch {
	case l.contactAt.IsZero():
		l.graceUntil = now.Add(pool.LivenessTimeout)
	case now.Sub(l.contactAt) > pool.LivenessTimeout:
		l.graceUntil = now.Add(l.config.WorkerTimeout)
	}
	l.contactAt = now
	return nil
}

// heartbeatUntilDone keeps the leader alive while the next plan is decided, and returns the revision that it must replace.
//
// Meanwhile no change to the policies reaches the workers, so a live leader is no proof that the findings are complete.
// After slowPlanning the published plan gets a gap, and no heartbeat is sent until that is stored.
func (l *leader) heartbeatUntilDone(ctx context.Context, in planner.Input, deciding *task[decision]) (revision string) {
	revision = in.View.Revision
	gapRevision := ledger.NewToken()
	for !deciding.wait(pool.HeartbeatInterval) {
		// A ledger without a plan is incomplete already.
		if in.View.Plan != nil && revision != gapRevision && time.Since(in.Now) >= slowPlanning {
			publication, err := withSlowPlanningGap(*in.View.Plan).Publication()
			publication.Replaces, publication.Revision = revision, gapRevision
			publication.PoliciesDigest = in.View.PoliciesDigest
			if err != nil || l.term.Publish(ctx, publication) != nil {
				continue
			}
			revision = gapRevision
		}
		// If the error lasts, the next call to the ledger reports it.
		_ = l.heartbeat(ctx)
	}
	return revision
}

func withSlowPlanningGap(plan pool.Plan) *pool.Plan {
	gap := finding.Gap(finding.OutOfDate, finding.Component("coordinator"),
		"planning is slow, so changes to policies, kinds and workers may not have been followed")
	plan.Problems = finding.SortProblems(append(slices.Clip(plan.Problems), gap))
	return &plan
}
