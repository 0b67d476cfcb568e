package main

import (
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cli/process"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/worker"
)

const metricsPreface = `# Metrics

Every role serves Prometheus metrics at ´/metrics´. This page lists all of them, apart from the standard ´go_´ and ´process_´ ones.

A metric whose name ends in ´_total´ is a counter. ´gatekeeper_audit_duration_seconds´ is a histogram with 13 series. The rest
are gauges.

No label holds the name of an object, a namespace or an OPA, so [the number of series](monitoring.md#series) does not grow with
the cluster.

## Coordinators

Every replica reports on the same pool, so aggregate these with ´max´. The metrics on bundles are the exception: each replica
counts its own. Only the leader reports loads, moves, writes, notifications, open and exempt findings, and
[Gatekeeper's metrics](gatekeeper.md#metrics).

`

const workerMetricsPreface = `
## Workers

A worker reports only on its own shards, and leaves out those with no slices. Aggregate these with ´sum´.

`

// seriesByLabels gives the most series that a metric has in one process, by its labels. A new set of labels needs an entry.
func seriesByLabels() map[string]string {
	return map[string]string{
		"":                   "1",
		"shard":              "shards",
		"shard,worker":       "shards",
		"kind,name":          "constraints",
		"kind,name,reason":   "constraints",
		"bundle,type":        "2 × bundles",
		"enforcement_action": "5",
		"provider":           "Providers",
		"provider,outcome":   "2 × Providers",
		"owner,severity":     "606",
		"category,severity":  "126",
		"target":             "targets",
		"target,result":      "2 × targets",
		"state":              "4",
		"type":               "6",
		"type,verb,outcome":  "96",
	}
}

func metricsTable(t *testing.T, registry *prometheus.Registry) string {
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		registry.Describe(descs)
	}()
	// A Desc shows its fields only as text.
	fields := regexp.MustCompile(`fqName: "(\w+)", help: ("(?:[^"\\]|\\.)*").*variableLabels: \{(.*?)\}`)
	var rows []string
	for desc := range descs {
		found := fields.FindStringSubmatch(desc.String())
		require.NotNil(t, found, desc)
		name, labels := found[1], found[3]
		if strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_") {
			continue
		}
		help, err := strconv.Unquote(found[2])
		require.NoError(t, err)
		require.Contains(t, seriesByLabels(), labels, "what bounds the series of %s?", name)
		rows = append(rows, tableRow("`"+name+"`", strings.ReplaceAll(labels, ",", ", "), seriesByLabels()[labels], help))
	}
	slices.Sort(rows)
	return "| Metric | Labels | Most series | Meaning |\n|---|---|---|---|\n" + strings.Join(rows, "")
}

func TestTheMetricsPageIsUpToDate(t *testing.T) {
	r := &roles{coordinates: true, compiler: &policy.Compiler{}}
	cmd := newRolesCommand(r, "coordinator", "", "")
	cmd.SetContext(t.Context())
	args := []string{"--kubeconfig", unreachableCluster(t), "--listen=127.0.0.1:0", "--leader-elect=false", "--replicate=v1/pods"}
	args = append(args, "--notifications", file(t, "targets.yaml", `targets: [{name: a, slack: {url: "http://127.0.0.1:1"}}]`))
	require.NoError(t, cmd.ParseFlags(args))
	cluster, err := r.cluster.connect()
	require.NoError(t, err)
	store := ledger.NewEmbedded()
	defer store.Close()
	p := process.New(store, cluster, slog.New(slog.DiscardHandler))
	defer p.Close()
	require.NoError(t, r.addCoordinator(cmd, p))
	ofWorkers := prometheus.NewRegistry()
	worker.New(worker.Config{Ledger: store, Compiler: &policy.Compiler{}, Metrics: ofWorkers})

	requireGenerated(t, "docs/metrics.md",
		generatedNotice+markdown(metricsPreface)+metricsTable(t, p.Metrics)+markdown(workerMetricsPreface)+metricsTable(t, ofWorkers))
}
