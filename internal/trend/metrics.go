package trend

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Owners and categories are users' text, so only those with the most findings get a series of their own.
const maxOwnerLabels, maxCategoryLabels = 100, 20

// summary is the leader's latest totals, for the status and the metrics. It is immutable.
type summary struct {
	pool.TriageTotals
	// byOwner and byCategory are keyed by that label and the severity.
	byOwner, byCategory map[[2]string]int
	rules               *triage.Rules
}

func summarize(totals map[key]int, rules *triage.Rules) *summary {
	s := &summary{
		TriageTotals: pool.TriageTotals{Exempt: map[string]int{}, Severities: map[string]int{}},
		byOwner:      map[[2]string]int{}, byCategory: map[[2]string]int{}, rules: rules,
	}
	owners, categories := map[string]int{}, map[string]int{}
	for k, n := range totals {
		if total := k.Value(); total.Exempt {
			s.Exempt[total.Constraint.String()] += n
		} else {
			s.Severities[groupOf(total, "severity")] += n
			owners[groupOf(total, "owner")] += n
			categories[groupOf(total, "category")] += n
		}
	}
	owner, category := LargestNames(owners, maxOwnerLabels), LargestNames(categories, maxCategoryLabels)
	for k, n := range totals {
		if total := k.Value(); !total.Exempt {
			s.byOwner[[2]string{owner(groupOf(total, "owner")), groupOf(total, "severity")}] += n
			s.byCategory[[2]string{category(groupOf(total, "category")), groupOf(total, "severity")}] += n
		}
	}
	return s
}

// collector exports the latest summary, and nothing while there is none.
type collector struct {
	latest *atomic.Pointer[summary]

	byOwner, byCategory, exempt, exemptions *prometheus.Desc
}

func newCollector(latest *atomic.Pointer[summary]) *collector {
	return &collector{
		latest: latest,
		byOwner: prometheus.NewDesc("shardkeeper_open_findings",
			"Findings that are not exempt. Owners beyond the largest 100 count as other. A zero is absent.", []string{"owner", "severity"},
			nil),
		byCategory: prometheus.NewDesc("shardkeeper_category_open_findings",
			"The same findings by category. Those beyond the largest 20 count as other.", []string{"category", "severity"}, nil),
		exempt: prometheus.NewDesc("shardkeeper_exempt_findings", "Findings that an Exemption excuses.", nil, nil),
		exemptions: prometheus.NewDesc("shardkeeper_exemptions", "Exemptions: active, expiring, expired or invalid.", []string{"state"},
			nil),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.byOwner, c.byCategory, c.exempt, c.exemptions} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s := c.latest.Load()
	if s == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		// A label from an annotation in a file may not be UTF-8.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...); err == nil {
			out <- metric
		}
	}
	for labels, n := range s.byOwner {
		gauge(c.byOwner, n, labels[:]...)
	}
	for labels, n := range s.byCategory {
		gauge(c.byCategory, n, labels[:]...)
	}
	exempt := 0
	for _, n := range s.Exempt {
		exempt += n
	}
	gauge(c.exempt, exempt)
	states := map[triage.State]int{triage.Active: 0, triage.Expiring: 0, triage.Expired: 0, triage.Invalid: 0}
	for _, usage := range s.rules.NewUsageCounter(time.Now()).Report(finding.Coverage{}).Items {
		states[usage.State]++
	}
	for state, n := range states {
		gauge(c.exemptions, n, string(state))
	}
}
