package worker

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
)

// heartbeatDebounce is the least time between heartbeats.
const heartbeatDebounce = 100 * time.Millisecond

// heartbeater sends the worker's report to the ledger. It has a goroutine to itself, so that a busy worker is reported as
// behind and is not expired.
type heartbeater struct {
	workerID   string
	membership *ledger.Session
	slices     *sliceSet
	// checks return the errors that affect all slices.
	checks []func() error
	demand demandMeter
	log    *slog.Logger
}

// Run returns nil when ctx has ended, or an error that ends the session.
func (h *heartbeater) Run(ctx context.Context) error {
	for next := true; next; next = h.slices.env.statusChanged.WaitDebounced(ctx, heartbeatDebounce, pool.HeartbeatInterval) {
		switch err := h.send(ctx); {
		case endsSession(err):
			return err
		case err != nil && ctx.Err() == nil:
			h.log.Debug("a heartbeat failed", "error", err)
		}
	}
	return nil
}

func (h *heartbeater) send(ctx context.Context) error {
	var problems []finding.Problem
	for _, check := range h.checks {
		if err := check(); err != nil {
			problems = append(problems, finding.Gap(finding.WorkerFailed, finding.Worker(h.workerID), "%v", err))
		}
	}
	now := time.Now()
	report := h.slices.report(now, problems)
	report.Demand = h.demand.observe(now, cputime.Process(), h.slices.shardStates(now))
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return h.membership.Heartbeat(ctx, encoded)
}
