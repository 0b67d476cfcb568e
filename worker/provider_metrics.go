package worker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// providerCollector exports the work for each current Provider when it is scraped.
type providerCollector struct {
	compiler                                *policy.Compiler
	requests, seconds, keys, waiting, cache *prometheus.Desc
}

func newProviderCollector(compiler *policy.Compiler) providerCollector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("shardkeeper_provider_"+name, help, append([]string{"provider"}, labels...), nil)
	}
	return providerCollector{
		compiler: compiler,
		requests: describe("requests_total", "Requests to an external data provider, by outcome: answered or failed.", "outcome"),
		seconds:  describe("request_seconds_total", "Time that those requests took."),
		keys:     describe("keys_total", "Keys that were sent to a provider."),
		waiting:  describe("waiting_calls", "Distinct calls of external_data that wait for a provider."),
		cache:    describe("cache_bytes", "Size of a provider's cached answers."),
	}
}

func (c providerCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.requests, c.seconds, c.keys, c.waiting, c.cache} {
		out <- desc
	}
}

func (c providerCollector) Collect(out chan<- prometheus.Metric) {
	for name, stats := range c.compiler.Providers.Stats() {
		out <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(stats.Answered), name, "answered")
		out <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(stats.Failed), name, "failed")
		out <- prometheus.MustNewConstMetric(c.seconds, prometheus.CounterValue, stats.Time.Seconds(), name)
		out <- prometheus.MustNewConstMetric(c.keys, prometheus.CounterValue, float64(stats.Keys), name)
		out <- prometheus.MustNewConstMetric(c.waiting, prometheus.GaugeValue, float64(stats.Waiting), name)
		out <- prometheus.MustNewConstMetric(c.cache, prometheus.GaugeValue, float64(stats.CacheBytes), name)
	}
}
