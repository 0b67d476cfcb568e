package coordinator

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

type metrics struct {
	leader prometheus.Gauge
	moves  prometheus.Counter
	loads  *prometheus.GaugeVec
	// These have no labels. They are vectors so that they can be absent.
	redisUsed, redisMax *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory := promauto.With(registry)
	return metrics{
		leader: factory.NewGauge(prometheus.GaugeOpts{Name: "shardkeeper_leader", Help: "1 while this process leads the pool."}),
		moves: factory.NewCounter(prometheus.CounterOpts{
			Name: "shardkeeper_shard_moves_total", Help: "Shards with work under way that were taken from a worker.",
		}),
		loads: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "shardkeeper_shard_load", Help: "Objects in a shard, each weighted by what it costs to read and to evaluate.",
		}, []string{"shard"}),
		redisUsed: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "shardkeeper_redis_used_bytes", Help: "Memory that Redis uses, as the leader sees it. Absent if Redis does not say.",
		}, nil),
		redisMax: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "shardkeeper_redis_max_bytes", Help: "Redis's maxmemory, or 0 if it has none. Absent if Redis does not say.",
		}, nil),
	}
}

func (m metrics) observe(out planner.Output) {
	m.moves.Add(float64(out.Moves))
	for id, load := range out.Loads {
		m.loads.WithLabelValues(strconv.Itoa(id)).Set(float64(load))
	}
}

func (m metrics) observeMemory(memory ledger.Memory) {
	if memory.UsedBytes == 0 {
		m.redisUsed.Reset()
		m.redisMax.Reset()
		return
	}
	m.redisUsed.WithLabelValues().Set(float64(memory.UsedBytes))
	m.redisMax.WithLabelValues().Set(float64(memory.MaxBytes))
}

func (m metrics) stepDown() {
	m.observeMemory(ledger.Memory{})
	m.leader.Set(0)
	m.loads.Reset()
}
