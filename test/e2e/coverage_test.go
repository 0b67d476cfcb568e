package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestARefusedKindIsNamedAndBacksOffWhileOthersFinish(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	env.apply(grant(allow("list, watch", "", "configmaps")), configMap("default/cm", bad),
		objectYAML("v1", "Secret", "default/secret", bad))
	policies := env.policies(marked(""))
	began := time.Now()
	pool := env.run(policies)

	const advice = `cannot list secrets: forbidden; add this rule to the ClusterRole: ` +
		`{apiGroups: [""], resources: ["secrets"], verbs: ["list", "watch"]}`
	pool.expectGap(advice, "marked default/cm")
	require.Contains(t, pool.Log(), "cannot list secrets: forbidden")

	// With exponential backoff, n tries take at least this long. A slow machine cannot break a lower bound.
	testbed.Eventually(t, func() error {
		if tries := len(env.requests("list", "secrets")); tries < 4 {
			return fmt.Errorf("only %d tries", tries)
		}
		return nil
	})
	tries := len(env.requests("list", "secrets"))
	require.Greater(t, time.Since(began), 400*time.Millisecond*(1<<(min(tries, 7)-1)-1), "%d tries", tries)

	once := runCommand(t, raceBuild, "audit", policies, env.kubeconfig())
	require.Equal(t, 2, once.ExitCode())
	require.Contains(t, once.stderr, advice)
	require.Contains(t, once.stdout, "it is marked")
}

func TestAConstraintOnAKindThatWasNeverListedShowsNoCleanZero(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	configMaps := allow("list, watch", "", "configmaps")
	env.apply(grant(configMaps), configMap("default/cm", bad))
	pool := env.run(env.policies(template("Marked", markedRego),
		constraint("Marked", "both", `kinds: [{apiGroups: [""], kinds: [ConfigMap, Pod]}]`),
		constraint("Marked", "clean", onConfigMaps+", name: other"),
		constraint("Marked", "pods", `kinds: [{apiGroups: [""], kinds: [Pod]}]`)))
	series := func(name string) string { return `{kind="Marked",name="` + name + `"}` }
	awaitSeries := func(name string, want map[string]float64) {
		testbed.Eventually(t, func() error {
			if got := pool.series(name); !maps.Equal(got, want) {
				return fmt.Errorf("%s is %v", name, got)
			}
			return nil
		})
	}

	pool.expectGap("cannot list pods: forbidden", "both default/cm")
	awaitSeries("shardkeeper_constraint_stale", map[string]float64{series("both"): 1, series("clean"): 0, series("pods"): 1})
	awaitSeries("shardkeeper_constraint_violations", map[string]float64{series("both"): 1, series("clean"): 0})
	awaitSeries("shardkeeper_violations", map[string]float64{`{enforcement_action="deny"}`: 1})
	awaitSeries("gatekeeper_violations", map[string]float64{`{enforcement_action="deny"}`: 1})
	pool.awaitRoute(api.ConstraintsPath+"Marked/pods", http.StatusOK, `"violations":0,"errors":0,"stale":true`)
	pool.awaitRoute(api.ConstraintsPath+"Marked/pods", http.StatusOK, `"passing":null`)

	env.apply(grant(configMaps, allow("list, watch", "", "pods")))
	awaitSeries("shardkeeper_constraint_violations", map[string]float64{series("both"): 1, series("clean"): 0, series("pods"): 0})
}

func TestAnInputThatCannotBeListedIsNeverTakenForEmpty(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	configMaps := allow("list, watch", "", "configmaps")
	secrets := allow("list, watch", "", "secrets")
	env.apply(grant(configMaps), configMap("default/paired", good), configMap("default/lone", bad),
		objectYAML("v1", "Secret", "default/paired", good))
	needsSecret := rule("NeedsSecret",
		`violation[{"msg": "no Secret"}] { not data.inventory.namespace[input.review.namespace].v1.Secret[input.review.name] }`,
		onConfigMaps+", namespaces: [default]")
	policies := env.policies(marked(onConfigMaps), needsSecret)
	pool := env.run(policies)
	const gap = "NeedsSecret/needssecret: not evaluated: it reads v1/Secret, which cannot be listed"
	pool.expectGap(gap, "marked default/lone")

	once := runCommand(t, raceBuild, "audit", policies, env.kubeconfig())
	require.Contains(t, once.stderr, gap)
	require.NotContains(t, once.stdout, "no Secret")

	env.apply(grant(configMaps, secrets))
	pool.expect("marked default/lone", "needssecret default/lone")
}

