package worker

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// accountSpacing is the least time between two posts of a worker's costs.
const accountSpacing = 2 * time.Second

// account is what the ledger has of a worker's costs.
type account struct {
	posted   pool.Costs
	lookedAt time.Time
}

// postCosts writes only what has changed, so it costs a quiet pool no write. A failure leaves
// the change for the next time.
func (s *session) postCosts(ctx context.Context) {
	if time.Since(s.account.lookedAt) < accountSpacing {
		return
	}
	s.account.lookedAt = time.Now()
	costs := pool.Costs{}
	matched, failing := s.bench.MatchCounts()
	for _, c := range s.briefer.set.Constraints {
		if cost := c.Cost(); c.Err == nil {
			costs[c.Key] = pool.Cost{
				Matched: matched[c.Key], Passing: matched[c.Key] - failing[c.Key], Failing: failing[c.Key],
				Evaluations: cost.Evaluations, CacheHits: cost.CacheHits, Seconds: cost.Time.Seconds(),
			}
		}
	}
	if maps.Equal(costs, s.account.posted) {
		return
	}
	if encoded, err := json.Marshal(costs); err == nil && s.membership.SetCosts(ctx, encoded) == nil {
		s.account.posted = costs
	}
}
