package worker

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const costReportInterval = 2 * time.Second

// costReporter stores in the ledger how many objects each constraint matches on this worker, and what it has cost.
type costReporter struct {
	membership *ledger.Session
	executor   *tracker.Executor

	stored    pool.Costs
	checkedAt time.Time
}

// report writes only if the costs have changed, so a quiet pool makes no write. After a failure, a later call tries again.
func (r *costReporter) report(ctx context.Context, constraints []*policy.Constraint) {
	if time.Since(r.checkedAt) < costReportInterval {
		return
	}
	r.checkedAt = time.Now()
	costs := pool.Costs{}
	matched, failing := r.executor.MatchCounts()
	for _, c := range constraints {
		if c.Err != nil {
			continue
		}
		cost := c.Cost()
		costs[c.Key] = pool.Cost{
			Matched: matched[c.Key], Passing: matched[c.Key] - failing[c.Key], Failing: failing[c.Key],
			Evaluations: cost.Evaluations, CacheHits: cost.CacheHits, Seconds: cost.Time.Seconds(),
		}
	}
	if maps.Equal(costs, r.stored) {
		return
	}
	if encoded, err := json.Marshal(costs); err == nil && r.membership.SetCosts(ctx, encoded) == nil {
		r.stored = costs
	}
}
