package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// plan returns the published plan.
func (e *environment) plan() *pool.Plan {
	e.t.Helper()
	store, err := ledger.Open(ledger.Options{URL: e.redis.URL(), Pool: ledger.DefaultPool})
	require.NoError(e.t, err)
	defer store.Close()
	view, err := pool.NewObserver(store, ledger.ReadOptions{}).Read(e.t.Context())
	require.NoError(e.t, err)
	return view.Plan
}

// namespacesOnDifferentWorkers returns two team namespaces in which objects of a partitioned kind, with the two names,
// are evaluated by different workers.
func (e *environment) namespacesOnDifferentWorkers(kind, first, second string) (string, string) {
	e.t.Helper()
	shards := e.plan().Shards
	owner := func(namespace, name string) string {
		return shards[shard.Place(kind, namespace, name, len(shards)).Home].Owner
	}
	for i := 1; i < 12; i++ {
		if other := fmt.Sprint("team-", i); owner("team-0", first) != owner(other, second) {
			return "team-0", other
		}
	}
	e.t.Fatalf("one worker would evaluate every %s: %v", kind, shards)
	return "", ""
}

func (e *environment) awaitNoFindingKeys() {
	e.t.Helper()
	testbed.Eventually(e.t, func() error {
		keys, err := e.redis.Do(e.t.Context(), "KEYS", "*").StringSlice()
		require.NoError(e.t, err)
		for _, key := range keys {
			if strings.Contains(key, "ConfigMap") || strings.HasSuffix(key, ":counts") {
				return fmt.Errorf("Redis still has %s", key)
			}
		}
		return nil
	})
}

func firstSeen(t *testing.T, m *member) time.Time {
	t.Helper()
	found, _, err := m.findings(api.Filter{})
	require.NoError(t, err)
	require.Len(t, found, 1)
	return found[0].FirstSeen
}

func TestOldFindingsGoAway(t *testing.T) {
	env := newEnvironment(t)
	offender := configMap("shop/cm", bad)
	finding := "marked shop/cm"
	env.apply(policyCRDs("Marked")...)
	env.apply(namespace("shop", good), offender, marked(onConfigMaps))
	leader, workers := env.pool(2)
	leader.expect(finding)

	exclusion := config("match: [{excludedNamespaces: [shop], processes: [audit]}]")
	for _, way := range []struct{ clear, restore func() }{
		{func() { env.apply(configMap("shop/cm", good)) }, func() { env.apply(offender) }},
		{func() { env.delete(offender) }, func() { env.apply(offender) }},
		{func() { env.apply(exclusion) }, func() { env.delete(exclusion) }},
	} {
		way.clear()
		require.Equal(t, 0, leader.expect().Constraints[0].Violations)
		env.awaitNoFindingKeys()
		way.restore()
		leader.expect(finding)
	}

	before := firstSeen(t, leader)
	again := constraint("Marked", "marked", onConfigMaps)
	env.delete(again)
	env.apply(again)
	leader.await(func(status api.Status) error {
		if found, _, _ := leader.findings(api.Filter{}); !status.Complete || len(found) != 1 || !found[0].FirstSeen.After(before) {
			return fmt.Errorf("the new constraint must not inherit the old one's finding: %+v", found)
		}
		return nil
	})

	leader.expect(finding)
	before = firstSeen(t, leader)
	totals := leader.watchTotal()
	reader := kindIn(leader.expect(finding), "ConfigMap").Reader
	holder := slices.IndexFunc(workers, func(w *member) bool { return w.Name == reader })
	workers[holder].Signal(syscall.SIGTERM)
	require.True(t, workers[holder].Wait().Success())
	leader.awaitWorkers(workers[1-holder].Name)
	leader.expect(finding)
	require.Equal(t, []string{"1"}, totals())
	require.Equal(t, before, firstSeen(t, leader))
	require.NotContains(t, leader.Log(), "expired", "a worker that is terminated hands over")

	env.delete(again)
	leader.expect()
	env.awaitNoFindingKeys()
}

