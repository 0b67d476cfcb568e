package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// applyPolicies waits for the CRDs that --manage-crds makes.
func (e *environment) applyPolicies(paths ...string) {
	content := manifest.ReadPaths(paths, nil)
	require.NoError(e.t, content.Err())
	require.NoError(e.t, e.kube.Apply(e.t.Context(), content.Objects()...))
}

func TestEachStatusHoldsGatekeepersFindings(t *testing.T) {
	crds, err := filepath.Glob(testbed.SharedPath(t, "gatekeeper-crds", "*.yaml"))
	require.NoError(t, err)
	t.Parallel()
	env := newReferenceEnvironment(t, 100)
	env.user = testbed.Auditor
	env.applyPolicies(append(crds, templateFile(t))...)
	pool := env.run("--manage-crds", "--constraint-violations-limit=30")
	constraints := testbed.SharedPath(t, "refcluster", "constraints.yaml")
	env.applyPolicies(constraints)

	rows := expectedRows(t, "library-100")
	want := map[string][]statusViolation{}
	status := pool.await(func(status api.Status) error {
		if !status.Complete || *status.Violations != len(rows) {
			return fmt.Errorf("%+v, with the problems %v", status.Totals, status.Problems)
		}
		return nil
	})
	for _, row := range rows {
		columns := strings.SplitN(row, "\t", 7)
		v := statusViolation{EnforcementAction: columns[2], Kind: columns[3], Namespace: columns[4], Name: columns[5], Message: columns[6]}
		v.Group = kindIn(status, v.Kind).Group
		v.Version = kindIn(status, v.Kind).Version
		if len(v.Message) > 256 {
			v.Message = v.Message[:253] + "..."
		}
		want[columns[1]] = append(want[columns[1]], v)
	}
	for _, o := range manifest.ReadPaths([]string{constraints}, nil).Objects() {
		all := want[o.GetName()]
		slices.SortFunc(all, func(a, b statusViolation) int {
			return slices.Compare([]string{a.Group, a.Version, a.Kind, a.Namespace, a.Name, a.Message},
				[]string{b.Group, b.Version, b.Kind, b.Namespace, b.Name, b.Message})
		})
		first := all[:min(len(all), 30)]
		slices.Reverse(first)
		got := env.client(objectYAML(o.GetAPIVersion(), o.GetKind(), o.GetName(), good)).await(func(p policyStatus) bool {
			return p.AuditTimestamp != ""
		})
		require.Equal(t, len(all), *got.TotalViolations, o.GetName())
		require.Equal(t, first, got.Violations, o.GetName())
	}
	require.Equal(t, 49+2, env.writes("customresourcedefinitions"),
		"one for each template, Providers and Exemptions, and none to Gatekeeper's")
	testbed.Eventually(t, func() error {
		if logged := strings.Count(pool.Log(), "event_type=violation_audited"); logged != len(rows) {
			return fmt.Errorf("%d findings are logged", logged)
		}
		return nil
	})
}

