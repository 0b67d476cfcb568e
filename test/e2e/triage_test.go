package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// exemptionCRD returns the chart's.
func exemptionCRD(t testing.TB) string {
	text, err := os.ReadFile(filepath.Join(testbed.Root(), "charts", "shardkeeper", "crds", "exemptions.yaml"))
	require.NoError(t, err)
	return string(text)
}

// triaged returns lines like "shop/cart high payments legacy", with - for what a finding lacks.
func triaged(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		exemption := ""
		if f.Exempt() {
			exemption = f.Exemption.Name
		}
		line := f.Object.Path()
		for _, field := range []string{string(f.Severity), f.Owner, exemption} {
			line += " " + map[bool]string{true: "-", false: field}[field == ""]
		}
		lines = append(lines, line)
	}
	return lines
}

func (m *member) expectTriage(want ...string) {
	m.t.Helper()
	m.await(func(status api.Status) error {
		found, _, err := m.findings(api.Filter{})
		if err == nil && !status.Complete {
			err = fmt.Errorf("not complete: %v", status.Problems)
		}
		if err != nil {
			return err
		}
		return sameLines(want, triaged(found))
	})
}

func TestSeveritiesOwnersAndExemptionsFollowTheClusterWithoutAnEvaluation(t *testing.T) {
	env := newEnvironment(t)
	reports := openReports()
	env.apply(append(append(policyCRDs("Marked"), exemptionCRD(t)), reports.crds(env)...)...)
	severity := func(name string) string {
		return annotated(template("Marked", markedRego), "shardkeeper.io/severity: "+name)
	}
	rule := constraint("Marked", "marked", onConfigMaps)
	env.apply(severity("low"), rule, namespace("shop", "team: payments"), namespace("lab", good),
		configMap("shop/cart", bad), configMap("shop/old", bad+", app: legacy"), annotated(configMap("lab/own", bad), "team: research"))
	leader, workers := env.pool(1, "--owner-key=team", "--reports=openreports")
	leader.expectTriage("shop/cart low payments -", "shop/old low payments -", "lab/own low research -")
	since := "since=" + time.Now().UTC().Format(time.RFC3339Nano)
	work := func() float64 {
		return metric("shardkeeper_constraint_evaluations_total", workers...) + metric("shardkeeper_constraint_hits_total",
			workers...)
	}
	before := work()
	require.Positive(t, before)

	later := time.Now().Add(time.Hour)
	legacy := exemption("legacy", "labelSelector: {matchLabels: {app: legacy}}", later)
	env.apply(severity("medium"), annotated(rule, "policies.kyverno.io/severity: HIGH, shardkeeper.io/remediation: Remove the label."),
		legacy, exemption("spare", "namespaces: [spare]", later), exemption("blank", "namespaces: null", later))
	leader.expectTriage("shop/cart high payments -", "shop/old high payments legacy", "lab/own high research -")
	reports.expect(env, "shop/shardkeeper fail marked cart", "shop/shardkeeper skip marked old", "lab/shardkeeper fail marked own")
	for _, found := range reports.all(env) {
		for _, result := range found.Results {
			require.Equal(t, []string{"high", "Remove the label."}, []string{result.Severity, result.Properties["remediation"]})
		}
	}
	leader.awaitRoute(api.StatusPath, http.StatusOK, `"violations":3,"errors":0,"exempt":1,"severities":{"high":2}`)
	require.Equal(t, map[string]float64{`{owner="payments",severity="high"}`: 1, `{owner="research",severity="high"}`: 1},
		leader.series("shardkeeper_open_findings"))

	t.Log("the commands agree, with a pool and without")
	for _, source := range [][]string{{"--server", leader.url}, {"--once", env.kubeconfig()}} {
		listed := runCommand(t, plainBuild, append([]string{"exemptions"}, source...)...)
		require.Zero(t, listed.ExitCode(), listed.stderr)
		require.Regexp(t, `blank +invalid .*spec.match.namespaces is empty.*\nlegacy +expiring +\S+ +1 +ConfigMap shop/old .*\n`+
			`spare +expiring,unused `, listed.stdout)
	}
	for _, command := range [][]string{{"violations", "--server", leader.url}, {"audit", "--owner-key=team", env.kubeconfig()}} {
		listed := runCommand(t, plainBuild, append(command, "--sort-by=owner")...)
		require.Regexp(t, `^SEVERITY .*\nhigh .* cart +payments .*\nhigh .* own +research .*\n\nCONSTRAINT +REMEDIATION\n`, listed.stdout)
		require.Contains(t, listed.stderr, "2 violations (2 deny) and 1 exempt")
	}

	t.Log("the cluster's Exemptions count beside policy files too")
	fromFiles := env.policies(marked(onConfigMaps))
	require.Contains(t, runCommand(t, plainBuild, "audit", fromFiles, env.kubeconfig()).stderr, "2 violations (2 deny) and 1 exempt")
	limited := "--kubeconfig=" + env.kube.Kubeconfig(testbed.Limited)
	env.apply(grant(allow("list", "", "configmaps")))
	testbed.Eventually(t, func() error {
		if result := runCommand(t, plainBuild, "audit", fromFiles, limited); result.ExitCode() != 1 ||
			!strings.Contains(result.stderr, "no finding is exempt: cannot list exemptions.shardkeeper.io") {
			return errors.New(result.stderr)
		}
		return nil
	})

	t.Log("a missing value excuses nothing, although kubectl apply removes its field")
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	for field, match := range map[string]string{"namespaces": "namespaces: ", "kinds[0].kinds": "kinds: [{apiGroups: [''], kinds: }]"} {
		output, code := testbed.Kubectl(t, binary)(env.kube.Kubeconfig(testbed.Admin), "apply", "-f",
			env.file("null.yaml", "---\n"+exemption("stripped", "scope: Namespaced, "+match, later)))
		require.Zero(t, code, output)
		leader.awaitNote("Exemption/stripped: it excuses nothing: spec.match." + field + " is empty")
	}

	t.Log("an expiry needs no event, and no process that has seen the Exemption before")
	expiresAt := time.Now().Add(5 * time.Second).Truncate(time.Second)
	env.apply(exemption("legacy", "labelSelector: {matchLabels: {app: legacy}}", expiresAt), namespace("shop", "team: checkout"))
	leader.awaitRoute(api.ExemptionsPath, http.StatusOK, expiresAt.UTC().Format(time.RFC3339))
	terminate(leader)
	time.Sleep(time.Until(expiresAt))
	leader = env.coordinator("c2", "--owner-key=team", "--reports=openreports")
	leader.expectTriage("shop/cart high checkout -", "shop/old high checkout -", "lab/own high research -")
	reports.expect(env, "shop/shardkeeper fail marked cart", "shop/shardkeeper fail marked old", "lab/shardkeeper fail marked own")
	require.Equal(t, before, work())

	t.Log("an object's own labels count too, and none of this opens or resolves a finding")
	env.apply(legacy, configMap("shop/cart", bad+", app: legacy, team: carts"), configMap("shop/old", bad))
	leader.expectTriage("shop/cart high carts legacy", "shop/old high checkout -", "lab/own high research -")
	events, _ := leader.history(since)
	require.Empty(t, events)
}
