package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// proposal writes a file, and returns the flag that names it.
func (e *environment) proposal(documents ...string) string {
	return "--filename=" + e.file("proposal.yaml", "---\n"+strings.Join(documents, "\n---\n"))
}

func (m *member) preview(args ...string) (result preview.Result, done commandResult) {
	m.t.Helper()
	done = runCommand(m.t, plainBuild, testbed.WithDefaults(append([]string{"preview"}, args...), "--server="+m.url, "--output=json")...)
	require.NoError(m.t, json.Unmarshal([]byte(done.stdout), &result), done.stderr)
	return result, done
}

// findingsWithoutGaps returns the findings. It fails if there is a gap, unless that contains the text.
func (m *member) findingsWithoutGaps(allowedGap string) (found []finding.Finding, err error) {
	found, problems, err := m.findings(api.Filter{})
	for _, problem := range problems {
		if problem.IsGap() && (allowedGap == "" || !strings.Contains(problem.String(), allowedGap)) {
			return nil, fmt.Errorf("not settled: %v", problems)
		}
	}
	return found, err
}

func withSpec(constraint, fields string) string {
	return strings.Replace(constraint, "spec: {", "spec: {"+fields+", ", 1)
}

func TestAPreviewIsTheDifferenceThatApplyingItMakes(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(8)
	env.apply(append(policyCRDs("Marked", "Unique", "Paired", "Named"),
		crd("expansion.gatekeeper.sh", "v1beta1", "ExpansionTemplate", "expansiontemplate", "Cluster"))...)
	env.apply(append(objects, marked(onConfigMaps), namespace("team-7", "stage: live"), configMap("team-7/second", good),
		ingress("team-0/a", "same.example.com"), ingress("team-1/b", "same.example.com"),
		ingress("team-2/c", "own.example.com"), ingress("team-3/cm", "cm.example.com"),
		objectYAML("apps/v1", "Deployment", "team-4/web", good,
			"spec: {selector: {matchLabels: {bad: x}}, "+
				"template: {metadata: {labels: {bad: x}}, spec: {containers: [{name: c, image: i}]}}}"))...)
	leader, _ := env.pool(2)
	leader.expect(findings...)
	leader.awaitWorkers("w1", "w2")

	const (
		inTeams = `, namespaces: ["team-*"]`
		// Only a Config can tell which kinds this reads.
		pairedRego = `violation[{"msg": kind}] { data.inventory.namespace[input.review.namespace][_][kind][input.review.name];
			kind != "ConfigMap" }`
		inCEL = `{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: named},
			spec: {crd: {spec: {names: {kind: Named}}},
			targets: [{target: admission.k8s.gatekeeper.sh, code: [{engine: K8sNativeValidation,
			source: {validations: [{expression: "object.metadata.name == 'cm'", message: misnamed}]}}]}]}}`
		expansion = `{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: pods}, spec: {
			applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}], templateSource: spec.template,
			generatedGVK: {group: "", version: v1, kind: Pod}}}`
		syncMore = `sync: {syncOnly: [{group: networking.k8s.io, version: v1, kind: Ingress},
			{group: apps, version: v1, kind: Deployment}]}`
	)
	env.apply(configMap("team-4/web", good))
	reworded := strings.Replace(markedRego, "it is marked", "it has a mark", 1)
	for _, step := range []struct {
		name, change string
		// broken is applied first.
		broken string
		want   preview.Counts
	}{
		{name: "no change", change: marked(onConfigMaps)},
		{
			name:   "a narrower match",
			change: constraint("Marked", "marked", onConfigMaps+", excludedNamespaces: [team-0, team-5]"),
			want:   preview.Counts{Removed: 2},
		},
		{
			name: "a new constraint that reads Namespaces",
			change: withSpec(constraint("Marked", "live", onConfigMaps+", namespaceSelector: {matchLabels: {stage: live}}"),
				"enforcementAction: warn"),
			want: preview.Counts{Added: 1},
		},
		{
			name:   "a template of two constraints",
			change: template("Marked", reworded),
			want:   preview.Counts{Added: 7, AddedDeny: 6, Removed: 7},
		},
		{
			name:   "a repair",
			broken: template("Marked", "not Rego"),
			change: template("Marked",
				strings.Replace(reworded, "{ input", `{ input.review.namespace != "team-1"; input`, 1)),
			want: preview.Counts{Removed: 1},
		},
		{
			name:   "a template in CEL",
			change: inCEL + "\n---\n" + constraint("Named", "named", onConfigMaps+inTeams),
			want:   preview.Counts{Added: 2, AddedDeny: 2},
		},
		{name: "a template that computes kinds", change: rule("Paired", pairedRego, onConfigMaps+inTeams)},
		{
			name:   "a referential policy, which also feeds that one",
			change: rule("Unique", uniqueRego, onIngresses),
			want:   preview.Counts{Added: 3, AddedDeny: 3},
		},
		{name: "a longer sync list", change: config(syncMore), want: preview.Counts{Added: 1, AddedDeny: 1}},
		{
			name:   "a namespace that is not synced",
			change: config(syncMore + ", match: [{excludedNamespaces: [team-0], processes: [sync]}]"),
			want:   preview.Counts{Removed: 1},
		},
		{name: "a constraint on Pods", change: constraint("Marked", "pods", onPods)},
		{name: "an expansion", change: expansion, want: preview.Counts{Added: 1, AddedDeny: 1}},
		{
			name: "a namespace that is not audited",
			change: config(syncMore + `, match: [{excludedNamespaces: [team-0], processes: [sync]},
	{excludedNamespaces: [team-7], processes: [audit]}]`),
			want: preview.Counts{Removed: 3},
		},
	} {
		t.Log(step.name)
		allowedGap := ""
		if step.broken != "" {
			env.apply(step.broken)
			allowedGap = "arked"
			leader.awaitRoute(api.StatusPath, http.StatusOK, "its template is broken")
		}
		var before []finding.Finding
		testbed.Eventually(t, func() (err error) {
			before, err = leader.findingsWithoutGaps(allowedGap)
			return err
		})
		_, cursor := leader.history("since=0s")
		proposal := env.proposal(step.change)
		result, done := leader.preview(proposal)
		require.True(t, result.Complete, done.stderr)
		require.Equal(t, step.want, result.Totals, done.stdout)
		require.Equal(t, min(step.want.AddedDeny, 1), done.ExitCode())
		events, _ := leader.history("after=" + cursor)
		require.Empty(t, events, "a preview changes no finding")

		env.apply(step.change)
		testbed.Eventually(t, func() error {
			if again, _ := leader.preview(proposal); len(again.Constraints) > 0 {
				return fmt.Errorf("the pool has not taken the change: it still affects %v", again.Constraints)
			}
			return nil
		})
		var after []finding.Finding
		testbed.Eventually(t, func() (err error) {
			after, err = leader.findingsWithoutGaps("")
			return err
		})
		added, removed := finding.Difference(before, after)
		require.NoError(t, sameLines(rowsOf(added), rowsOf(result.Added)))
		require.NoError(t, sameLines(rowsOf(removed), rowsOf(result.Removed)))
	}

	wide := env.proposal(withSpec(constraint("Marked", "wide", onConfigMaps), "enforcementAction: dryrun"))
	result, done := leader.preview(wide, "--limit=2", "--fail-on=any")
	require.Equal(t, 1, done.ExitCode())
	require.True(t, result.Truncated && len(result.Added) == 2 && len(result.Namespaces) == 6, done.stdout)
	require.True(t, len(result.Shares) == 2 && result.Shares[0].Objects > 0 && result.Shares[1].Objects > 0,
		"the workers share the work: %v", result.Shares)
	table := runCommand(t, raceBuild, "preview", "--server", leader.url, wide)
	require.Regexp(t, `(?s)\nteam-0 +1 +0 +0 +0\n.*\nadded +dryrun +Marked/wide +ConfigMap +team-0 +cm +it has a mark\n`, table.stdout)
	require.Contains(t, table.stderr, "would add 6 violations (0 deny) and remove 0")
}

