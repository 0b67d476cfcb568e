package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	opabundle "github.com/open-policy-agent/opa/v1/bundle"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// admissionPolicy has the shape that kube-mgmt's users give OPA's default decision.
const admissionPolicy = `# The webhook's entry point.
package system

import data.kubernetes.admission

main = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

default uid = ""

uid = input.request.uid

response = {"allowed": false, "uid": uid, "status": {"message": reason}} {
	reason = concat(", ", admission.deny)
	reason != ""
} else = {"allowed": true, "uid": uid}`

// probe returns a client for the OPA's routes outside /v1.
func (o opa) probe() *member { return &member{t: o.t, url: "http://" + testbed.Loopback(o.Port)} }

// foreignBundle serves a bundle that is not ours, and returns its entry in an OPA's configuration.
func (e *environment) foreignBundle(policy string, roots ...string) (service, bundle string) {
	var archive bytes.Buffer
	require.NoError(e.t, opabundle.NewWriter(&archive).DisableFormat(true).Write(opabundle.Bundle{
		Manifest: opabundle.Manifest{Revision: "theirs", Roots: &roots}, Data: map[string]any{},
		Modules: []opabundle.ModuleFile{{URL: "/theirs.rego", Raw: []byte(policy)}},
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }))
	e.t.Cleanup(server.Close)
	return fmt.Sprintf("other: {url: %q}", server.URL), "other: {service: other, polling: {min_delay_seconds: 600, max_delay_seconds: 600}}"
}

func (m *member) awaitSeries(name, labels string, want float64) {
	m.t.Helper()
	testbed.Eventually(m.t, func() error {
		if got, found := m.series(name)[labels]; !found || got != want {
			return fmt.Errorf("%s%s is %v, want %v", name, labels, got, want)
		}
		return nil
	})
}

func TestChurnMakesNoDecisionUndefinedAndSnapshotsAreShared(t *testing.T) {
	env := newEnvironment(t)
	const policies, rules, changes = 20, 20, 150
	for i := range policies {
		text := "package guard\n"
		for rule := range rules {
			text += fmt.Sprintf("deny contains %d if data.kubernetes.namespaces.default\n", i*rules+rule)
		}
		env.apply(configMapWith(fmt.Sprintf("default/p%d", i), asPolicy, "p.rego", text))
	}
	pushed := env.opa("")
	began := time.Now()
	replicas := env.run("--replicate-cluster=v1/namespaces", "--namespaces=default", pushed.flag())
	opas := []opa{pushed, env.opa(bundleConfig(replicas.url, "kubernetes", "")), env.opa(bundleConfig(replicas.url, "kubernetes", ""))}
	churning, stop := context.WithCancel(t.Context())
	defer stop()
	for _, o := range opas {
		o.expectQuery("count(data.guard.deny)", strconv.Itoa(policies*rules))
	}
	var deciders errgroup.Group
	for _, o := range opas[:2] {
		deciders.Go(func() error {
			for next := true; next; next = loop.Sleep(churning, 5*time.Millisecond) {
				var denied []int
				if err := o.Do(http.MethodPost, "/data/guard/deny", "", &denied); err != nil || len(denied) != policies*rules {
					return errors.Join(fmt.Errorf("a decision of the OPA on %s had %d of its rules", o.Port, len(denied)), err)
				}
			}
			return nil
		})
	}
	for i := 1; i <= changes && loop.Sleep(churning, 20*time.Millisecond); i++ {
		env.apply(namespace("busy", fmt.Sprintf("edit: e%d", i)))
	}
	for _, o := range opas {
		o.expectQuery("data.kubernetes.namespaces.busy.metadata.labels.edit", fmt.Sprintf("e%d", changes))
	}
	stop()
	require.NoError(t, deciders.Wait())
	encodings := metric("shardkeeper_bundle_encodings_total", replicas)
	require.LessOrEqual(t, encodings, 1+time.Since(began).Seconds(), "one snapshot a second serves all OPAs")
}

