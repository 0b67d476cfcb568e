package worker

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// metrics has series only for the shards that the worker has slices in.
type metrics struct {
	evaluations, evaluating, writes, lists *prometheus.CounterVec
	// exported belongs to the goroutine that follows the plan.
	exported map[shard.ID]bool
}

type shardCounters struct {
	evaluations, evaluating, writes, lists prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, states func() map[shard.ID]shardState) metrics {
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"shard"})
	}
	gauge := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"shard"}, nil)
	}
	registry.MustRegister(shardGauges{
		states:    states,
		slices:    gauge("shardkeeper_shard_slices", "Lists and watches in a shard."),
		failing:   gauge("shardkeeper_shard_failing_slices", "Slices of a shard that cannot be read or written."),
		objects:   gauge("shardkeeper_shard_objects", "Objects in a shard."),
		resyncing: gauge("shardkeeper_shard_resyncing_slices", "Slices of a shard that are being listed, or audited under new policies."),
		backlog:   gauge("shardkeeper_shard_backlog", "Objects of a shard that have been received and wait to be judged."),
		lag:       gauge("shardkeeper_shard_lag_seconds", "Age of the oldest change in a shard that is not committed."),
	})
	return metrics{
		evaluations: counter("shardkeeper_shard_evaluations_total", "Evaluations of one constraint on one object. A remembered verdict is not one."),
		evaluating:  counter("shardkeeper_shard_evaluation_seconds_total", "Time spent decoding and evaluating, summed over cores."),
		writes:      counter("shardkeeper_shard_writes_total", "Objects whose findings or feed entry were written to the ledger."),
		lists:       counter("shardkeeper_shard_lists_total", "Lists begun."),
		exported:    map[shard.ID]bool{},
	}
}

func label(id shard.ID) string { return strconv.Itoa(int(id)) }

func (m metrics) forShard(id shard.ID) shardCounters {
	m.exported[id] = true
	return shardCounters{
		evaluations: m.evaluations.WithLabelValues(label(id)),
		evaluating:  m.evaluating.WithLabelValues(label(id)),
		writes:      m.writes.WithLabelValues(label(id)),
		lists:       m.lists.WithLabelValues(label(id)),
	}
}

func (m metrics) keepOnly(owned []pool.Slice) {
	kept := map[shard.ID]bool{}
	for _, slice := range owned {
		kept[slice.Shard] = true
	}
	for id := range m.exported {
		if kept[id] {
			continue
		}
		delete(m.exported, id)
		for _, counter := range []*prometheus.CounterVec{m.evaluations, m.evaluating, m.writes, m.lists} {
			counter.DeleteLabelValues(label(id))
		}
	}
}

// shardState sums up the slices of one shard.
type shardState struct {
	slices, failing, resyncing int
	objects, backlog           int
	lag                        time.Duration
}

func (w *Worker) shardStates() map[shard.ID]shardState {
	s := w.session.Load()
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	states, now := map[shard.ID]shardState{}, time.Now()
	for _, r := range s.runners {
		slice, sum := r.desk.state(), states[r.slice.Shard]
		if sum.slices++; slice.problem() != nil {
			sum.failing++
		}
		if slice.resyncing(s.basis) {
			sum.resyncing++
		}
		sum.objects, sum.backlog, sum.lag = sum.objects+slice.objects, sum.backlog+slice.backlog, max(sum.lag, slice.lag(now))
		states[r.slice.Shard] = sum
	}
	return states
}

// shardGauges reads its values when scraped.
type shardGauges struct {
	states                                            func() map[shard.ID]shardState
	slices, failing, resyncing, objects, backlog, lag *prometheus.Desc
}

func (g shardGauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{g.slices, g.failing, g.resyncing, g.objects, g.backlog, g.lag} {
		out <- desc
	}
}

func (g shardGauges) Collect(out chan<- prometheus.Metric) {
	for id, state := range g.states() {
		for desc, value := range map[*prometheus.Desc]float64{
			g.slices: float64(state.slices), g.failing: float64(state.failing), g.resyncing: float64(state.resyncing),
			g.objects: float64(state.objects), g.backlog: float64(state.backlog), g.lag: state.lag.Seconds(),
		} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, label(id))
		}
	}
}