func TestAQuietClusterCostsTimestampsAloneAndOtherWritersFieldsSurvive(t *testing.T) {
	env := newEnvironment(t)
	env.apply(append(policyCRDs(), withStatus(constraintCRD("Marked")), template("Marked", markedRego),
		configMapWith("default/rules", asPolicy, "a.rego", "package a"),
		constraint("Marked", "first", onConfigMaps), constraint("Marked", "second", onIngresses),
		configMap("default/a", bad), configMap("default/b", bad))...)
	pool := env.run("--audit-interval=1", "--namespaces=default", "--log-violations=all")
	first := env.client(constraint("Marked", "first", ""))
	second := env.client(constraint("Marked", "second", ""))
	require.Equal(t, statusViolation{
		Version: "v1", Kind: "ConfigMap", Namespace: "default", Name: "b", Message: "it is marked", EnforcementAction: "deny",
	},
		first.expect("2: default/b default/a").Violations[0])
	second.expect("0:")
	env.expectStatus("default/rules", statusOK)

	began := time.Now()
	before := env.writes("marked")
	seen := first.watch()
	for pass := 1; pass <= 10; pass++ {
		first.patchAs("gatekeeper", fmt.Sprintf(`{"status": {"byPod": [{"id": "webhook", "observedGeneration": %d}]}}`, pass), "status")
		first.patchAs("argocd", fmt.Sprintf(`{"spec": {"match": {"excludedNamespaces": ["other-%d"]}}}`, pass))
		require.Equal(t, pass, first.awaitNextTimestamp().ByPod[0].ObservedGeneration)
	}
	writes := env.writes("marked") - before
	require.LessOrEqual(t, writes, 2*(int(time.Since(began).Seconds())+3), "one for each constraint and interval")
	require.Equal(t, []string{"2: default/b default/a"}, seen())
	require.Len(t, env.requests("patch", "configmaps"), 1)
	require.Empty(t, pool.expect("first default/a", "first default/b").Problems)

	// Each pass logs every violation.
	passes := strings.Split(pool.Log(), "event_type=audit_started")
	require.Greater(t, len(passes), 3)
	for _, pass := range passes[1 : len(passes)-1] {
		require.Equal(t, 2, strings.Count(pass, "event_type=violation_audited"))
		require.Regexp(t,
			`constraint_name=first .*event_type=constraint_audited .*constraint_violations=2\n`+
				`(?s:.*)event_type=audit_(finished|incomplete)`,
			pass)
	}

	// The pool restores its fields when someone else edits them, both in a status and in an annotation.
	first.patchAs("kubectl-edit", `{"status": {"totalViolations": 0, "violations": null}}`, "status")
	first.expect("2: default/b default/a")
	env.client(configMap("default/rules", good)).patchAs("kubectl-annotate",
		`{"metadata": {"annotations": {"openpolicyagent.org/kube-mgmt-status": "?"}}}`)
	env.expectStatus("default/rules", statusOK)
}