func TestAVerdictFollowsObjectsOnOtherWorkers(t *testing.T) {
	env := newEnvironment(t)
	objects, _ := teams(12)
	for i := range 12 {
		objects = append(objects, ingress(fmt.Sprintf("team-%d/own", i), fmt.Sprintf("host-%d.example.com", i)))
	}
	env.apply(objects...)
	leader, _ := env.pool(3,
		env.policies(rule("Unique", uniqueRego,
			onIngresses+", namespaceSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}")))
	require.NotZero(t, kindIn(leader.awaitWorkers("w1", "w2", "w3"), "Ingress").Partitions)
	a, b := env.namespacesOnDifferentWorkers("Ingress", "one", "two")

	env.apply(ingress(a+"/one", "clash.example.com"), ingress(b+"/two", "clash.example.com"))
	leader.expect("unique "+a+"/one", "unique "+b+"/two")
	env.apply(namespace(a, "exempt: x"))
	leader.expect("unique " + b + "/two")
	env.apply(namespace(a, good))
	leader.expect("unique "+a+"/one", "unique "+b+"/two")
	env.delete(ingress(a+"/one", ""))
	leader.expect()

	env.apply(namespace("late", good), ingress("late/three", "clash.example.com"))
	leader.expect("unique late/three", "unique "+b+"/two")
}

func TestAnObjectTooLargeToKeepIsFetchedAgainWhenItsNamespaceChanges(t *testing.T) {
	const filled = `violation[{"msg": "filled"}] { startswith(input.review.object.data.filler, "x") }`
	env := newEnvironment(t)
	env.apply(namespace("shop", good), objectYAML("v1", "ConfigMap", "shop/big", bad, "data: {filler: "+strings.Repeat("x", 300<<10)+"}"))
	pool := env.run(env.policies(rule("Filled", filled, onConfigMaps+", namespaceSelector: {matchLabels: {strict: x}}")))
	pool.expect()

	env.apply(namespace("shop", "strict: x"))
	pool.expect("filled shop/big")
	require.True(t, slices.ContainsFunc(env.requests("list", "configmaps"), func(r testbed.Request) bool {
		return strings.Contains(r.URI, "/namespaces/shop/")
	}))
	require.Len(t, env.requests("watch", "configmaps"), 1)
}

func TestAnObjectWhoseNamespaceIsGoneIsStillAudited(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(8)
	env.apply(objects...)
	env.removeNamespace("team-0")
	leader, _ := env.pool(2, env.policies(marked(onConfigMaps)))
	leader.awaitWorkers("w1", "w2")
	leader.expect(findings...)

	env.removeNamespace("team-1")
	env.delete(configMap("team-0/cm", bad))
	leader.expect(findings[1:]...)
}

// removeNamespace deletes a Namespace and removes its finalizer, which leaves its objects behind.
func (e *environment) removeNamespace(name string) {
	e.t.Helper()
	e.delete(namespace(name, good))
	emptied := e.parse(objectYAML("v1", "Namespace", name, good, "spec: {finalizers: []}"))[0]
	namespaces, err := e.kube.Resource(e.t.Context(), emptied)
	require.NoError(e.t, err)
	current, err := namespaces.Get(e.t.Context(), name, metav1.GetOptions{})
	require.NoError(e.t, err)
	current.Object["spec"] = emptied.Object["spec"]
	_, err = namespaces.Update(e.t.Context(), current, metav1.UpdateOptions{}, "finalize")
	require.NoError(e.t, err)
	_, err = namespaces.Get(e.t.Context(), name, metav1.GetOptions{})
	require.ErrorContains(e.t, err, "not found")
}

