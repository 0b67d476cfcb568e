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

Every role serves ` + "`/metrics`" + `, with these besides Go's and the process's own. A name that ends in ` + "`_total`" + ` is a counter,
` + "`gatekeeper_audit_duration_seconds`" + ` is a histogram of 13 series, and the rest are gauges. No label holds the name of an object, a namespace or an OPA, so
[the number of series](monitoring.md#series) does not grow with the cluster.
`

// seriesByLabels bounds the series of one metric in one process. A metric with other labels needs an entry.
func seriesByLabels() map[string]string {
	return map[string]string{
		"":                   "1",
		"shard":              "shards",
		"shard,worker":       "shards",
		"kind,name":          "constraints",
		"kind,name,reason":   "constraints",
		"bundle,type":        "2 × bundles",
		"enforcement_action": "5",
		"state":              "3",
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
	return "| Metric | Labels | Most series | Is |\n|---|---|---|---|\n" + strings.Join(rows, "")
}

func TestTheMetricsPageIsUpToDate(t *testing.T) {
	r := &roles{coordinates: true, compiler: &policy.Compiler{}}
	cmd := newRolesCommand(r, "coordinator", "", "")
	cmd.SetContext(t.Context())
	require.NoError(t, cmd.ParseFlags([]string{"--kubeconfig", unreachableCluster(t), "--listen=127.0.0.1:0", "--leader-elect=false", "--replicate=v1/pods"}))
	cluster, err := r.cluster.connect()
	require.NoError(t, err)
	store := ledger.NewEmbedded()
	defer store.Close()
	p := process.New(store, cluster, slog.New(slog.DiscardHandler))
	defer p.Close()
	require.NoError(t, r.addCoordinator(cmd, p))
	ofWorkers := prometheus.NewRegistry()
	worker.New(worker.Config{Ledger: store, Compiler: &policy.Compiler{}, Metrics: ofWorkers})

	requireGenerated(t, "docs/metrics.md", generatedNotice+metricsPreface+
		"\n## Coordinators\n\nEvery replica reports the same pool, so aggregate with `max`. Those of bundles are each replica's own, and only the leader has\n"+
		"loads, moves, writes and [Gatekeeper's metrics](gatekeeper.md#metrics).\n\n"+metricsTable(t, p.Metrics)+
		"\n## Workers\n\nA worker has series only for the shards that it holds slices in, so aggregate with `sum`.\n\n"+metricsTable(t, ofWorkers))
}
