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
	// demandTimeConstant is that of the exponential moving average.
	demandTimeConstant = 15 * time.Second
	// demandSteps rounds the demand to twentieths, so that a steady worker's report does not change with every heartbeat.
	demandSteps = 20
	// minDemandWhenBehind is for a worker that is starved of CPU, and so cannot show its need by using more.
	minDemandWhenBehind = 2
)

// demandMeter estimates how many workers this worker's load needs, which is the signal for autoscaling.
// It ignores resyncs: every scale-up causes some, and they would cause the next scale-up.
type demandMeter struct {
	// target is in cores.
	target  float64
	average float64
	last    demandSample
}

type demandSample struct {
	at  time.Time
	cpu time.Duration
	// steady means that the worker had slices, and none was resyncing.
	steady bool
}

// observe takes the CPU time that the process has used so far, and returns the demand.
func (m *demandMeter) observe(now time.Time, cpu time.Duration, shards map[shard.ID]shardState) float64 {
	steady, behind, divisible := len(shards) > 0, false, false
	for _, state := range shards {
		steady = steady && state.resyncing == 0
		divisible = divisible || state.readers == 0
		// More workers do not help when Redis or the API server is failing.
		behind = behind || (state.failing == 0 && state.lag >= pool.MaxBacklogAge)
	}
	switch elapsed := now.Sub(m.last.at).Seconds(); {
	case len(shards) == 0:
		m.average = 0
	case steady && m.last.steady && elapsed > 0:
		demand := (cpu - m.last.cpu).Seconds() / elapsed / m.target
		if behind {
			demand = max(demand, minDemandWhenBehind)
		}
		if !divisible {
			// A kind has one reader, however many workers there are.
			demand = min(demand, 1)
		}
		m.average += (demand - m.average) * (1 - math.Exp(-elapsed/demandTimeConstant.Seconds()))
	}
	m.last = demandSample{at: now, cpu: cpu, steady: steady}
	return math.Round(m.average*demandSteps) / demandSteps
}