func TestWhatAPreviewCannotCompareIsAGap(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	env.apply(grant(allow("list, watch", "", "configmaps, namespaces")), configMap("default/cm", bad))
	leader, workers := env.pool(1, env.policies(marked(onConfigMaps)), "--leader-elect=false",
		"--allow-network-builtins", "--worker-timeout=10m")
	leader.expect("marked default/cm")
	var calls atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	defer endpoint.Close()

	for gap, change := range map[string]string{
		"proposal.yaml:3":                   template("Marked", "not Rego"),
		"no ConstraintTemplate defines the": constraint("Markde", "typo", onConfigMaps),
		"always off in a preview": template("Marked",
			fmt.Sprintf(`violation[{"msg": "sent"}] { http.send({"method": "GET", "url": %q}) }`, endpoint.URL)),
		"cannot list ingresses":           constraint("Marked", "other", onIngresses),
		"Ingress, which cannot be listed": template("Marked", uniqueRego),
		"--allow-secrets-in-redis":        template("Marked", `violation[{"msg": name}] { data.inventory.namespace[_].v1.Secret[name] }`),
	} {
		result, done := leader.preview(env.proposal(change), "--fail-on=nothing")
		require.Equal(t, 2, done.ExitCode(), done.stderr)
		require.Contains(t, done.stderr, gap)
		require.False(t, result.Complete)
		require.Zero(t, result.Totals, "what cannot be evaluated is not taken for fixed")
	}
	require.Zero(t, calls.Load())

	workers[0].Signal(syscall.SIGSTOP)
	proposal := env.proposal(constraint("Marked", "second", onConfigMaps))
	_, done := leader.preview(proposal, "--timeout=3s")
	require.Equal(t, 2, done.ExitCode())
	require.Contains(t, done.stderr, "time limit (--timeout)")

	var waiting []*testbed.Process
	for range ledger.MaxPreviews + 1 {
		waiting = append(waiting, env.launch("preview", "preview", "--server", leader.url, "--timeout=5m", proposal))
	}
	testbed.Eventually(t, func() error {
		if !slices.ContainsFunc(waiting, (*testbed.Process).Exited) {
			return fmt.Errorf("%d previews are under way", len(waiting))
		}
		return nil
	})
	workers[0].Signal(syscall.SIGCONT)
	var logs string
	for _, process := range waiting {
		process.Wait()
		logs += process.Log()
	}
	require.Equal(t, 1, strings.Count(logs, "at most 2 previews at once"), logs)
	require.Equal(t, ledger.MaxPreviews, strings.Count(logs, "would add 1 violation"), logs)
	leader.expect("marked default/cm")
}

