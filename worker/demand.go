package worker

import (
	"math"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// DefaultCPUTarget is how many cores a worker is meant to use on average.
const DefaultCPUTarget = 0.7

const (
	// demandMemory is the time constant of the moving average.
	demandMemory = 15 * time.Second
	// demandSteps rounds a demand, so that a steady worker's report stays the same and is not read again.
	demandSteps = 20
	// behindDemand is the least that a worker asks for while it is behind. Starved of
	// CPU, it cannot show its need by using more.
	behindDemand = 2
)

// demandMeter works out how many workers one worker's share calls for. It passes over
// resyncs: they follow every scale-up, and would call for the next.
type demandMeter struct {
	// target is in cores.
	target  float64
	average float64

	at     time.Time
	cpu    time.Duration
	steady bool
}

// observe takes the CPU time that the process has used so far, and returns the demand.
func (m *demandMeter) observe(now time.Time, cpu time.Duration, shards map[shard.ID]shardState) float64 {
	steady, behind := true, false
	for _, state := range shards {
		steady = steady && state.resyncing == 0
		// More workers do not help against a Redis or an API server that fails.
		behind = behind || (state.failing == 0 && state.lag >= pool.MaxBacklogAge)
	}
	switch elapsed := now.Sub(m.at).Seconds(); {
	case len(shards) == 0:
		m.average, steady = 0, false
	case steady && m.steady && elapsed > 0:
		demand := (cpu - m.cpu).Seconds() / elapsed / m.target
		if behind {
			demand = max(demand, behindDemand)
		}
		m.average += (demand - m.average) * (1 - math.Exp(-elapsed/demandMemory.Seconds()))
	}
	m.at, m.cpu, m.steady = now, cpu, steady
	return math.Round(m.average*demandSteps) / demandSteps
}
