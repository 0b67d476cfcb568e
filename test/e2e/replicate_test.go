package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const rbacV1 = "rbac.authorization.k8s.io/v1"

func (e *environment) file(name, content string) string {
	e.t.Helper()
	path, err := e.sandbox.Write(name, []byte(content))
	require.NoError(e.t, err)
	return path
}

// awaitOPA waits until the status shows an OPA for which a condition holds.
func (m *member) awaitOPA(holds func(pool.OPAStatus) bool) {
	m.t.Helper()
	m.await(func(status api.Status) error {
		if !slices.ContainsFunc(status.OPAs, holds) {
			return fmt.Errorf("no such OPA among %+v", status.OPAs)
		}
		return nil
	})
}

func TestAfterAnyHistoryEveryOPAEqualsAFreshLoad(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("n0", good), namespace("n1", good), namespace("n2", good))
	pushed := env.opa("")
	settings := []string{
		"--audit=false", "--replicate=" + rbacV1 + "/roles", "--replicate-cluster=" + rbacV1 + "/clusterroles",
		"--replicate-path=k8s/live", pushed.flag(),
	}
	settings = append(settings, env.withDeltas())
	leader, _ := env.pool(2, settings...)
	leader.expect()
	standby := env.coordinator("c2", settings...)
	opas := []opa{
		pushed, env.opa(bundleConfig(standby.url, "kubernetes", "")),
		env.opa(bundleConfig(leader.url, "kubernetes", "persist: true") + "persistence_directory: " + t.TempDir()),
	}

	random := rand.New(rand.NewPCG(1, 0))
	names := []string{"plain", `"a:b"`, `"a b"`, `"~1"`, `"~0~"`, `"é"`, `"a?b#c"`, `"-"`, `"0"`, `"a\"b\\"`, `"a+b&c"`}
	for round := range 12 {
		for range 1 + random.IntN(12) {
			kind := "ClusterRole"
			key := names[random.IntN(len(names))]
			if random.IntN(3) > 0 {
				kind = "Role"
				key = fmt.Sprintf("n%d/%s", random.IntN(3), names[(round+random.IntN(2))%len(names)])
			}
			role := objectYAML(rbacV1, kind, key, fmt.Sprintf("round: r%d", round))
			env.apply(role)
			if random.IntN(3) == 0 {
				env.delete(role)
			}
		}
		if round%4 == 3 {
			for _, namespace := range []string{"n0", "n1"} {
				roles, err := env.kube.Resource(t.Context(), env.parse(objectYAML(rbacV1, "Role", namespace+"/any", good))[0])
				require.NoError(t, err)
				require.NoError(t, roles.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			}
		}
		want := map[string]any{
			"roles":        env.listAsOPAData(objectYAML(rbacV1, "Role", "any", good)),
			"clusterroles": env.listAsOPAData(objectYAML(rbacV1, "ClusterRole", "any", good)),
		}
		for _, o := range opas {
			testbed.Eventually(t, func() error { return o.compare("k8s/live", want) })
		}
	}

	downloads := standby.series("shardkeeper_bundle_downloads_total")
	require.EqualValues(t, 1, downloads[`{bundle="kubernetes",type="snapshot"}`], "no delta may be refused")
	require.Greater(t, downloads[`{bundle="kubernetes",type="delta"}`], 10.0)
	require.LessOrEqual(t, leader.series("shardkeeper_bundle_downloads_total")[`{bundle="kubernetes",type="delta"}`],
		2.0, "an OPA that persists takes no delta")
	standby.await(func(status api.Status) error {
		if len(status.OPAs) != 3 || slices.ContainsFunc(status.OPAs, func(o pool.OPAStatus) bool {
			return !o.Loaded || o.LagSeconds > 0 || o.Error != "" || o.Revision == ""
		}) {
			return fmt.Errorf("the OPAs are %+v", status.OPAs)
		}
		return nil
	})
	require.Regexp(t, `/v1 +push +true`, runCommand(t, raceBuild, "status", "--server", standby.url).stdout)
}

