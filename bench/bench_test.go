package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// clockPolicy puts the time in its message, so that no two audits agree.
const clockPolicy = `---
{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: clock}, spec: {crd: {spec: {names: {kind: Clock}}},
 targets: [{target: admission.k8s.gatekeeper.sh, rego: "package clock\nviolation[{\"msg\": sprintf(\"%d\", [time.now_ns()])}] { true }"}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Clock, metadata: {name: now}, spec: {match: {` + onPods + `}}}`

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmarks need Linux")
	}
}

func TestARunPrintsFiguresOnlyWhereTheFindingsAgree(t *testing.T) {
	needLinux(t)
	sandbox := testbed.For(t)
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	chart := filepath.Join(sandbox.Dir, "chart.svg")
	common := []string{"--apps=10", "--shardkeeper", binary, "--cache", sandbox.Dir, "files", "cold"}

	var table bytes.Buffer
	require.NoError(t, run(t.Context(), append(common, "--chart", chart), &table, io.Discard))
	require.Regexp(t, `files +audit --no-shortcuts +[\d.]+ CPU-s`, table.String())
	require.Regexp(t, `cold +findings, the same for all +[1-9]`, table.String())
	drawn, err := os.ReadFile(chart)
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(drawn, &svg))
	require.Contains(t, svg.Texts, "coordinator and 3 workers")

	clock, err := sandbox.Write("clock.yaml", []byte(clockPolicy))
	require.NoError(t, err)
	table.Reset()
	err = run(t.Context(), append(common, "--policies", clock), &table, io.Discard)
	require.ErrorContains(t, err, "files: the findings disagree")
	require.ErrorContains(t, err, "cold: run with Redis: the findings disagree")
	require.NotContains(t, table.String(), "CPU-s")
}

func TestAgreementCountsRepeatsAndNeedsAFinding(t *testing.T) {
	a, b := findingKey{message: "a"}, findingKey{message: "b"}
	require.NoError(t, agree(findingCounts{a: 2, b: 1}, findingCounts{a: 2, b: 1}))
	require.ErrorIs(t, agree(findingCounts{a: 2}, findingCounts{a: 1}), errDisagreement)
	require.ErrorIs(t, agree(findingCounts{a: 1}, findingCounts{a: 1, b: 1}), errDisagreement)
	require.ErrorIs(t, agree(findingCounts{a: 1}, findingCounts{}), errDisagreement)
	require.ErrorContains(t, agree(findingCounts{}, findingCounts{}), "find nothing")
}

func TestTheSeedDecidesTheCluster(t *testing.T) {
	lines := func(seed uint64) []byte {
		objects, err := encode(generate(20, 4, seed))
		require.NoError(t, err)
		return joinLines(objects)
	}
	first := lines(1)
	require.Equal(t, first, lines(1))
	require.NotEqual(t, first, lines(2))
}

func TestBadInputIsNamed(t *testing.T) {
	needLinux(t)
	for want, args := range map[string][]string{
		`there is no scenario "warm"`: {"warm"},
		"--apps and --large-apps":     {"--apps=0"},
		"needs --gatekeeper-setup":    {"--gatekeeper", os.Args[0]},
		"--chart needs":               {"--chart=x.svg", "files"},
		"absent.jsonl: no such file":  {"--objects=absent.jsonl", "files"},
		"policies.yaml:1: each line":  {"--objects=policies.yaml", "--shardkeeper", os.Args[0], "files"},
	} {
		require.ErrorContains(t, run(t.Context(), args, io.Discard, io.Discard), want)
	}
}

func TestTheStandInReplaysCopiesOfACluster(t *testing.T) {
	needLinux(t)
	sandbox := testbed.For(t)
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	var table bytes.Buffer
	args := []string{"--large-apps=10", "--replayed=2000", "--shardkeeper", binary, "--cache", sandbox.Dir, "million"}
	require.NoError(t, run(t.Context(), args, &table, io.Discard))
	require.Regexp(t, `objects of the kinds that are read +\d{4}\n`, table.String())
}

func TestSeveralRunsShowTheirMedianAndRange(t *testing.T) {
	var table bytes.Buffer
	var runs [][]measurement
	for _, value := range []int{9, 2, 4} {
		runs = append(runs, []measurement{{"varies", count(value), atMost(5)}, {"steady", count(1), nil}})
	}
	printMeasurements(&table, "s", runs)
	require.Regexp(t, `varies +4 +≤ 5: met \(2 to 9\)\n.* steady +1\n`, table.String())
}

func TestASoakSamplesEachQuarter(t *testing.T) {
	needLinux(t)
	sandbox := testbed.For(t)
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	var table bytes.Buffer
	args := []string{"--apps=10", "--rate=5", "--window=1s", "--shardkeeper", binary, "--cache", sandbox.Dir, "soak"}
	require.NoError(t, run(t.Context(), args, &table, io.Discard))
	for _, measure := range []string{"all processes", "goroutines", "keys in Redis", "in use in Redis"} {
		require.Regexp(t, measure+`, median of quarter 4 +[1-9]`, table.String())
	}
}
