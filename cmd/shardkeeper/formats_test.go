package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
)

// echoPolicy denies each Pod with its annotation "say".
const echoPolicy = `
{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: echo}, spec: {crd: {spec: {names: {kind: Echo}}},
 targets: [{target: admission.k8s.gatekeeper.sh,
   rego: 'package echo violation[{"msg": m}] { m := input.review.object.metadata.annotations.say }'}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Echo, metadata: {name: all}, spec: {enforcementAction: deny}}
`

// podSaying is three lines long, which tests of line numbers rely on.
func podSaying(name, message string, metadata ...string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod,\n metadata: {namespace: shop, name: %q, annotations: {say: %q}, %s}}\n",
		name, message, strings.Join(metadata, ", "))
}

func echo(t *testing.T, pods string, args ...string) commandResult {
	return runWith(t, pods, append([]string{"audit", "--policies", file(t, "echo.yaml", "---"+echoPolicy), "-f", "-"}, args...)...)
}

func TestJSONSaysWhetherItIsComplete(t *testing.T) {
	require.JSONEq(t, `{"items": [], "complete": true, "problems": []}`, echo(t, podWith("web"), "-o", "json").is(t, 0, "").stdout)

	report := echo(t, podSaying("a", "<one>")+podSaying("b", "two")+"---\n: :", "-o", "json").is(t, 2, "INCOMPLETE").stdout
	require.True(t, json.Valid([]byte(report)), report)
	require.Equal(t, `[["<one>","two"],false,["gap"]]`, gjson.Get(report, "[items.#.message,complete,problems.#.severity]").Raw)
}

func TestCSVCellsStayText(t *testing.T) {
	for message, want := range map[string]string{
		"plain, \"quoted\"\nand long": "plain, \"quoted\"\nand long", "2 replicas": "2 replicas",
		"=1+1": "'=1+1", " +cmd|x": "' +cmd|x", "-2+3": "'-2+3", "@SUM(A1)": "'@SUM(A1)", "\tx": "'\tx", "\u200b=1": "'\u200b=1",
		"'=1": "''=1",
		"007": "'007", "1e5": "'1e5", "2026-01-02": "'2026-01-02", "TRUE": "'TRUE",
	} {
		rows, err := csv.NewReader(strings.NewReader(echo(t, podSaying(message, message), "-o", "csv").is(t, 1, "").stdout)).ReadAll()
		require.NoError(t, err)
		require.Len(t, rows, 2)
		cells := map[string]string{}
		for i, column := range rows[0] {
			cells[column] = rows[1][i]
		}
		require.Equal(t, []string{want, want, "false"}, []string{cells["message"], cells["name"], cells["error"]})
	}
	require.Regexp(t, `^constraint_kind,.*\n$`, echo(t, podWith("web"), "-o", "csv").is(t, 0, "").stdout)
}

func TestSARIFPointsAtTheFileAndLineOfEachObject(t *testing.T) {
	policies := file(t, "echo.yaml", "---"+echoPolicy)
	t.Chdir(folder(t, "base/pods.yaml", podSaying("a", "{0}")+podSaying("twin", "one"),
		"my overlay/pods.yaml", podSaying("twin", "[two](https://example.com)")))
	overlay, err := filepath.Abs("my overlay")
	require.NoError(t, err)
	report := gjson.Get(run(t, "audit", "--policies", policies, "-f", "./base", overlay, "absent.yaml", "-o", "sarif").is(t, 2, "").stdout,
		"runs.0")
	const location = "locations.0.physicalLocation"
	require.JSONEq(t, `[
		["Echo/all", "error", "base/pods.yaml", 2, "Pod shop/a: {{0}}"],
		["Echo/all", "error", "my%20overlay/pods.yaml", 2, "Pod shop/twin: \\[two\\](https://example.com)"],
		["Echo/all", "error", "base/pods.yaml", 5, "Pod shop/twin: one"]]`,
		report.Get("results.#.[ruleId,level,"+location+".artifactLocation.uri,"+location+".region.startLine,message.text]").Raw)
	require.Equal(t, "false", report.Get("invocations.0.executionSuccessful").Raw)
	require.Contains(t, report.Get("invocations.0.toolExecutionNotifications.0.message.text").Str, "absent.yaml")
}

func TestJUnitIsRedExactlyWhenTheAuditFails(t *testing.T) {
	for want, done := range map[string]commandResult{
		"exit 0: 2 tests, 0 failed, 0 errors, 0 skipped": echo(t, podWith("web"), "-o", "junit"),
		"exit 0: 2 tests, 0 failed, 0 errors, 1 skipped": runWith(t, podWith("web"), "audit", "--policies", pinnedImages, "-f", "-",
			"-o", "junit"),
		"exit 1: 3 tests, 2 failed, 0 errors, 0 skipped": echo(t, podSaying("a", "]]></failure>\x1b\x00")+podSaying("b", "two"),
			"-o", "junit"),
		"exit 2: 1 tests, 0 failed, 1 errors, 0 skipped": echo(t, podWith("web")+"---\n: :", "-o", "junit"),
	} {
		report := done.junit(t)
		require.Equal(t, want, fmt.Sprintf("exit %d: %d tests, %d failed, %d errors, %d skipped",
			done.code, report.Tests, report.Failures, report.Errors, report.Skipped))
		require.Equal(t, report.Failures, strings.Count(done.stdout, "</failure>"))
	}
}