func TestDeletesLeaveNoEmptyParents(t *testing.T) {
	env := newEnvironment(t)
	const networking = "networking.k8s.io/v1"
	policy := func(namespace string) string {
		return objectYAML(networking, "NetworkPolicy", namespace+"/deny", good, "spec: {podSelector: {}}")
	}
	env.apply(namespace("shop", "guarded: x"))
	pushed := env.opa("")
	pool := env.run("--replicate="+networking+"/networkpolicies", pushed.flag(), env.policies(rule("Guarded",
		`violation[{"msg": "no policies"}] { not data.inventory.namespace[input.review.name]["networking.k8s.io/v1"].NetworkPolicy }`,
		`kinds: [{apiGroups: [""], kinds: [Namespace]}], labelSelector: {matchLabels: {guarded: x}}`)))
	opas := []opa{pushed, env.opa(bundleConfig(pool.url, "kubernetes", ""))}
	pool.expect("guarded shop")

	env.apply(policy("shop"))
	pool.expect()
	for i := range 200 {
		name := fmt.Sprintf("churn-%d", i)
		env.apply(namespace(name, good), policy(name))
		env.delete(policy(name))
	}
	env.delete(policy("shop"))
	pool.expect("guarded shop")
	for _, o := range opas {
		o.expect("kubernetes", `{"networkpolicies": {}}`)
	}
	require.Len(t, env.requests("list", "networkpolicies"), 1, "a kind that audit and replication both need is read once")
}

func TestARestartedOPAIsReloadedAndNotReadyUntilThen(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", good), configMapWith("default/rules", asPolicy, "a.rego", "package a\nanswer := 42"))
	manual, err := os.ReadFile(filepath.Join(testbed.Root(), "docs", "replication.md"))
	require.NoError(t, err)
	_, example, _ := strings.Cut(string(manual), "```rego\n")
	health, _, _ := strings.Cut(example, "```")
	steady := env.opa("")
	restarted := env.opa("", env.file("health.rego", health))
	var blocked atomic.Bool
	gate := restarted.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		if blocked.Load() && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/policies/") {
			http.Error(w, "held", http.StatusServiceUnavailable)
			return
		}
		opa.ServeHTTP(w, r)
	})
	replicas := env.run("--replicate=v1/configmaps", "--namespaces=default", steady.flag(), gate)
	probe := &member{t: t, url: "http://" + testbed.Loopback(restarted.Port)}
	probe.awaitRoute("/health/ready", http.StatusOK, "")
	steady.expectQuery("data.shardkeeper._push.ready", "true")
	env.expectStatus("default/rules", statusOK)
	lists := len(env.requests("list", ""))

	blocked.Store(true)
	require.NoError(t, restarted.Restart(t.Context()))
	restarted.expectQuery("data.kubernetes.configmaps.default.cm.kind", "ConfigMap")
	replicas.awaitOPA(func(o pool.OPAStatus) bool { return !o.Loaded && strings.Contains(o.Error, "503") })
	replicas.awaitOPA(func(o pool.OPAStatus) bool { return o.Loaded && o.ID == steady.URL() })
	probe.awaitRoute("/health/ready", http.StatusInternalServerError, "")

	blocked.Store(false)
	probe.awaitRoute("/health/ready", http.StatusOK, "")
	require.NoError(t, restarted.compare("a/answer", 42.0))
	require.Len(t, env.requests("list", ""), lists)

	// Data that someone else removes comes back with the next change to it.
	require.NoError(t, steady.Do(http.MethodDelete, "/data/kubernetes", "", nil))
	env.apply(configMap("default/cm", bad))
	testbed.Eventually(t, func() error {
		return steady.compare("kubernetes/configmaps", env.listAsOPAData(configMap("any", good)))
	})
	// It also comes back with no change.
	require.NoError(t, steady.Do(http.MethodDelete, "/data/kubernetes", "", nil))
	steady.expectQuery("data.kubernetes.configmaps.default.cm.kind", "ConfigMap")
}

