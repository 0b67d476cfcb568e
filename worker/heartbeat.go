package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
)

// beatSpacing is the least time between heartbeats.
const beatSpacing = 100 * time.Millisecond

// beat sends heartbeats from a goroutine that does nothing else, so that a busy
// worker falls behind in plain sight and is not taken for dead.
func (s *session) beat(ctx context.Context) {
	meter := demandMeter{target: cmp.Or(s.config.CPUTarget, DefaultCPUTarget)}
	for next := true; next; next = s.progressed.WaitDebounced(ctx, beatSpacing, pool.HeartbeatInterval) {
		report := s.report(time.Now())
		report.Demand = meter.observe(time.Now(), cputime.Process(), s.shardStates())
		encoded, err := json.Marshal(report)
		if err == nil {
			err = s.membership.Heartbeat(ctx, encoded)
		}
		if err != nil && !s.endsSession(err) && ctx.Err() == nil {
			s.config.Log.Debug("a heartbeat failed", "error", err)
		}
	}
}

func (s *session) report(now time.Time) pool.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := pool.Report{InputsHash: s.basis, Slices: make(map[string]pool.SliceReport, len(s.runners)), Problems: slices.Clone(s.problems)}
	subject := finding.Worker(s.config.ID)
	for _, err := range []error{s.config.Probe.Err(), s.trouble.Err()} {
		if err != nil {
			report.Problems = append(report.Problems, finding.Gap(finding.WorkerFailed, subject, "%v", err))
		}
	}
	sound := len(report.Problems) == 0 && now.Sub(s.polledAt) < pool.HeartbeatInterval+pool.MaxBacklogAge
	for id, r := range s.runners {
		state := r.desk.state()
		slice := pool.SliceReport{
			Claim:     pool.ClaimID(r.claim),
			Objects:   state.objects,
			Listed:    state.listed,
			Evaluated: state.settled && state.basis == s.basis,
			Current:   sound && state.listed && state.health.Synced && state.lag(now) < pool.MaxBacklogAge,
			Refused:   state.health.Refused,
		}
		if err := state.problem(); err != nil {
			slice.Problem = err.Error()
		}
		report.Slices[id] = slice
	}
	return report
}