func TestAPreviewNeedsItsOwnGrant(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	reader := env.file("reader", "s3cret-reader")
	author := env.file("author", env.accountToken("author"))
	guarded := env.run("--grant=api=token-file:"+reader, "--grant=bundle:*=token-file:"+reader,
		"--grant=preview=serviceaccount:default/author", "--token-audience=shardkeeper")
	open := env.run("--allow-unauthenticated")
	proposal := env.proposal(marked(onConfigMaps))
	says := func(text string, m *member, args ...string) {
		t.Helper()
		testbed.Eventually(t, func() error {
			if done := runCommand(t, plainBuild, append(args, "--server", m.url)...); !strings.Contains(done.stderr, text) {
				return fmt.Errorf("%v said: %s", args, done.stderr)
			}
			return nil
		})
	}
	says("would add 1 violation", guarded, "preview", proposal, "--token-file", author)
	says("--token-file", guarded, "preview", proposal)
	says("--grant preview=WHO", guarded, "preview", proposal, "--token-file", reader)
	says("--grant preview=WHO", open, "preview", proposal)
	says("no --grant lets this token", guarded, "violations", "--token-file", author)
}

// asProposal turns the flags of a pool's policies into those of a preview.
func asProposal(policies ...string) (flags []string) {
	for _, flag := range policies {
		flags = append(flags, strings.Replace(flag, "--policies=", "--filename=", 1))
	}
	return flags
}

