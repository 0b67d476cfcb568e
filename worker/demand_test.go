package worker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
	"github.com/shardkeeper/shardkeeper/shard"
)

// metered is a worker with a target of half a core, on a clock of its own.
type metered struct {
	meter demandMeter
	now   time.Time
	cpu   time.Duration
}

func newMetered() *metered { return &metered{meter: demandMeter{target: 0.5}, now: time.Unix(0, 0)} }

// spend returns the demand after two minutes in one state.
func (m *metered) spend(cores float64, states ...shardState) (demand float64) {
	shards := map[shard.ID]shardState{}
	for i, state := range states {
		shards[shard.ID(i)] = state
	}
	for range 2 * time.Minute / pool.HeartbeatInterval {
		m.now = m.now.Add(pool.HeartbeatInterval)
		m.cpu += time.Duration(cores * float64(pool.HeartbeatInterval))
		demand = m.meter.observe(m.now, m.cpu, shards)
	}
	return demand
}

func TestDemandFollowsSteadyCPU(t *testing.T) {
	m := newMetered()
	require.InDelta(t, 3, m.spend(1.5, shardState{}), 0)
	require.InDelta(t, 0.5, m.spend(0.25, shardState{}), 0)
	require.Zero(t, m.spend(0.003, shardState{}))
}

func TestAResyncLeavesDemandAsItWas(t *testing.T) {
	m := newMetered()
	require.Zero(t, m.spend(2), "compiling policies, before any shard")
	require.Zero(t, m.spend(2, shardState{resyncing: 1}))
	require.InDelta(t, 0.5, m.spend(0.25, shardState{}), 0)
	require.InDelta(t, 0.5, m.spend(2, shardState{resyncing: 1}, shardState{lag: time.Minute}), 0)
}

func TestABacklogCallsForMoreWorkersUnlessAFailureCausesIt(t *testing.T) {
	require.InDelta(t, minDemandWhenBehind, newMetered().spend(0.05, shardState{}, shardState{lag: time.Minute}), 0)
	require.InDelta(t, 0.1, newMetered().spend(0.05, shardState{lag: time.Minute, failing: 1}), 0)
}

func TestCPUTimeGrowsWithWork(t *testing.T) {
	before := cputime.Process()
	for deadline := time.Now().Add(time.Minute); cputime.Process() < before+20*time.Millisecond; {
		require.True(t, time.Now().Before(deadline))
	}
}

func TestAWorkerThatOnlyHasReadersAsksForNoMoreWorkers(t *testing.T) {
	reader, partition := shardState{readers: 1, lag: time.Minute}, shardState{partitions: 1}
	for want, shards := range map[float64]map[shard.ID]shardState{1: {0: reader}, 4: {0: reader, 1: partition}} {
		m, start := demandMeter{target: 0.5}, time.Now()
		m.observe(start, 0, shards)
		require.InDelta(t, want, m.observe(start.Add(time.Hour), 2*time.Hour, shards), 0.01)
	}
}