func TestFaultsMakeNoDipInAStatusAndNoSpuriousEvents(t *testing.T) {
	env := newEnvironment(t)
	const onEvents = `kinds: [{apiGroups: ["", events.k8s.io], kinds: [Event]}]`
	objects, findings := teams(3)
	env.apply(slices.Concat(policyCRDs("Always"), objects, []string{
		withStatus(constraintCRD("Marked")), marked(onConfigMaps),
		rule("Always", `violation[{"msg": "ours"}] { input.review.object.reason == "AuditViolation" }`, onEvents),
	})...)
	settings := []string{"--audit-interval=1", "--emit-audit-events", "--constraint-violations-limit=1"}
	leader, workers := env.pool(1, settings...)
	c := env.client(constraint("Marked", "marked", ""))
	c.expect("3: team-0/cm")
	leader.awaitNote("cannot patch always.constraints.gatekeeper.sh/status: not found; its CRD needs the status subresource")
	standby := env.coordinator("c2", settings...)
	expectEvents := func(want ...string) (events []corev1.Event) {
		t.Helper()
		testbed.Eventually(t, func() error {
			events = listAll[corev1.Event](env, objectYAML("v1", "Event", "gatekeeper-system/any", good))
			lines := make([]string, len(events))
			for i, e := range events {
				lines[i] = e.Annotations["constraint_name"] + " " + e.Annotations["resource_namespace"] + "/" + e.InvolvedObject.Name
			}
			return cmp.Or(sameLines(want, lines), sameLines(want, loggedViolations(leader, standby)))
		})
		return events
	}
	event := expectEvents(findings...)[0]
	require.Regexp(t, `^Warning AuditViolation gatekeeper-audit Resource Namespace: team-\d, Constraint: marked, Message: it is marked$`,
		strings.Join([]string{event.Type, event.Reason, event.Source.Component, event.Message}, " "))
	require.EqualValues(t, 3, leader.series("gatekeeper_violations")[`{enforcement_action="deny"}`])
	require.Len(t, leader.series("gatekeeper_violations"), 5)
	require.Empty(t, standby.series("gatekeeper_violations"), "a sum over replicas must not double")

	totals := c.watch()
	env.worker("w2")
	terminate(workers[0])
	leader.awaitWorkers("w2")
	c.awaitNextTimestamp()
	terminate(leader)
	standby.await(func(status api.Status) error { return sameLines([]string{"c2"}, []string{status.Leader}) })
	c.awaitNextTimestamp()
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	env.apply(configMap("team-2/during", bad))
	c.expect("4: team-0/cm")
	require.Equal(t, []string{"3: team-0/cm", "4: team-0/cm"}, slices.Compact(append(totals(), "4: team-0/cm")))
	findings = append(findings, "marked team-2/during")
	expectEvents(findings...)

	// A finding that comes back gets a new Event and a new log line.
	env.apply(configMap("team-0/cm", good))
	c.expect("3: team-1/cm")
	env.apply(configMap("team-0/cm", bad))
	expectEvents(append(findings, "marked team-0/cm")...)
	standby.expect(findings...)
	require.Positive(t, metric("gatekeeper_audit_last_run_end_time", standby))
	require.Positive(t, metric("gatekeeper_audit_duration_seconds_count", standby))

	// A gap freezes auditTimestamp. The status keeps its violations, even after Redis has lost them.
	env.apply(template("Marked", "broken"))
	stopped := c.expect("4: team-0/cm (gap)")
	require.Contains(t, fmt.Sprint(stopped.AuditGaps), "ConstraintTemplate/marked: ")
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	standby.expectGap("its template is broken")
	env.apply(constraint("Marked", "later", onConfigMaps))
	require.Empty(t, env.client(constraint("Marked", "later", "")).expect("?: (gap)").AuditTimestamp)
	require.Equal(t, stopped, c.expect("4: team-0/cm (gap)"))
	env.apply(template("Marked", markedRego))
	require.NotEqual(t, stopped.AuditTimestamp, c.expect("4: team-0/cm").AuditTimestamp)
}