func TestPolicyFilesAreFollowed(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/a", bad), configMap("default/b", bad), objectYAML("v1", "Secret", "default/s", bad))
	steady := rule("Steady", markedRego, `kinds: [{apiGroups: [""], kinds: [Secret]}]`)
	flag := env.policies(marked(onConfigMaps), steady)
	pool := env.run(flag)
	pool.expect("marked default/a", "marked default/b", "steady default/s")

	env.policies(rule("Marked", "violation[{", onConfigMaps), steady)
	pool.expectGap("ConstraintTemplate/marked", "marked default/a stale", "marked default/b stale", "steady default/s")
	env.delete(configMap("default/b", bad))
	pool.expectGap("rego_parse_error", "marked default/a stale", "steady default/s")

	env.policies(marked(onConfigMaps+", name: c"), steady)
	env.apply(configMap("default/c", bad))
	pool.expect("marked default/c", "steady default/s")

	require.NoError(t, os.Truncate(strings.TrimPrefix(flag, "--policies="), 0))
	pool.expectGap("the file is empty now", "marked default/c", "steady default/s")
	env.policies("key: [unclosed")
	pool.expectGap("policies.yaml:", "marked default/c", "steady default/s")
	require.NoError(t, os.Remove(strings.TrimPrefix(flag, "--policies=")))
	pool.expectGap("no such file", "marked default/c", "steady default/s")

	env.policies(steady)
	pool.expect("steady default/s")
	require.Len(t, env.requests("list", "secrets"), 1, "a constraint that never changed needs no second list")
	env.policies("# none")
	pool.expect()
	pool.awaitNote("there is no constraint here")
}

func TestClusterPoliciesAreFollowedOnGatekeepersOwnCRDs(t *testing.T) {
	crds := manifest.ReadPaths([]string{testbed.SharedPath(t, "gatekeeper-crds")}, nil)
	require.NoError(t, crds.Err())
	env := newEnvironment(t)
	env.apply(configMap("default/a", bad), configMap("default/b", bad))
	pool := env.run()
	pool.expect()
	pool.awaitNote("the cluster serves none of Gatekeeper's kinds")
	once := env.launch("audit", "audit", env.kubeconfig())
	require.Equal(t, 2, once.Wait().ExitCode(), "one audit with no constraint must not pass")
	require.Contains(t, once.Log(), "gap: policies: the cluster serves none")

	require.NoError(t, env.kube.Apply(t.Context(), crds.Objects()...))
	env.apply(constraintCRD("Marked"), marked(onConfigMaps))
	pool.expect("marked default/a", "marked default/b")
	env.apply(constraint("Marked", "marked", onConfigMaps+", name: b"))
	pool.expect("marked default/b")
	env.apply(template("Marked", `violation[{"msg": "never"}] { false }`))
	pool.expect()
	env.apply(template("Marked", markedRego))
	pool.expect("marked default/b")
	env.delete(constraintCRD("Marked"))
	require.Empty(t, pool.expect().Constraints)
}

func TestATemplateThatReadsTheClockIsEvaluatedAgain(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	pool := env.run("--audit-interval=200ms", env.policies(
		rule("Clock", `violation[{"msg": sprintf("%d", [time.now_ns()])}] { input.review.object.metadata.labels.bad }`, onConfigMaps)))
	pool.expect("clock default/cm")
	before := firstSeen(t, pool)
	testbed.Eventually(t, func() error {
		if !firstSeen(t, pool).After(before) {
			return fmt.Errorf("the finding of %s has not been replaced", before)
		}
		return nil
	})
	require.Len(t, env.requests("list", "configmaps"), 1)
}

func TestAQuietClusterCostsNoListEvaluationOrWrite(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(8)
	env.apply(append(objects, ingress("team-0/a", "a.example.com"))...)
	leader, workers := env.pool(2, "--audit-interval=500ms", env.policies(marked(onConfigMaps), rule("Unique", uniqueRego, onIngresses)))
	leader.awaitWorkers("w1", "w2")
	costs := func() []float64 {
		leader.expect(findings...)
		return []float64{
			float64(len(env.requests("list", ""))),
			metric("shardkeeper_shard_evaluations_total", workers...),
			metric("shardkeeper_shard_writes_total", workers...),
		}
	}
	// The first period may still include shard moves from the pool's start, so it is retried.
	testbed.Eventually(t, func() error {
		before := costs()
		time.Sleep(3 * time.Second)
		if after := costs(); !slices.Equal(before, after) || before[1] == 0 {
			return fmt.Errorf("lists, evaluations and writes went from %v to %v", before, after)
		}
		return nil
	})
}