func TestReplicatedDataNeverDips(t *testing.T) {
	env := newEnvironment(t)
	env.createMany(env.parse(namespace("many", good))[0], 500)
	pushed := env.opa("")
	settings := []string{
		"--replicate-cluster=v1/namespaces", pushed.flag(), "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s",
	}
	leader, workers := env.pool(1, settings...)
	leader.expect()
	standby := env.coordinator("c2", settings...)
	const count = "count(data.kubernetes.namespaces)"
	opas := []opa{pushed, env.opa(bundleConfig(standby.url, "kubernetes", ""))}
	var watches []func() []string
	for _, o := range opas {
		o.expectQuery(count, "504")
		watches = append(watches, watch(t, func() string { return fmt.Sprint(o.query(count)) }))
	}

	for i, fault := range []func(){
		func() { require.NoError(t, env.kube.Restart(t.Context())) },
		func() {
			env.worker("w2")
			workers[0].Signal(syscall.SIGTERM)
			standby.awaitWorkers("w2")
		},
		func() { require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err()) },
		leader.Kill,
	} {
		fault()
		env.apply(namespace("many-0", fmt.Sprintf("fault: f%d", i)))
		for _, o := range opas {
			o.expectQuery(`data.kubernetes.namespaces["many-0"].metadata.labels.fault`, fmt.Sprintf("f%d", i))
		}
	}
	for _, seen := range watches {
		require.Equal(t, []string{"504 <nil>"}, seen())
	}
}

func TestADeposedPusherWritesNothing(t *testing.T) {
	env := newEnvironment(t)
	version := func(n int) { env.apply(configMapWith("default/cm", good, "version", fmt.Sprint(n))) }
	const read = "data.kubernetes.configmaps.default.cm.data.version"
	version(1)
	target := env.opa("")
	var delay atomic.Bool
	caught := make(chan struct{})
	release := make(chan struct{})
	outcome := make(chan int)
	slow := target.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		if r.Method != http.MethodPatch || !delay.CompareAndSwap(true, false) {
			opa.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		close(caught)
		<-release
		late := httptest.NewRecorder()
		opa.ServeHTTP(late, httptest.NewRequest(r.Method, r.URL.Path, bytes.NewReader(body)))
		outcome <- late.Code
	})
	first := env.sidecar("--replicate=v1/configmaps", slow)
	target.expectQuery("data.shardkeeper._push.ready", "true")
	delay.Store(true)
	version(2)
	<-caught
	first.Kill()

	version(3)
	env.sidecar("--replicate=v1/configmaps", target.flag())
	target.expectQuery(read, "3")
	close(release)
	require.Equal(t, http.StatusNotFound, <-outcome)
	target.expectQuery(read, "3")
}

func TestAFailingOPACausesNoListAndDelaysNoOther(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	env.createMany(env.parse(configMap("default/cm", good))[0], 2000)
	healthy := env.opa("")
	failing := env.opa("")
	stuck := env.opa("")
	var broken atomic.Bool
	var refusals, patches atomic.Int64
	broken.Store(true)
	unstuck := make(chan struct{})
	began := time.Now()
	replicas := env.run("--replicate=v1/configmaps", healthy.flag(),
		failing.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
			if broken.Load() {
				refusals.Add(1)
				http.Error(w, "broken", http.StatusInternalServerError)
				return
			}
			opa.ServeHTTP(w, r)
		}),
		stuck.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
			if r.Method == http.MethodPatch {
				body, _ := io.ReadAll(r.Body)
				r.Body = io.NopCloser(bytes.NewReader(body))
				select {
				case <-unstuck:
					patches.Add(1)
				case <-r.Context().Done():
				}
			}
			opa.ServeHTTP(w, r)
		}))
	const count = "count(data.kubernetes.configmaps.default)"
	healthy.expectQuery(count, "2000")
	lists := len(env.requests("list", ""))

	for i := range 200 {
		env.apply(configMap(fmt.Sprintf("default/cm-%d", i%20), fmt.Sprintf("edit: e%d", i)))
	}
	const lastEdit = `data.kubernetes.configmaps.default["cm-19"].metadata.labels.edit`
	healthy.expectQuery(lastEdit, "e199")
	replicas.awaitOPA(func(o pool.OPAStatus) bool {
		return strings.Contains(o.Error, "OPA answered 500") && o.LagSeconds > 0 && !o.Loaded
	})
	require.Less(t, float64(refusals.Load()), 6+2*time.Since(began).Seconds(), "retries back off")

	broken.Store(false)
	close(unstuck)
	for _, o := range []opa{failing, stuck} {
		o.expectQuery(lastEdit, "e199")
		o.expectQuery(count, "2000")
	}
	require.LessOrEqual(t, patches.Load(), int64(3), "a backlog is one difference, however many changes made it")
	require.Len(t, env.requests("list", ""), lists)
}

