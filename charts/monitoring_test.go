package charts

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

type dashboard struct {
	Panels     []struct{ Targets []struct{ Expr string } }
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
}

// checkDashboards runs each query of the dashboards that Grafana's sidecar would find, and requires data from each.
func (c *cluster) checkDashboards(p prometheus) {
	t := c.t
	configMaps, err := c.client.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "grafana_dashboard=1"})
	require.NoError(t, err)
	require.Len(t, configMaps.Items, 4)
	queries := 0
	for _, configMap := range configMaps.Items {
		for _, text := range configMap.Data {
			var board dashboard
			require.NoError(t, json.Unmarshal([]byte(text), &board))
			variables := []string{"$__rate_interval", "1m"}
			for _, variable := range board.Templating.List {
				if variable.Type == "query" {
					parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).
						FindStringSubmatch(strings.NewReplacer(variables...).Replace(variable.Query))
					variables = append(variables, "$"+variable.Name, c.awaitData(p, parts[1])[0].Metric[parts[2]])
				}
			}
			require.NotEmpty(t, board.Panels)
			for _, panel := range board.Panels {
				require.NotEmpty(t, panel.Targets)
				for _, target := range panel.Targets {
					c.awaitData(p, strings.NewReplacer(variables...).Replace(target.Expr))
					queries++
				}
			}
		}
	}
	series := c.awaitData(p, `count({__name__=~"(shardkeeper|gatekeeper)_.*"})`)[0].number()
	t.Logf("%d queries have data, from %.0f series", queries, series)
}

// checkAlerts requires that the alerts' selectors match series of a real pool. promtool tests the alerts' logic.
func (c *cluster) checkAlerts(p prometheus, pushed *testbed.OPA) {
	selectors := regexp.MustCompile(`shardkeeper_\w+\{.*?\}`).FindAllString(readText(c.t, "../configs/alerts.yaml"), -1)
	require.NotEmpty(c.t, selectors)
	for _, selector := range selectors {
		c.awaitData(p, selector)
	}
	const behind = `ALERTS{alertname="ShardkeeperOPABehind"}`
	c.awaitData(p, `absent(ALERTS{alertname!="ShardkeeperCoverageGap"})`)
	pushed.Kill()
	require.Equal(c.t, namespace, c.awaitData(p, behind)[0].Metric["namespace"])
}

func TestPromtoolPassesTheAlerts(t *testing.T) {
	testbed.For(t)
	output, err := exec.Command(testbed.Tool("promtool"), "test", "rules", "../configs/alerts_test.yaml").CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestEachAlertHasARunbookAndATest(t *testing.T) {
	rules := readText(t, "../configs/alerts.yaml")
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		require.Contains(t, rules, "docs/monitoring.md#"+strings.ToLower(alert[1])+"\n")
		require.Contains(t, readText(t, "../docs/monitoring.md"), "\n### "+alert[1]+"\n")
		require.Contains(t, readText(t, "../configs/alerts_test.yaml"), "alertname: "+alert[1]+"\n")
	}
}