func TestABundleErasesNothingOfOthers(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("system", good), configMapWith("system/authz", asData, "a", "1"),
		configMapWith("default/main", asPolicy, "main", admissionPolicy),
		configMapWith("default/wide", asPolicy, "a", "package kubernetes\nf(x) := x", "b", "package shardkeeper\nx := 1",
			"c", "package system.bundles\nx := 1", "d", "package vendor[\"\"]\nx := 1", "e", "package caller\nx := data.kubernetes.f(1)"))
	replicas := env.run("--replicate-cluster=v1/namespaces", "--namespaces=default,system")
	const admission = "package kubernetes.admission\ndeny contains `no` if input.request.uid == `bad`"
	service, bundle := env.foreignBundle(admission, "kubernetes/admission")
	config := strings.NewReplacer("services: {", "services: {"+service+", ", "bundles: {", "bundles: {"+bundle+", ").
		Replace(bundleConfig(replicas.url, "kubernetes", ""))
	o := env.opa(config, "--authorization=basic", env.file("authz.rego", "package system.authz\nallow := true"),
		env.file("health.rego", "package system.health\nlive := true"), env.file("vendor.rego", "package vendor.lib\nx := 1"))

	// The second snapshot also erases the roots of the first.
	for _, name := range []string{"first", "second"} {
		env.apply(namespace(name, good))
		o.expectQuery("data.kubernetes.namespaces."+name+".kind", "Namespace")
	}
	o.probe().awaitRoute("/health/live", http.StatusOK, "")
	o.expect("system/bundles/other/manifest/revision", `"theirs"`)
	o.expect("vendor/lib/x", "1")
	for uid, response := range map[string]string{
		"good": `{"allowed": true, "uid": "good"}`, "bad": `{"allowed": false, "uid": "bad", "status": {"message": "no"}}`,
	} {
		answer, err := http.Post(o.probe().url, "application/json", strings.NewReader(`{"request": {"uid": "`+uid+`"}}`))
		require.NoError(t, err)
		var review json.RawMessage
		require.NoError(t, errors.Join(json.NewDecoder(answer.Body).Decode(&review), answer.Body.Close()))
		require.JSONEq(t, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": `+response+"}", string(review))
	}
	env.expectStatus("default/main", statusOK)
	env.expectStatus("default/wide",
		"below data.kubernetes;", "markers in data.shardkeeper", "below data.system.bundles;", "as a root", "it calls")
	env.expectStatus("system/authz", "taken by the built-in document data.system.authz")
	replicas.awaitNote("default/wide/a: bundles leave it out")
	replicas.awaitOPA(func(o pool.OPAStatus) bool { return !o.Loaded && strings.Contains(o.Error, "left out of bundles") })
}

func TestPushWorksBesideABundleThatOwnsSiblingPaths(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMapWith("default/values", asData, "a", "1"))
	service, bundle := env.foreignBundle("package kubernetes.admission\nx := 1", "kubernetes/admission",
		"default/theirs", "shardkeeper/theirs")
	o := env.opa("services: {" + service + "}\nbundles: {" + bundle + "}")
	o.expect("kubernetes/admission/x", "1")
	env.sidecar(o.flag(), "--replicate-cluster=v1/nodes", "--namespaces=default")
	o.expect("shardkeeper/_push/ready", "true")
	o.expect("kubernetes", `{"admission": {"x": 1}, "nodes": {}}`)
	o.expect("default", `{"values": {"a": 1}}`)

	env.delete(configMap("default/values", good))
	o.expect("default/values", "null")
	env.apply(configMapWith("default/later", asData, "a", "2"))
	o.expect("default", `{"later": {"a": 2}}`)
	o.expect("kubernetes/admission/x", "1")
}

func TestRenamingAPushedKeyChangesNoDecision(t *testing.T) {
	env := newEnvironment(t)
	const text = "package a\ndefault allow = false\ndefault f(_) = 1\ndeny[m] { m := f(0) }\nallow { input.admin }"
	const other = "package a\nallow if input.owner"
	env.apply(configMapWith("default/rules", asPolicy, "old", text, "other", other))
	o := env.opa("")
	const decisions = "[data.a.allow, data.a.deny, [x | x := data.a.allow with input.owner as true]]"
	seen := make(chan string, 1000)
	var loaded atomic.Bool
	env.sidecar("--namespaces=default", o.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		answer := httptest.NewRecorder()
		opa.ServeHTTP(answer, r)
		if loaded.Load() && r.Method != http.MethodGet {
			seen <- fmt.Sprint(o.query(decisions))
		}
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}))
	o.expect("shardkeeper/_push/ready", "true")
	loaded.Store(true)
	env.apply(configMapWith("default/rules", asPolicy, "new", text, "other", other))
	o.expectPolicies("default/rules/new", "default/rules/other")
	require.NotEmpty(t, seen)
	for range len(seen) {
		require.Equal(t, "[false [1] [true]] <nil>", <-seen)
	}
}

