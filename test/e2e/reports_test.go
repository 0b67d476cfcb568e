package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

type report struct {
	Metadata metav1.ObjectMeta
	Summary  struct{ Fail, Warn, Error, Skip int }
	Results  []struct {
		Policy, Result, Message    string
		Source, Category, Severity string
		Timestamp                  metav1.Timestamp
		Resources                  []corev1.ObjectReference
		Properties                 map[string]string
	}
}

// reportAPI is one of the two APIs for Reports: openreports or wgpolicy.
type reportAPI struct {
	flag, group, version, kind string
	// module is a Go module that has the CRDs, in folder.
	module, folder string
}

func openReports() reportAPI {
	return reportAPI{"openreports", "openreports.io", "v1alpha1", "Report", "github.com/openreports/reports-api", "config/crd"}
}

func wgPolicy() reportAPI {
	return reportAPI{"wgpolicy", "wgpolicyk8s.io", "v1alpha2", "PolicyReport", "github.com/kyverno/kyverno", "config/crds/policyreport"}
}

// crds returns the published CRDs, so that the API server validates and prunes Reports as it does for users.
func (r reportAPI) crds(env *environment) (crds []string) {
	for _, scope := range []string{"", "cluster"} {
		name := fmt.Sprintf("%s/%s_%s%ss.yaml", r.folder, r.group, scope, strings.ToLower(r.kind))
		crds = append(crds, string(testbed.ModuleFile(env.t, "reports", r.module, name)))
	}
	return crds
}

func (r reportAPI) named(key string) string {
	return objectYAML(r.group+"/"+r.version, r.kind, key, good)
}

func (r reportAPI) all(env *environment) []report {
	return append(listAll[report](env, r.named("any")),
		listAll[report](env, objectYAML(r.group+"/"+r.version, "Cluster"+r.kind, "any", good))...)
}

// expect waits for lines like "shop/shardkeeper fail marked cart", and returns the result ID of each.
func (r reportAPI) expect(env *environment, want ...string) map[string]string {
	env.t.Helper()
	ids := map[string]string{}
	testbed.Eventually(env.t, func() error {
		var lines []string
		for _, found := range r.all(env) {
			name := found.Metadata.Namespace + "/" + found.Metadata.Name
			if len(found.Results) == 0 {
				lines = append(lines, name)
			}
			require.Len(env.t, found.Results, found.Summary.Fail+found.Summary.Warn+found.Summary.Error+found.Summary.Skip)
			for _, result := range found.Results {
				line := name + " " + result.Result + " " + result.Policy
				for _, subject := range result.Resources {
					line += " " + subject.Name
				}
				lines = append(lines, line)
				ids[line] = result.Properties["resultID"]
			}
		}
		return sameLines(want, lines)
	})
	return ids
}

