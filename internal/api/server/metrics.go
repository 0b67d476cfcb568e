package server

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// poolCollector reads the ledger on each scrape.
type poolCollector struct {
	api *API
	all []*prometheus.Desc

	complete, gaps, violations                              *prometheus.Desc
	constraintViolations, constraintErrors, constraintStale *prometheus.Desc
	workers, workersWanted, shardOwners, unownedShards      *prometheus.Desc
	opas, opaLag                                            *prometheus.Desc
}

// Collector returns the metrics of the pool as a whole.
func (a *API) Collector() prometheus.Collector {
	c := &poolCollector{api: a}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc(name, help, labels, nil)
		c.all = append(c.all, desc)
		return desc
	}
	c.complete = gauge("shardkeeper_complete", "1 while every verdict is known and current.")
	c.gaps = gauge("shardkeeper_gaps", "Problems that keep the pool from being complete.")
	c.violations = gauge("shardkeeper_violations",
		"Findings, failed evaluations included. Absent until there is a whole total, and zero only while complete.", "enforcement_action")
	c.constraintViolations = gauge("shardkeeper_constraint_violations",
		"Findings of one constraint, failed evaluations included. A stale zero is absent.", "kind", "name")
	c.constraintErrors = gauge("shardkeeper_constraint_errors",
		"Failed evaluations of one constraint. A stale zero is absent.", "kind", "name")
	c.constraintStale = gauge("shardkeeper_constraint_stale",
		"1 while the pool cannot confirm that a constraint's total is current.", "kind", "name")
	c.workers = gauge("shardkeeper_workers", "Members of the pool. Absent while the ledger cannot be read.")
	c.workersWanted = gauge("shardkeeper_workers_wanted",
		"Workers that the steady load and the backlog call for, resyncs aside. Absent while that is not known.")
	c.shardOwners = gauge("shardkeeper_shard_owner_info", "1 for the living worker that holds a shard with slices.", "shard", "worker")
	c.unownedShards = gauge("shardkeeper_unowned_shards", "Shards with slices that no living worker holds.")
	c.opas = gauge("shardkeeper_opas", "OPAs that the pool feeds, by whether they are whole, loading or failing.", "state")
	c.opaLag = gauge("shardkeeper_opa_max_lag_seconds", "Age of the oldest change that any OPA lacks.")
	return c
}

func (c *poolCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		out <- desc
	}
}

func (c *poolCollector) Collect(out chan<- prometheus.Metric) {
	s := c.api.readSnapshot(context.Background())
	setGauge(out, c.complete, oneIf(s.status.Complete))
	setGauge(out, c.gaps, len(s.gaps()))
	if !s.status.PoolUnknown {
		setGauge(out, c.workers, len(s.status.Workers))
	}
	c.collectOPAs(out, s.status.OPAs)
	if s.view.Plan != nil {
		c.collectShards(out, s.view)
	}
	// Totals are absent until an audit has finished, so that "not ready" is never mistaken for zero.
	if s.status.Ready {
		c.collectTotals(out, s)
	}
}

func (c *poolCollector) collectTotals(out chan<- prometheus.Metric, s snapshot) {
	// A stale count above zero is still worth an alert, but a stale zero would look like a clean cluster.
	setCount := func(desc *prometheus.Desc, count int, stale bool, labels ...string) {
		if count > 0 || !stale {
			setGauge(out, desc, count, labels...)
		}
	}
	for _, action := range finding.Actions() {
		setCount(c.violations, s.byAction[action], s.status.Stale, action)
	}
	for _, total := range s.status.Constraints {
		setCount(c.constraintViolations, total.Violations, total.Stale, total.Kind, total.Name)
		setCount(c.constraintErrors, total.Errors, total.Stale, total.Kind, total.Name)
		setGauge(out, c.constraintStale, oneIf(total.Stale), total.Kind, total.Name)
	}
}

func (c *poolCollector) collectShards(out chan<- prometheus.Metric, view pool.View) {
	unowned := 0
	for id, worker := range view.Owners() {
		if worker == "" {
			unowned++
		} else {
			setGauge(out, c.shardOwners, 1, strconv.Itoa(int(id)), worker)
		}
	}
	setGauge(out, c.unownedShards, unowned)
	setGauge(out, c.workersWanted, view.DesiredWorkers())
}

func (c *poolCollector) collectOPAs(out chan<- prometheus.Metric, opas []pool.OPAStatus) {
	states := map[string]int{"whole": 0, "loading": 0, "failing": 0}
	lag := 0.0
	for _, opa := range opas {
		lag = max(lag, opa.LagSeconds)
		switch {
		case opa.Error != "":
			states["failing"]++
		case opa.Loaded:
			states["whole"]++
		default:
			states["loading"]++
		}
	}
	for state, count := range states {
		setGauge(out, c.opas, count, state)
	}
	setGauge(out, c.opaLag, lag)
}

func setGauge[Number int | float64](out chan<- prometheus.Metric, desc *prometheus.Desc, value Number, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
