package coordinator

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
)

type metrics struct {
	leader prometheus.Gauge
	moves  prometheus.Counter
	loads  *prometheus.GaugeVec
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
	}
}

func (m metrics) observe(out planner.Output) {
	m.moves.Add(float64(out.Moves))
	for id, load := range out.Loads {
		m.loads.WithLabelValues(strconv.Itoa(id)).Set(float64(load))
	}
}

func (m metrics) stepDown() {
	m.leader.Set(0)
	m.loads.Reset()
}