func TestTheShadowComparesAndASecondAuditorIsNoticed(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	reads := []string{allow("list, watch", "*", `"*"`)}
	env.apply(append(policyCRDs(), withStatus(constraintCRD("Marked")), marked(onConfigMaps), configMap("default/a", bad), grant(reads...),
		crd("connection.gatekeeper.sh", "v1alpha1", "Connection", "connections", "Namespaced"),
		objectYAML("connection.gatekeeper.sh/v1alpha1", "Connection", "gatekeeper-system/audit-connection", good))...)
	c := env.client(constraint("Marked", "marked", ""))
	pass := 0
	audit := func(total int) {
		pass++
		c.patchAs("gatekeeper",
			fmt.Sprintf(`{"status": {"totalViolations": %d, "auditTimestamp": "2001-01-01T00:00:00.%dZ"}}`, total, pass), "status")
	}
	compare := func(pool *member, code int, row string) {
		t.Helper()
		testbed.Eventually(t, func() error {
			done := runCommand(t, plainBuild, "status", "--compare", "--server", pool.url)
			if done.ExitCode() != code || !strings.Contains(strings.Join(strings.Fields(done.stdout), " "), row) {
				return fmt.Errorf("%v: %s%s", done.ProcessState, done.stdout, done.stderr)
			}
			return nil
		})
	}

	shadow := env.run("--write-status=false", "--emit-audit-events", "--audit-interval=1",
		"--log-level=INFO", "--audit-chunk-size=500", "--audit-from-cache=false")
	shadow.expect("marked default/a")
	compare(shadow, 2, "Marked/marked 1 - - - no total in its status")
	audit(5)
	compare(shadow, 1, "Marked/marked 1 5 2001-01-01T00:00:00.1Z gatekeeper DIFFERENT")
	audit(1)
	compare(shadow, 0, "gatekeeper same")
	shadow.awaitNote("Connection/audit-connection: no violation is exported to it")
	terminate(shadow)
	require.Contains(t, shadow.Log(), `flag=--audit-chunk-size why="pages are sized by their bytes"`)
	require.NotContains(t, shadow.Log(), "--audit-from-cache")
	require.NotContains(t, shadow.Log(), "second auditor")
	require.Empty(t, append(env.requests("patch", ""), env.requests("create", "")...))

	pool := env.run("--emit-audit-events", "--audit-events-involved-namespace")
	pool.awaitNote(`cannot create events: forbidden; add this rule to the ClusterRole: ` +
		`{apiGroups: [""], resources: ["events"], verbs: ["create"]}`)
	pool.awaitNote(`{apiGroups: ["constraints.gatekeeper.sh"], resources: ["*/status"], verbs: ["patch"]}`)
	env.apply(grant(append(reads, allow("patch", "constraints.gatekeeper.sh", `"*/status"`), allow("create", "", "events"))...))
	c.expect("1: default/a")
	compare(pool, 2, "written by Shardkeeper")

	env.apply(configMap("default/b", bad))
	testbed.Eventually(t, func() error {
		var lines []string
		for _, e := range listAll[corev1.Event](env, objectYAML("v1", "Event", "default/any", good)) {
			if e.InvolvedObject.Name == "b" && e.InvolvedObject.UID != "" {
				lines = append(lines, e.Message)
			}
		}
		return sameLines([]string{"Constraint: marked, Message: it is marked"}, lines)
	})
	for range 3 {
		c.expect("2: default/b default/a")
		audit(7)
	}
	pool.awaitNote(`a second auditor, the field manager "gatekeeper"`)
	pool.awaitNote(`Marked/marked: a fight: the field manager "gatekeeper"`)
	require.EqualValues(t, 1, pool.series("shardkeeper_write_fights")[`{type="constraints"}`])
	require.EqualValues(t, 3, metric("shardkeeper_write_overwrites_total", pool))
}

func TestAWebhookThatRewritesAStatusCostsOneWrite(t *testing.T) {
	env := newEnvironment(t)
	webhook := env.sandbox.MutatingWebhook(t, "constraints.gatekeeper.sh", "*/status", func(object []byte) string {
		var decoded struct{ Status policyStatus }
		if json.Unmarshal(object, &decoded) != nil || len(decoded.Status.Violations) == 0 {
			return ""
		}
		return `[{"op": "replace", "path": "/status/violations/0/name", "value": "redacted"}]`
	})
	env.apply(append(policyCRDs(), webhook, withStatus(constraintCRD("Marked")), marked(onConfigMaps), configMap("default/a", bad))...)
	c := env.client(constraint("Marked", "marked", ""))
	testbed.Eventually(t, func() error {
		c.patchAs("test", `{"status": {"violations": [{"name": "probe"}]}}`, "status")
		status, _ := c.status()
		return sameLines([]string{"?: redacted"}, []string{status.String()})
	})
	for i, step := range []struct {
		mode     string
		requests int
	}{{"owned-fields", 1}, {"dry-run-first", 3}, {"create-only", 3}} {
		pool := env.run("--audit-interval=1h", "--write-mode=constraints="+step.mode)
		c.expect("1: default/redacted")
		// Each new constraint gets its status in a later round of the writer, so this waits for three rounds.
		for j := range 3 {
			later := constraint("Marked", fmt.Sprintf("later-%d-%d", i, j), onIngresses)
			env.apply(later)
			env.client(later).expect("0:")
		}
		terminate(pool)
		sent := slices.DeleteFunc(env.requests("patch", "marked"), func(r testbed.Request) bool { return strings.Contains(r.URI, "later") })
		require.Len(t, sent, step.requests, "after a restart, %s renews the timestamp once at most", step.mode)
	}
}