func TestTwentyPodsOfOneDeploymentAreOneProblem(t *testing.T) {
	owned := func(kind, name string) string {
		return fmt.Sprintf("ownerReferences: [{kind: Team, name: other}, {kind: %s, name: %s, controller: true}]", kind, name)
	}
	pods := podSaying("bare", "x") + podSaying("db-0", "x", owned("StatefulSet", "db")) +
		podSaying("lone-x", "x", owned("ReplicaSet", "lone-v2")) +
		podSaying("run", "x", owned("Job", "nightly-29412345")) + podSaying("dated", "x", owned("Job", "backup-20260131"))
	for i := range 20 {
		hash := []string{"5d9c7b", "77f4dd"}[i%2]
		pods += podSaying(fmt.Sprint("cart-", i), "x", "labels: {pod-template-hash: "+hash+"}", owned("ReplicaSet", "cart-web-"+hash))
	}
	require.Equal(t, `CONSTRAINT  NAMESPACE  WORKLOAD             ACTION  OBJECTS  FINDINGS  EXAMPLE
Echo/all    shop       Deployment/cart-web  deny    20       20        x
Echo/all    shop       Pod/bare             deny    1        1         x
Echo/all    shop       Job/backup-20260131  deny    1        1         x
Echo/all    shop       StatefulSet/db       deny    1        1         x
Echo/all    shop       ReplicaSet/lone-v2   deny    1        1         x
Echo/all    shop       CronJob/nightly      deny    1        1         x
`, echo(t, pods, "--group-by", "workload").is(t, 1, "25 violations").stdout)

	examples := func(args ...string) string {
		args = append([]string{"audit", "--policies", examplePolicies, "-f", exampleCluster}, args...)
		return run(t, args...).is(t, 1, "4 violations").stdout
	}
	require.Equal(t, `[["sandbox",2,["deny","warn"]],["shop",2,["deny"]]]`,
		gjson.Get(examples("--group-by=namespace", "-o=json"), "items.#.[namespace,findings,actions]").Raw)
	require.Contains(t, examples("--group-by=constraint", "-o=csv"), "\nUniqueHosts,ingresses,,,deny,2,2,false,")
	echo(t, pods, "--group-by=workload", "-o=sarif").is(t, 2, "--group-by: groups cannot be written as sarif")
}

func TestABaselineExcusesOnlyWhatItHolds(t *testing.T) {
	old := podSaying("a", "one") + podSaying("b", "two")
	lines, document := echo(t, old, "-o", "jsonl").stdout, echo(t, old, "-o", "json").stdout
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	require.NoError(t, err)
	for _, text := range []string{lines, document, wide, gjson.Get(document, "items|@pretty").Raw} {
		require.Empty(t, echo(t, old, "--baseline", file(t, "baseline", text)).is(t, 0, "0 new, 2 in the baseline, 0 gone").stdout)
	}

	baseline := "--baseline=" + file(t, "baseline.jsonl", lines)
	changed := podSaying("b", "three") + podSaying("a", "one")
	require.Regexp(t, `^ACTION.*\n.* b +three\n$`, echo(t, changed, baseline).is(t, 1, "1 new, 1 in the baseline, 1 gone").stdout)
	require.Equal(t, `["unchanged","new"]`, gjson.Get(echo(t, changed, baseline, "-o=sarif").stdout, "runs.0.results.#.baselineState").Raw)
	echo(t, old+podSaying("a", "one"), baseline).is(t, 1, "1 new, 2 in the baseline")
	echo(t, old+"---\n: :", baseline).is(t, 2, "INCOMPLETE")
	echo(t, old, "--baseline", file(t, "warned", strings.ReplaceAll(lines, "deny", "warn"))).is(t, 1, "2 new")
	echo(t, old, "--baseline", file(t, "empty", "")).is(t, 1, "2 new")
	echo(t, old, "--baseline", file(t, "again", echo(t, old, baseline, "-o=jsonl").stdout)).is(t, 0, "0 new")

	echo(t, old, "--baseline=absent").is(t, 2, "--baseline: open absent")
	for _, text := range []string{
		echo(t, old).stdout, echo(t, old, "-o=csv").stdout, echo(t, old, "-o=sarif").stdout,
		echo(t, old, "-o=json", "--group-by=constraint").stdout,
		lines[:len(lines)-9], "null",
	} {
		echo(t, old, "--baseline", file(t, "wrong", text)).is(t, 2, "wrong: entry ").is(t, 2, "-o json or -o jsonl")
	}
}