func TestAPreviewOfWholeLibrariesGivesGatekeepersFindings(t *testing.T) {
	t.Parallel()
	env := newReferenceEnvironment(t, 100)
	leader, _ := env.pool(2)
	leader.expect()
	library := asProposal(libraryPolicies(t)...)
	for name, flags := range map[string][]string{
		"library-100":   library,
		"expansion-100": append(slices.Clip(library), "--filename="+testbed.SharedPath(t, "refcluster", "expansion.yaml")),
	} {
		result, done := leader.preview(append(flags, "--timeout=5m")...)
		require.True(t, result.Complete, done.stderr)
		require.NoError(t, sameLines(expectedRows(t, name), rowsOf(result.Added)), name)
	}
}

// BenchmarkPreview runs the command against two workers that audit the reference cluster under
// the library. It reports the CPU of the pool, and of the API server.
func BenchmarkPreview(b *testing.B) {
	env := newReferenceEnvironment(b, 1000)
	leader, workers := env.pool(2, libraryPolicies(b)...)
	leader.awaitWorkers("w1", "w2")
	cpu := func(processes ...*testbed.Process) (seconds float64) {
		for _, process := range processes {
			used, err := process.Usage()
			require.NoError(b, err)
			seconds += used.CPU.Seconds()
		}
		return seconds
	}
	pool := []*testbed.Process{leader.Process, workers[0].Process, workers[1].Process, env.redis.Process}
	for _, change := range [][2]string{
		{"pods", rule("Probed", `violation[{"msg": c.name}] { c := input.review.object.spec.containers[_]; not c.startupProbe }`, onPods)},
		{"referential", constraint("K8sUniqueServiceSelector", "again", `kinds: [{apiGroups: [""], kinds: [Service]}]`)},
		{"every-kind", rule("Owned", `violation[{"msg": "no owner"}] { not input.review.object.metadata.labels.owner }`, "")},
	} {
		b.Run(change[0], func(b *testing.B) {
			proposal := env.proposal(change[1])
			own := cpu(pool...)
			kube := cpu(env.kube.Server)
			var result preview.Result
			for b.Loop() {
				result, _ = leader.preview(proposal)
				require.True(b, result.Complete && result.Totals.Added > 0, result.Problems)
			}
			b.ReportMetric(float64(result.Objects), "objects")
			b.ReportMetric(float64(result.Totals.Added), "added")
			b.ReportMetric((cpu(pool...)-own)/float64(b.N), "pool-cpu-s/op")
			b.ReportMetric((cpu(env.kube.Server)-kube)/float64(b.N), "kube-cpu-s/op")
		})
	}
}

func TestAGreedyPreviewChangesNoLiveFinding(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	env.createMany(env.parse(configMap("default/cm", bad))[0], 3)
	here := onConfigMaps + ", namespaces: [default]"
	// This policy reads the clock, so it is evaluated again at every audit interval, and is running nearly all
	// the time. Each round must stay short, or on a busy machine the worker never catches up and the pool is never complete.
	const busy = `violation[{"msg": "x"}] { time.now_ns() > 0; r := numbers.range(1, 140); count({1 | r[_] + r[_] < 0}) == 0 }`
	pool := env.run("--audit-interval=100ms", env.policies(rule("Busy", busy, here)))
	want := []string{"busy default/cm-0", "busy default/cm-1", "busy default/cm-2"}
	pool.expect(want...)
	since := "since=" + time.Now().UTC().Format(time.RFC3339Nano)

	const greedy = `violation[{"msg": "x"}] {
		s := sprintf("%1000000d", [1]); count([concat("", [s, input.review.name]) | numbers.range(1, 10000)[_]]) < 0 }`
	result, _ := pool.preview(env.proposal(rule("Greedy", greedy, here)))
	require.Len(t, result.Added, 3)
	for _, found := range result.Added {
		require.Contains(t, found.Message, "it took too much memory")
	}
	pool.expect(want...)
	events, _ := pool.history(since)
	require.Empty(t, events)
	pool.requireUnderMemoryCap()
}