func TestReportsFollowTheirFindings(t *testing.T) {
	env := newEnvironment(t)
	for _, r := range []reportAPI{openReports(), wgPolicy()} {
		env.apply(namespace("shop", bad), configMap("shop/a", bad), configMap("shop/b", bad), configMap("default/c", bad))
		rules := []string{
			marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace]}]`),
			strings.Replace(constraint("Marked", "warned", onConfigMaps+", name: a"), "spec: {", "spec: {enforcementAction: warn, ", 1),
			rule("Ours", `violation[{"msg": "ours"}] { input.review.name == "shardkeeper" }`,
				`kinds: [{apiGroups: [`+r.group+`], kinds: ["*"]}]`),
		}
		settings := []string{"--reports=" + r.flag, env.policies(rules...)}
		pool := env.run(settings...)
		pool.awaitNote("none are written, since the cluster does not serve " + r.group)
		env.apply(append(r.crds(env), r.named("shop/foreign"))...)
		lasting := []string{
			"shop/foreign", "/shardkeeper fail marked shop", "shop/shardkeeper fail marked a", "shop/shardkeeper warn warned a",
		}
		all := append(slices.Clone(lasting), "shop/shardkeeper fail marked b", "default/shardkeeper fail marked c")
		ids := r.expect(env, all...)
		require.NotEqual(t, ids[lasting[2]], ids[lasting[3]])
		for _, found := range r.all(env) {
			for _, result := range found.Results {
				require.NotContains(t, []string{result.Source, result.Category, result.Message, result.Resources[0].Kind}, "", "pruned")
				require.NotZero(t, result.Timestamp.Seconds)
			}
		}
		pool.expect("marked shop", "marked shop/a", "warned shop/a", "marked shop/b", "marked default/c")
		require.Equal(t, 2, env.writes(strings.ToLower(r.kind)+"s"), "one for each namespace")

		env.delete(r.named("shop/shardkeeper"))
		r.expect(env, all...)
		env.apply(configMap("shop/b", good))
		r.expect(env, append(slices.Clone(lasting), "default/shardkeeper fail marked c")...)

		// A finding that is resolved while no pool runs is removed too, and the other results keep their IDs.
		terminate(pool)
		env.delete(configMap("default/c", good))
		pool = env.run(settings...)
		for line, id := range r.expect(env, lasting...) {
			require.Equal(t, ids[line], id)
		}
		env.policies(append(rules, constraint("Absent", "orphan", ""))...)
		r.expect(env, append(slices.Clone(lasting), "/shardkeeper-coverage error Absent/orphan")...)
		env.policies(rules[2])
		r.expect(env, "shop/foreign")
		terminate(pool)
	}
}

func TestLongResultsFitInAStatusAndInReports(t *testing.T) {
	const few, many, each = 20, 250, 40
	env := newEnvironment(t)
	env.build = plainBuild
	r := openReports()
	text := strings.Repeat("世", 700)
	wordy := fmt.Sprintf(`violation[{"msg": msg}] { input.review.object.metadata.labels.bad;
		msg := sprintf("%%02d %s", [numbers.range(1, %d)[_]]) }`, text, each)
	env.apply(slices.Concat(policyCRDs(), r.crds(env), []string{withStatus(constraintCRD("Wordy")), rule("Wordy", wordy, onConfigMaps)})...)
	env.createMany(env.parse(configMap("default/cm", bad))[0], few)
	pool := env.run("--reports=openreports", "--log-violations=none")
	awaitResults := func(want int) (reports []report) {
		testbed.Eventually(t, func() error {
			ids := map[string]bool{}
			results := 0
			reports = r.all(env)
			for _, found := range reports {
				for _, result := range found.Results {
					ids[result.Properties["resultID"]] = true
					results++
				}
			}
			if len(ids) != want || results != want {
				loop.Sleep(t.Context(), time.Second)
				return fmt.Errorf("the Reports have %d results, and %d IDs", results, len(ids))
			}
			return nil
		})
		return reports
	}
	parts := len(awaitResults(few * each))
	require.Greater(t, parts, 3)
	env.delete(configMap("default/cm-10", good))
	awaitResults((few - 1) * each)
	terminate(pool)
	require.LessOrEqual(t, env.writes("reports"), parts+2, "a change rewrites only the Reports that hold it")
	require.Empty(t, loggedViolations(pool))

	env.createMany(env.parse(configMap("default/more", bad))[0], many-few+1)
	pool = env.run("--constraint-violations-limit=10000", "--log-violations=none")
	listed := env.client(constraint("Wordy", "wordy", "")).await(func(p policyStatus) bool {
		return strings.HasPrefix(p.String(), "10000:")
	}).Violations
	encoded, err := json.Marshal(listed)
	require.NoError(t, err)
	require.InDelta(t, 500<<10, len(encoded), 12<<10)
	smallest := listed[len(listed)-1]
	require.Equal(t, "cm-0 01", smallest.Name+" "+smallest.Message[:2])
	for _, v := range listed {
		require.Equal(t, strings.Repeat("世", 83)+"...", v.Message[3:])
	}
	page, err := remote.Decode[api.Page](remote.URL(pool.url), api.ViolationsPath+"?limit=1")
	require.NoError(t, err)
	require.Equal(t, "01 "+text, page.Items[0].Message)
}

func TestNothingReadsAsCleanWhereNothingIsExamined(t *testing.T) {
	env := newEnvironment(t)
	r := openReports()
	onSecrets := constraint("Marked", "secrets", `kinds: [{apiGroups: [""], kinds: [Secret]}]`)
	scoped := strings.Replace(constraint("Marked", "marked", onConfigMaps), "spec: {",
		`spec: {enforcementAction: scoped, scopedEnforcementActions: [{action: warn, enforcementPoints: [{name: "*"}]}], `, 1)
	clean := constraint("Marked", "clean", onIngresses)
	copied := objectYAML("openreports.io/v1alpha1", "Report", "default/copy", "app.kubernetes.io/managed-by: shardkeeper")
	env.apply(slices.Concat(policyCRDs(), r.crds(env), []string{
		withStatus(constraintCRD("Marked")), template("Marked", markedRego), scoped, onSecrets, clean, configMap("default/a", bad), copied,
	})...)
	settings := []string{"--reports=openreports", "--exclude-kinds=secrets", "--log-violations=all", "--audit-interval=1"}
	pool := env.run(append(settings, "--log-format=json")...)
	found := []string{"default/copy", "default/shardkeeper warn marked a"}
	r.expect(env, found...)
	require.Equal(t, []string{"warn"}, env.client(scoped).expect("1: default/a").Violations[0].EnforcementActions)
	require.Contains(t, env.client(onSecrets).expect("?: (gap)").AuditGaps[0], "--exclude-kinds")
	env.client(clean).expect("0:")
	testbed.Eventually(t, func() error {
		if !strings.Contains(pool.Log(), `"event_type":"audit_finished"`) {
			return errors.New("no pass is logged")
		}
		return nil
	})
	require.Regexp(t,
		`"msg":"it is marked".*"event_type":"violation_audited".*"constraint_enforcement_actions":\["warn"\].*"resource_name":"a"`,
		pool.Log())
	require.Positive(t, metric("gatekeeper_audit_last_run_time", pool))

	// The embedded ledger is lost with the process, and the next process has only a broken template.
	terminate(pool)
	env.apply(template("Marked", "broken"))
	pool = env.run(settings...)
	env.client(clean).expect("?: (gap)")
	env.client(scoped).expect("1: default/a (gap)")
	for _, subject := range []string{"ConstraintTemplate/marked", "Marked/marked", "Marked/secrets", "Marked/clean"} {
		found = append(found, "/shardkeeper-coverage error "+subject)
	}
	r.expect(env, found...)
	require.Empty(t, pool.series("gatekeeper_violations"))
	require.NotContains(t, pool.Log(), "audit_finished")
	require.Empty(t, env.requests("delete", "reports"))
}
