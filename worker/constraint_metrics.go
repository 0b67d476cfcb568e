package worker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// constraintCollector exports the cost of each current constraint when it is scraped.
type constraintCollector struct {
	compiler                          *policy.Compiler
	evaluations, hits, seconds, reads *prometheus.Desc
	obstacles                         *prometheus.Desc
}

func newConstraintCollector(compiler *policy.Compiler) constraintCollector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("shardkeeper_constraint_"+name, help, append([]string{"kind", "name"}, labels...), nil)
	}
	return constraintCollector{
		compiler:    compiler,
		evaluations: describe("evaluations_total", "Times that a constraint's code ran."),
		hits:        describe("hits_total", "Times that a remembered verdict was used instead."),
		seconds:     describe("evaluation_seconds_total", "Time spent in a constraint's code, summed over cores."),
		reads:       describe("read_paths", "Paths that decide whether an object passes; audit --stats names them."),
		obstacles:   describe("obstacle_info", "Why a shortcut does not apply to a constraint.", "reason"),
	}
}

func (c constraintCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.evaluations, c.hits, c.seconds, c.reads, c.obstacles} {
		out <- desc
	}
}

func (c constraintCollector) Collect(out chan<- prometheus.Metric) {
	for _, constraint := range c.compiler.Constraints() {
		kind, name, cost, explanation := constraint.Kind, constraint.Name, constraint.Cost(), constraint.Explain()
		out <- prometheus.MustNewConstMetric(c.evaluations, prometheus.CounterValue, float64(cost.Evaluations), kind, name)
		out <- prometheus.MustNewConstMetric(c.hits, prometheus.CounterValue, float64(cost.CacheHits), kind, name)
		out <- prometheus.MustNewConstMetric(c.seconds, prometheus.CounterValue, cost.Time.Seconds(), kind, name)
		out <- prometheus.MustNewConstMetric(c.reads, prometheus.GaugeValue, float64(len(explanation.Decisive)), kind, name)
		if len(explanation.Obstacles) > 0 {
			out <- prometheus.MustNewConstMetric(c.obstacles, prometheus.GaugeValue, 1, kind, name, explanation.Obstacles[0])
		}
	}
}