func TestAResourceKeepsItsDataWhileItsVersionsComeAndGo(t *testing.T) {
	env := newEnvironment(t)
	serve := func(beta, stable bool) {
		const schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
		env.apply(objectYAML("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", good, fmt.Sprintf(
			"spec: {group: example.com, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: "+
				"[{name: v1beta1, served: %t, storage: false, %s}, {name: v1, served: %t, storage: true, %[2]s}]}", beta, schema, stable)))
	}
	serve(true, true)
	env.apply(objectYAML("example.com/v1", "Widget", "w", good))
	pushed := env.opa("")
	port, err := env.sandbox.Port()
	require.NoError(t, err)
	settings := []string{"--audit=false", "--leader-elect=false", "--listen", testbed.Loopback(port), pushed.flag(),
		"--replicate-cluster=example.com/v1beta1/widgets,v1/namespaces"}
	leader, _ := env.pool(1, settings...)
	opas := []opa{pushed, env.opa(bundleConfig(leader.url, "kubernetes", ""))}
	expect := func(expression, want string) {
		t.Helper()
		for _, o := range opas {
			o.expectQuery(expression, want)
		}
	}
	const version = "data.kubernetes.widgets.w.apiVersion"
	expect(version, "example.com/v1beta1")
	var watches []func() []string
	for _, o := range opas {
		watches = append(watches, watch(t, func() string { return fmt.Sprint(o.query("count(data.kubernetes.widgets.w.kind)")) }))
	}

	serve(false, true)
	expect(version, "example.com/v1")
	leader.awaitNote("example.com/v1 is replicated in its place")

	serve(false, false)
	const gap = "the cluster no longer serves it"
	leader.expectGap(gap)
	terminate(leader)
	leader = env.coordinator("c2", settings...)
	env.apply(namespace("later", good))
	expect("data.kubernetes.namespaces.later.kind", "Namespace")
	leader.expectGap(gap)

	serve(true, true)
	expect(version, "example.com/v1beta1")
	leader.expect()
	for _, seen := range watches {
		require.Equal(t, []string{"6 <nil>"}, seen())
	}
}

func TestAnOPAThatLacksSomethingIsNotReady(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMapWith("default/rules", asPolicy, "a.rego", "package a\nx := :="))
	pushed := env.opa("")
	port, err := env.sandbox.Port()
	require.NoError(t, err)
	env.sidecar(pushed.flag(), "--policies=default", "--require-policy-label", "--replicate-cluster=example.com/v1/widgets,v1/nodes",
		"--health-endpoint="+testbed.Loopback(port))
	sidecar := &member{t: t, url: "http://" + testbed.Loopback(port)}
	replicas := env.run("--namespaces=default")
	bundled := env.opa(bundleConfig(replicas.url, "kubernetes", ""))
	notReady := func(state string) {
		t.Helper()
		sidecar.awaitSeries("shardkeeper_opas", `{state="`+state+`"}`, 1)
		require.NoError(t, pushed.compare("shardkeeper/_push/ready", false))
		sidecar.awaitRoute("/ready", http.StatusInternalServerError, "")
	}
	pushed.expect("kubernetes", `{"nodes": {}}`)
	notReady("failing")
	sidecar.awaitSeries("shardkeeper_configmaps", "", 1)
	sidecar.awaitSeries("shardkeeper_configmap_errors", "", 1)
	replicas.awaitRoute("/bundles/kubernetes", http.StatusServiceUnavailable, "every policy is broken")

	env.apply(configMapWith("default/rules", asPolicy, "a.rego", "package a\nx := 1"),
		configMapWith("default/values", asData, "a.json", "{"))
	env.expectStatus("default/values", "invalid JSON")
	require.NoError(t, bundled.Restart(t.Context()))
	bundled.expect("a/x", "1")
	bundled.expect("shardkeeper/_bundles/kubernetes/ready", "false")
	env.apply(configMapWith("default/values", asData, "a.json", "1"))
	bundled.expect("shardkeeper/_bundles/kubernetes/ready", "true")
	pushed.expect("default/values", `{"a.json": 1}`)
	notReady("loading")
	sidecar.awaitSeries("shardkeeper_complete", "", 0)

	env.apply(crd("example.com", "v1", "Widget", "widgets", "Cluster"))
	sidecar.awaitRoute("/ready", http.StatusOK, "")
	sidecar.awaitSeries("shardkeeper_opas", `{state="whole"}`, 1)

	// A newly broken key is reported, but does not make a running OPA unready.
	env.apply(configMapWith("default/new", asPolicy, "b.rego", "not Rego"))
	sidecar.awaitSeries("shardkeeper_opas", `{state="failing"}`, 1)
	replicas.awaitOPA(func(o pool.OPAStatus) bool { return !o.Loaded && strings.HasSuffix(o.Revision, "-partial") })
	sidecar.awaitRoute("/ready", http.StatusOK, "")
	require.NoError(t, bundled.compare("shardkeeper/_bundles/kubernetes/ready", true))
}