func TestAClosedWatchResumesWithoutAReload(t *testing.T) {
	env := newEnvironment(t)
	target := env.opa("")
	relay := env.relay()
	var snapshots atomic.Int64
	counting := target.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte(`"path":"/kubernetes/configmaps"`)) {
			snapshots.Add(1)
		}
		opa.ServeHTTP(w, r)
	})
	env.sidecar("--replicate=v1/configmaps", counting, "--kubeconfig="+relay.Kubeconfig)
	for i := range 3 {
		env.apply(configMap("default/cm", fmt.Sprintf("edit: e%d", i)))
		target.expectQuery("data.kubernetes.configmaps.default.cm.metadata.labels.edit", fmt.Sprintf("e%d", i))
		testbed.Eventually(t, func() error {
			if len(env.requests("watch", "configmaps")) <= i {
				return errors.New("no watch is open")
			}
			return nil
		})
		relay.Cut()
	}
	require.Len(t, env.requests("list", "configmaps"), 1)
	require.EqualValues(t, 1, snapshots.Load())
}

func TestASnapshotPastOPAsLimitIsAGapAndHoldsUpNothingElse(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMapWith("default/big", good, "filler", strings.Repeat("x", 100<<10)))
	small := env.opa("server: {decoding: {max_length: 50000}}")
	replicas := env.run("--replicate=v1/configmaps", "--replicate-cluster=v1/namespaces", small.flag())
	replicas.expectGap("is past OPA's request limit of 50000; raise its server.decoding.max_length, or use bundles")
	small.expectQuery("object.keys(data.kubernetes)", "[namespaces]")
	small.expectQuery("data.shardkeeper._push.ready", "false")
}

func TestEveryPodBehindAServiceIsFed(t *testing.T) {
	env := newEnvironment(t)
	certFile, keyFile, err := env.sandbox.Certificate("opa")
	require.NoError(t, err)
	authz := env.file("authz.rego",
		"package system.authz\nallow if input.identity == \"s3cret\"\nallow if input.path == [\"v1\", \"query\"]")
	endpoints := func(name string) (opa, string) {
		port, err := env.sandbox.Port()
		require.NoError(t, err)
		guarded := env.opa("", "--addr=https://"+testbed.Loopback(port), "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile,
			"--authentication=token", "--authorization=basic", authz)
		// Only the address type FQDN lets an EndpointSlice point at loopback.
		return guarded,
			objectYAML("discovery.k8s.io/v1", "EndpointSlice", "default/"+name, "kubernetes.io/service-name: opa", "addressType: FQDN",
				"ports: [{name: api, port: "+port+"}, {name: metrics, port: 1}]",
				"endpoints: [{addresses: ['127.0.0.1'], conditions: {ready: false}}]")
	}
	first, firstSlice := endpoints("one")
	second, secondSlice := endpoints("two")
	env.apply(firstSlice)
	leader, _ := env.pool(1, "--replicate-cluster=v1/namespaces", "--opa-service=https://default/opa:api",
		"--opa-ca-file="+certFile, "--opa-tls-server-name=localhost", "--opa-auth-token-file="+env.file("token", "s3cret\r\n"))
	first.expectQuery("data.kubernetes.namespaces.default.kind", "Namespace")

	env.apply(secondSlice)
	env.delete(firstSlice)
	second.expectQuery("data.kubernetes.namespaces.default.kind", "Namespace")
	leader.await(func(status api.Status) error {
		if len(status.OPAs) != 1 || !status.OPAs[0].Loaded {
			return fmt.Errorf("the OPAs are %+v", status.OPAs)
		}
		return nil
	})
	require.NotContains(t, leader.Log(), "s3cret")
}
