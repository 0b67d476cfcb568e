package publish

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// metrics holds Gatekeeper's audit metrics. Dashboards expect one audit Pod and sum its series, so only the leader
// exports them. They are absent until there is a result.
type metrics struct {
	violations, runStart, runEnd *prometheus.GaugeVec
	exported                     *prometheus.GaugeVec
	duration                     *prometheus.HistogramVec
	droppedEvents                prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		violations: gauge("gatekeeper_violations", "Findings, failed evaluations included.", "enforcement_action"),
		runStart:   gauge("gatekeeper_audit_last_run_time", "When the last complete result fell due, in Unix seconds."),
		runEnd:     gauge("gatekeeper_audit_last_run_end_time", "When the audit was last found complete, in Unix seconds."),
		exported:   gauge("shardkeeper_export_last_pass_time", "The time of the last complete pass that was exported, in Unix seconds."),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gatekeeper_audit_duration_seconds", Help: "Time from a result falling due until the audit was complete.",
			Buckets: []float64{60, 180, 300, 600, 900, 1200, 2400, 4800, 9600, 19200},
		}, nil),
		droppedEvents: factory.NewCounter(prometheus.CounterOpts{
			Name: "shardkeeper_events_dropped_total", Help: "Findings whose Event was given up.",
		}),
	}
}

func (m *metrics) reset() {
	m.violations.Reset()
	m.runStart.Reset()
	m.runEnd.Reset()
	m.exported.Reset()
	m.duration.Reset()
}

// metricsReconciler updates the metrics. The pool audits continuously, but the metrics describe audit runs. So a run
// is taken to start each Interval, and to end as soon as the audit is complete.
type metricsReconciler struct {
	*TermPublisher
	due time.Time
}

func (m *metricsReconciler) reconcile(_ context.Context, r *round) error {
	if m.due.IsZero() {
		m.due = r.At
	}
	switch {
	case !r.overall.sealed || r.overall.pending:
		// The last values stay.
	case !r.overall.examined:
		m.metrics.violations.Reset()
	default:
		for _, action := range append(finding.Actions(), "unrecognized") {
			if count := r.byAction[action]; count > 0 || len(r.overall.gaps) == 0 {
				m.metrics.violations.WithLabelValues(action).Set(float64(count))
			} else {
				// While there is a gap, a zero would read as all clear.
				m.metrics.violations.DeleteLabelValues(action)
			}
		}
	}
	if len(r.overall.gaps) == 0 && !r.At.Before(m.due) {
		m.metrics.runStart.WithLabelValues().Set(float64(m.due.Unix()))
		m.metrics.runEnd.WithLabelValues().Set(float64(r.At.Unix()))
		m.metrics.duration.WithLabelValues().Observe(r.At.Sub(m.due).Seconds())
		m.due = r.At.Add(m.config.Interval)
	}
	return nil
}
