package server

import "github.com/prometheus/client_golang/prometheus"

// opaGauges describes the OPAs that the pool feeds.
type opaGauges struct{ count, lag *prometheus.Desc }

func newOPAGauges() opaGauges {
	return opaGauges{
		count: prometheus.NewDesc("shardkeeper_opas", "OPAs that the pool feeds, by whether they are whole, loading or failing.", []string{"state"}, nil),
		lag:   prometheus.NewDesc("shardkeeper_opa_max_lag_seconds", "Age of the oldest change that any OPA lacks.", nil, nil),
	}
}

func (g opaGauges) describe(out chan<- *prometheus.Desc) {
	out <- g.count
	out <- g.lag
}

func (g opaGauges) collect(out chan<- prometheus.Metric, status Status) {
	states, lag := map[string]float64{"whole": 0, "loading": 0, "failing": 0}, 0.0
	for _, opa := range status.OPAs {
		switch lag = max(lag, opa.LagSeconds); {
		case opa.Error != "":
			states["failing"]++
		case opa.Loaded:
			states["whole"]++
		default:
			states["loading"]++
		}
	}
	for state, count := range states {
		out <- prometheus.MustNewConstMetric(g.count, prometheus.GaugeValue, count, state)
	}
	out <- prometheus.MustNewConstMetric(g.lag, prometheus.GaugeValue, lag)
}