func TestLosingTheLastGoodVersionsRemovesNoDataFromAnOPA(t *testing.T) {
	env := newEnvironment(t)
	values := func(mixed, lone, other string) {
		env.apply(configMapWith("default/mixed", asData, "a.json", mixed, "b", other),
			configMapWith("default/'007'", asData, "a.json", lone))
	}
	values("9007199254740993", "null", "1")
	env.apply(configMapWith("default/first", asData, "a", "1"))
	pushed := env.opa("")
	port, err := env.sandbox.Port()
	require.NoError(t, err)
	settings := []string{"--namespaces=default", "--listen", testbed.Loopback(port), pushed.flag()}
	first := env.run(settings...)
	bundled := env.opa(bundleConfig(first.url, "kubernetes", ""))
	document := func(other string) string {
		return `{"first": {"a": 1}, "007": {"a.json": null}, "mixed": {"a.json": 9007199254740993, "b": ` + other + `}}`
	}
	pushed.expect("default", document("1"))
	bundled.expect("default", document("1"))

	// The embedded ledger is lost when its process exits.
	terminate(first)
	values("{", "{", "2")
	env.apply(configMapWith("default/rival", asPolicy, "a.rego", `package default.first`+"\na := 2"))
	second := env.start("run", "second", settings...)
	pushed.expect("default", document("2"))
	pushed.expectQuery(`data.default.mixed["a.json"] - 9007199254740992`, "1")
	second.awaitOPA(func(o pool.OPAStatus) bool { return o.Bundle != "" && strings.Contains(o.Error, "Service Unavailable") })
	bundled.expect("default", document("1"))

	env.delete(configMap("default/rival", good), configMap("default/'007'", good))
	env.apply(configMapWith("default/mixed", asData, "b", "3"))
	for _, o := range []opa{pushed, bundled} {
		o.expect("default", `{"first": {"a": 1}, "mixed": {"b": 3}}`)
	}
}

func TestASilentOPAIsFailingForLongerThanItsAlertWaits(t *testing.T) {
	env := newEnvironment(t)
	leader, _ := env.pool(1, "--replicate-cluster=v1/nodes")
	o := env.opa(bundleConfig(leader.url, "kubernetes", ""))
	leader.awaitOPA(func(o pool.OPAStatus) bool { return o.Loaded && o.Error == "" })
	o.Kill()

	// The test moves the report's timestamps back instead of waiting. It may have to repeat that, since a last report
	// can still be in flight.
	const elapsed = 12 * time.Minute
	keys, err := env.redis.Do(t.Context(), "KEYS", "*:opas").StringSlice()
	require.NoError(t, err)
	var moved []string
	testbed.Eventually(t, func() error {
		names, _ := env.redis.Do(t.Context(), "HKEYS", keys[0]).StringSlice()
		require.Len(t, names, 1, "the OPA has been forgotten")
		if stored, _ := env.redis.Do(t.Context(), "HGET", keys[0], names[0]).Text(); !slices.Contains(moved, stored) {
			fields := strings.SplitN(stored, " ", 3)
			require.Len(t, fields, 3, "the OPA has been forgotten")
			for i := range 2 {
				millis, _ := strconv.ParseInt(fields[i], 10, 64)
				fields[i] = strconv.FormatInt(millis-elapsed.Milliseconds(), 10)
			}
			moved = append(moved, strings.Join(fields, " "))
			require.NoError(t, env.redis.Do(t.Context(), "HSET", keys[0], names[0], moved[len(moved)-1]).Err())
		}
		if leader.series("shardkeeper_opas")[`{state="failing"}`] != 1 {
			return errors.New("no OPA is failing")
		}
		return nil
	})
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	env.apply(objectYAML("v1", "Node", "later", good))
	leader.awaitOPA(func(o pool.OPAStatus) bool { return o.LagSeconds > 0 && strings.Contains(o.Error, "has not reported") })
}