func TestARoleThatCannotWatchIsNamed(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	env.apply(grant(allow("list", "", "configmaps")), configMap("default/a", bad))
	pool := env.run(env.policies(marked(onConfigMaps)), "--audit-interval=1")
	pool.expectGap("cannot watch configmaps: forbidden", "marked default/a stale")

	env.apply(configMap("default/b", bad))
	pool.expectGap("cannot watch configmaps: forbidden", "marked default/a stale", "marked default/b stale")
}

func TestAFailedEvaluationStaysWithItsObjectAndConstraint(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/fine", good), configMap("default/marked", bad), configMap("default/odd", bad+", odd: x"))
	torn := rule("Torn", `
		answer(o) = 1 { o.metadata.labels.odd }
		answer(o) = 2 { o.metadata.labels.odd }
		violation[{"msg": "unreachable"}] { answer(input.review.object) == 3 }`, onConfigMaps)
	pool := env.run(env.policies(torn, marked(onConfigMaps)))

	status := pool.expect("marked default/marked", "marked default/odd", "torn default/odd error")
	require.Equal(t, 1, status.Errors)
	require.Equal(t, []api.ConstraintTotal{
		{Constraint: finding.Constraint{Kind: "Marked", Name: "marked"}, Violations: 2},
		{Constraint: finding.Constraint{Kind: "Torn", Name: "torn"}, Violations: 1, Errors: 1},
	}, status.Constraints)
	found, _, err := pool.findings(api.Filter{Constraints: []string{"torn"}})
	require.NoError(t, err)
	require.Contains(t, found[0].Message, "eval_conflict_error")
}

