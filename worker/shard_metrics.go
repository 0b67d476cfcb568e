package worker

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// shardMetrics holds the counters by shard. It has series only for the shards in which the worker has slices.
type shardMetrics struct {
	evaluations, evaluationSeconds, writes, lists *prometheus.CounterVec
	// exported holds the shards that have series. Only the session's polls use it.
	exported map[shard.ID]bool
}

type shardCounters struct {
	evaluations, evaluationSeconds, writes, lists prometheus.Counter
}

func newShardMetrics(registry prometheus.Registerer) shardMetrics {
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"shard"})
	}
	return shardMetrics{
		evaluations: counter("shardkeeper_shard_evaluations_total",
			"Evaluations of one constraint on one object. A remembered verdict is not one."),
		evaluationSeconds: counter("shardkeeper_shard_evaluation_seconds_total", "Time spent decoding and evaluating, summed over cores."),
		writes: counter("shardkeeper_shard_writes_total",
			"Objects written to the ledger: to a feed, a partition or as findings."),
		lists:    counter("shardkeeper_shard_lists_total", "Lists begun."),
		exported: map[shard.ID]bool{},
	}
}

func shardLabel(id shard.ID) string { return strconv.Itoa(int(id)) }

func (m shardMetrics) forShard(id shard.ID) shardCounters {
	m.exported[id] = true
	label := shardLabel(id)
	return shardCounters{
		evaluations:       m.evaluations.WithLabelValues(label),
		evaluationSeconds: m.evaluationSeconds.WithLabelValues(label),
		writes:            m.writes.WithLabelValues(label),
		lists:             m.lists.WithLabelValues(label),
	}
}

// keepOnly deletes the series of the shards that have none of these slices.
func (m shardMetrics) keepOnly(owned []pool.Slice) {
	kept := map[shard.ID]bool{}
	for _, slice := range owned {
		kept[slice.Shard] = true
	}
	for id := range m.exported {
		if kept[id] {
			continue
		}
		delete(m.exported, id)
		for _, counter := range []*prometheus.CounterVec{m.evaluations, m.evaluationSeconds, m.writes, m.lists} {
			counter.DeleteLabelValues(shardLabel(id))
		}
	}
}

// shardCollector computes the gauges by shard when they are scraped.
type shardCollector struct {
	current                                                                *atomic.Pointer[sliceSet]
	slices, readers, partitions, failing, resyncing, objects, backlog, lag *prometheus.Desc
}

func newShardCollector(current *atomic.Pointer[sliceSet]) shardCollector {
	gauge := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"shard"}, nil)
	}
	return shardCollector{
		current:    current,
		slices:     gauge("shardkeeper_shard_slices", "Kinds that are read, and partitions that are evaluated, in a shard."),
		readers:    gauge("shardkeeper_shard_readers", "Kinds that are read into partitions in a shard."),
		partitions: gauge("shardkeeper_shard_partitions", "Partitions in a shard."),
		failing:    gauge("shardkeeper_shard_failing_slices", "Slices of a shard that cannot be read or written."),
		objects:    gauge("shardkeeper_shard_objects", "Objects in a shard."),
		resyncing:  gauge("shardkeeper_shard_resyncing_slices", "Slices of a shard that are being listed, or audited under new policies."),
		backlog:    gauge("shardkeeper_shard_backlog", "Objects of a shard that have been received and wait to be evaluated."),
		lag:        gauge("shardkeeper_shard_lag_seconds", "Age of the oldest change in a shard that is not committed."),
	}
}

func (c shardCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.slices, c.readers, c.partitions, c.failing, c.resyncing, c.objects, c.backlog, c.lag} {
		out <- desc
	}
}

func (c shardCollector) Collect(out chan<- prometheus.Metric) {
	slices := c.current.Load()
	if slices == nil {
		return
	}
	for id, state := range slices.shardStates(time.Now()) {
		for desc, value := range map[*prometheus.Desc]float64{
			c.slices: float64(state.slices), c.failing: float64(state.failing), c.resyncing: float64(state.resyncing),
			c.readers: float64(state.readers), c.partitions: float64(state.partitions),
			c.objects: float64(state.objects), c.backlog: float64(state.backlog), c.lag: state.lag.Seconds(),
		} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, shardLabel(id))
		}
	}
}
