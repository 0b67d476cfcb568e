package server

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// poolGauges reads the pool when scraped. Totals are absent until one has been whole,
// so that "not ready" never reads as zero.
type poolGauges struct {
	api                                                               *API
	complete, gaps, workers, violations, byConstraint, failedVerdicts *prometheus.Desc
	wanted, owners, unowned, staleConstraint                          *prometheus.Desc
	opas                                                              opaGauges
}

// Collector returns the metrics of the pool as a whole.
func (a *API) Collector() prometheus.Collector {
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	return poolGauges{
		api:             a,
		complete:        gauge("shardkeeper_complete", "1 while every verdict is known and current."),
		gaps:            gauge("shardkeeper_gaps", "Problems that keep the pool from being complete."),
		workers:         gauge("shardkeeper_workers", "Members of the pool. Absent while the ledger cannot be read."),
		wanted:          gauge("shardkeeper_workers_wanted", "Workers that the steady load and the backlog call for, resyncs aside. Absent while that is not known."),
		owners:          gauge("shardkeeper_shard_owner_info", "1 for the living worker that holds a shard with slices.", "shard", "worker"),
		unowned:         gauge("shardkeeper_unowned_shards", "Shards with slices that no living worker holds."),
		violations:      gauge("shardkeeper_violations", "Findings, failed evaluations included. Absent until there is a whole total, and zero only while complete.", "enforcement_action"),
		byConstraint:    gauge("shardkeeper_constraint_violations", "Findings of one constraint, failed evaluations included. A stale zero is absent.", "kind", "name"),
		opas:            newOPAGauges(),
		failedVerdicts:  gauge("shardkeeper_constraint_errors", "Failed evaluations of one constraint. A stale zero is absent.", "kind", "name"),
		staleConstraint: gauge("shardkeeper_constraint_stale", "1 while the pool cannot vouch for the total of a constraint.", "kind", "name"),
	}
}

func (g poolGauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		g.complete, g.gaps, g.workers, g.violations, g.byConstraint, g.failedVerdicts, g.wanted, g.owners, g.unowned, g.staleConstraint,
	} {
		out <- desc
	}
	g.opas.describe(out)
}

func (g poolGauges) Collect(out chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	seen := g.api.readSnapshot(context.Background())
	status := seen.status
	set(g.complete, oneIf(status.Complete))
	set(g.gaps, len(seen.gaps()))
	if !status.PoolUnknown {
		set(g.workers, len(status.Workers))
	}
	g.opas.collect(out, status)
	if seen.view.Plan != nil {
		g.collectShards(out, seen.view)
	}
	if !status.Ready {
		return
	}
	// A stale count is still a sign of trouble, but a stale zero would read as all clear.
	setCount := func(desc *prometheus.Desc, count int, stale bool, labels ...string) {
		if count > 0 || !stale {
			set(desc, count, labels...)
		}
	}
	for _, action := range finding.Actions() {
		setCount(g.violations, status.byAction[action], status.Stale, action)
	}
	for _, c := range status.Constraints {
		setCount(g.byConstraint, c.Violations, c.Stale, c.Kind, c.Name)
		setCount(g.failedVerdicts, c.Errors, c.Stale, c.Kind, c.Name)
		set(g.staleConstraint, oneIf(c.Stale), c.Kind, c.Name)
	}
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

func (g poolGauges) collectShards(out chan<- prometheus.Metric, view pool.View) {
	var unowned float64
	for id, worker := range view.Owners() {
		if worker == "" {
			unowned++
			continue
		}
		out <- prometheus.MustNewConstMetric(g.owners, prometheus.GaugeValue, 1, strconv.Itoa(int(id)), worker)
	}
	out <- prometheus.MustNewConstMetric(g.unowned, prometheus.GaugeValue, unowned)
	out <- prometheus.MustNewConstMetric(g.wanted, prometheus.GaugeValue, view.DesiredWorkers())
}