func TestExcludedNamespacesAreNeverAudited(t *testing.T) {
	env := newEnvironment(t)
	env.apply(policyCRDs("Marked")...)
	for _, name := range []string{"skip-me", "hook-only", "live"} {
		env.apply(namespace(name, bad+", audited: x"), configMap(name+"/cm", bad))
	}
	env.apply(namespace("unselected", bad), configMap("unselected/cm", bad),
		config(`match: [{excludedNamespaces: [skip-*], processes: ["*"]}, {excludedNamespaces: [hook-only], processes: [webhook]}]`),
		marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace]}], namespaceSelector: {matchLabels: {audited: x}}`))
	pool := env.run()

	want := []string{"marked hook-only", "marked hook-only/cm", "marked live", "marked live/cm"}
	pool.expect(want...)
	// The writes are the objects with findings and one feed entry for each Namespace. More would mean that an excluded
	// finding was written and then removed.
	namespaces := kindIn(pool.expect(want...), "Namespace").Objects
	require.EqualValues(t, namespaces+len(want), metric("shardkeeper_shard_writes_total", pool))
	require.NoError(t, sameLines(want, summarize(auditOnce(t, raceBuild, env.kubeconfig()))))
}

func TestScopeSeparatesNamespacedFromClusterObjects(t *testing.T) {
	env := newEnvironment(t)
	const rbac = "rbac.authorization.k8s.io"
	env.apply(namespace("chosen", "chosen: x"), namespace("other", good),
		objectYAML(rbac+"/v1", "Role", "chosen/role", bad), objectYAML(rbac+"/v1", "Role", "other/role", bad),
		objectYAML(rbac+"/v1", "ClusterRole", "wide", bad))
	roles := "kinds: [{apiGroups: [" + rbac + "], kinds: [Role, ClusterRole]}], "
	leader, _ := env.pool(2, env.policies(template("Marked", markedRego),
		constraint("Marked", "namespaced", roles+"scope: Namespaced"),
		constraint("Marked", "cluster", roles+"scope: Cluster"),
		constraint("Marked", "selected", roles+"namespaceSelector: {matchLabels: {chosen: x}}")))

	leader.awaitWorkers("w1", "w2")
	leader.expect("namespaced chosen/role", "namespaced other/role", "cluster wide", "selected wide", "selected chosen/role")
}

func TestAuditedKindsComeFromConstraintsNotFromTheSyncList(t *testing.T) {
	env := newEnvironment(t)
	job := func(key, labels string) string {
		return objectYAML("batch/v1", "Job", key, labels,
			"spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}")
	}
	env.apply(job("default/kubernetes", good), job("default/lonely", bad))
	const onJobs = "kinds: [{apiGroups: [batch], kinds: [Job]}]"
	pool := env.run(env.policies(config(`sync: {syncOnly: [{group: "", version: v1, kind: Namespace}]}`), marked(onJobs),
		rule("Served",
			`violation[{"msg": "no Service"}] { not data.inventory.namespace[input.review.namespace].v1.Service[input.review.name] }`,
			onJobs)))

	status := pool.expect("marked default/lonely", "served default/lonely")
	require.Equal(t, 2, kindIn(status, "Job").Objects)
	pool.awaitNote("Served/served reads v1/Service from the inventory, but no Config or SyncSet names it")
}

func TestKindsAreFollowedAsTheirCRDsComeAndGo(t *testing.T) {
	env := newEnvironment(t)
	const widgets = "{group: example.com, version: v1, kind: Widget}"
	env.apply(configMap("default/cm", good))
	pool := env.run(env.policies(
		config("sync: {syncOnly: ["+widgets+", {group: extensions, version: v1beta1, kind: Ingress}, "+widgets+"]}"),
		marked("kinds: [{apiGroups: [example.com], kinds: [Widget]}]"),
		rule("Shadowed",
			`violation[{"msg": "a Widget has its name"}] { data.inventory.cluster["example.com/v1"].Widget[input.review.name] }`,
			onConfigMaps)))

	pool.expect()
	for _, note := range []string{
		"it syncs example.com/v1/Widget, which the cluster does not serve",
		"it syncs extensions/v1beta1/Ingress, which the cluster does not serve",
		"it lists example.com/v1/Widget more than once",
		"Marked/marked: it matches no kind that the cluster serves",
	} {
		pool.awaitNote(note)
	}

	definition := crd("example.com", "v1", "Widget", "widgets", "Cluster")
	env.apply(definition, objectYAML("example.com/v1", "Widget", "cm", bad))
	pool.expect("marked cm", "shadowed default/cm")

	env.delete(definition)
	pool.awaitNote("it syncs example.com/v1/Widget, which the cluster does not serve")
	require.Zero(t, kindIn(pool.expect(), "Widget"))
}

func TestUnmatchedKindsAreNeverListedAndMatchedOnesArePaged(t *testing.T) {
	t.Parallel()
	// This server is not borrowed, since it would stay large.
	kube, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	env := newEnvironmentOn(t, kube)
	env.build = plainBuild
	const objects, size = 2000, 200 << 10
	env.createLargeConfigMaps(objects, size)
	env.apply(configMap("default/last", bad), namespace("odd", bad))

	onNamespaces := constraint("Marked", "namespaces", `kinds: [{apiGroups: [""], kinds: [Namespace]}]`)
	pool := env.run(env.policies(template("Marked", markedRego), onNamespaces))
	pool.expect("namespaces odd")
	require.Empty(t, env.requests("list", "configmaps"))
	require.Empty(t, env.requests("watch", "configmaps"))

	// The new policy reads data. Otherwise only metadata would be fetched.
	env.policies(marked(onConfigMaps), onNamespaces,
		rule("Filled", `violation[{"msg": "y"}] { startswith(input.review.object.data.filler, "y") }`, onConfigMaps))
	require.Greater(t, kindIn(pool.expect("namespaces odd", "marked default/last"), "ConfigMap").Objects, objects)
	for _, request := range env.requests("list", "configmaps") {
		require.Contains(t, request.URI, "limit=")
		require.NotContains(t, request.URI, "resourceVersion=0")
	}
	peak := pool.peakResident()
	t.Logf("peak RSS %d MiB, for %d MiB of objects", peak>>20, objects*size>>20)
	require.Less(t, peak, int64(objects*size/2))
}

// createLargeConfigMaps sends protobuf, which the API server decodes far faster than JSON.
func (e *environment) createLargeConfigMaps(n, size int) {
	config, err := e.kube.RESTConfig(testbed.Admin)
	require.NoError(e.t, err)
	config.ContentType = runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfig(config)
	require.NoError(e.t, err)
	data := map[string]string{"filler": strings.Repeat("x", size)}
	var group errgroup.Group
	group.SetLimit(4)
	for i := range n {
		group.Go(func() error {
			large := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("big-", i)}, Data: data}
			_, err := core.ConfigMaps("default").Create(e.t.Context(), large, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(e.t, group.Wait())
}
