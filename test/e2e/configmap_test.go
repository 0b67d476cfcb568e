package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAChainOfPoliciesLoadsFirstTimeWithTwoReplicas(t *testing.T) {
	env := newEnvironment(t)
	// Each policy calls the next, so loading them in the order of their names would fail. Every other one is in Rego v0.
	for i := range 8 {
		body := fmt.Sprintf("import data.link%d as next\nf(x) := next.f(x) + 1 if true", i+1)
		if i == 7 {
			body = "f(x) := x + 1 if true"
		}
		if i%2 == 0 {
			body = strings.Replace(body, " if true", " { true }", 1)
		}
		env.apply(configMapWith(fmt.Sprintf("default/link%d", i), asPolicy, "main", fmt.Sprintf("package link%d\n%s", i, body)))
	}
	modern := env.opa("")
	legacy := env.opa("", "--v0-compatible")
	shared := env.opa("")
	refusals := make(chan string, 1000)
	observed := func(o opa) string {
		return o.proxyFlag(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
			answer := httptest.NewRecorder()
			opa.ServeHTTP(answer, r)
			if strings.Contains(answer.Body.String(), "undefined function") {
				refusals <- answer.Body.String()
			}
			w.WriteHeader(answer.Code)
			_, _ = answer.Body.WriteTo(w)
		})
	}
	first := env.start("run", "first", "--namespaces=default", observed(modern), observed(shared))
	env.sidecar("--namespaces=default", observed(legacy), observed(shared))

	opas := []opa{
		modern, legacy, shared, env.opa(bundleConfig(first.url, "kubernetes", "")),
		env.opa(bundleConfig(first.url, "kubernetes", ""), "--v0-compatible"),
	}
	for _, o := range opas {
		o.expectQuery("data.link0.f(0)", "8")
	}
	for i := range 8 {
		env.expectStatus(fmt.Sprintf("default/link%d", i), statusOK)
	}
	require.Empty(t, refusals)
	require.LessOrEqual(t, len(env.requests("patch", "configmaps")), 16)

	// A policy that drops a function which others call is refused, even though an empty OPA would accept it.
	env.apply(configMapWith("default/link7", asPolicy, "main", "package renamed"))
	env.expectStatus("default/link7", "undefined function")
	require.NoError(t, modern.Restart(t.Context()))
	modern.expectQuery("data.link0.f(0)", "8")

	// A deleted policy stays while others call its functions, and is removed with the last of them.
	env.delete(configMap("default/link7", good))
	first.awaitNote("default/link7/main: the key is gone, but its policy stays")
	require.NoError(t, modern.Restart(t.Context()))
	modern.expectQuery("data.link0.f(0)", "8")
	for i := range 7 {
		env.delete(configMap(fmt.Sprintf("default/link%d", 6-i), good))
	}
	for _, o := range opas {
		o.expectPolicies()
	}
}

func TestABrokenPolicyKeepsItsLastGoodVersionAndBlocksNoOther(t *testing.T) {
	env := newEnvironment(t)
	policyA := func(body string) { env.apply(configMapWith("default/a", asPolicy, "a.rego", "package a\n\n"+body)) }
	policyA("version := 1")
	pushed := env.opa("")
	port, err := env.sandbox.Port()
	require.NoError(t, err)
	settings := []string{"--namespaces=default", "--listen", testbed.Loopback(port), pushed.flag(), "--leader-elect=false"}
	leader, _ := env.pool(1, settings...)
	bundled := env.opa(bundleConfig(leader.url, "kubernetes", ""))
	both := func(path, want string) {
		t.Helper()
		pushed.expect(path, want)
		bundled.expect(path, want)
	}
	both("a/version", "1")

	for i, broken := range []string{"version := := 2", "version := unsafe", "version := misspelt(2)", "version(0).x contains 0"} {
		policyA(broken)
		env.apply(configMapWith("default/b", asPolicy, "b.rego", fmt.Sprintf("package b\nversion := %d", i)))
		both("b/version", fmt.Sprint(i))
		env.expectStatus("default/a", `"status":"error"`, `"key":"a.rego"`, `"line":3`,
			[]string{"rego_parse_error", "rego_unsafe_var_error", "rego_type_error", "rego_compiler_crash"}[i])
		both("a/version", "1")
	}
	policyA("version := " + strings.Repeat("[1|", 40) + "true" + strings.Repeat("]", 40))
	env.expectStatus("default/a", `"status":"error"`, "compiling it takes more than the limit")
	both("a/version", "1")

	// The last good version outlives the coordinator, and returns to an OPA that restarts.
	terminate(leader)
	leader = env.coordinator("c2", settings...)
	require.NoError(t, errors.Join(pushed.Restart(t.Context()), bundled.Restart(t.Context())))
	both("a/version", "1")

	// If Redis loses the last good version too, the OPAs keep their copy of it.
	terminate(leader)
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	env.apply(configMapWith("default/b", asPolicy, "b.rego", "package b\nversion := 9"))
	leader = env.coordinator("c3", settings...)
	pushed.expect("b/version", "9")
	leader.awaitOPA(func(o pool.OPAStatus) bool { return o.Bundle != "" && o.Error != "" })
	both("a/version", "1")

	policyA("version := 3")
	both("a/version", "3")
	both("b/version", "9")
	env.expectStatus("default/a", statusOK)
}

func TestTheTargetOPADecidesWhetherAFunctionExists(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMapWith("default/caller", asPolicy, "a.rego", "package caller\nanswer := data.vendor.double(21)"),
		configMapWith("default/other", asPolicy, "b.rego", "package other\nanswer := 1"))
	vendor := env.file("vendor.rego", "package vendor\ndouble(x) := 2 * x")
	pushed := env.opa("", vendor)
	replicas := env.run("--namespaces=default", "--replicate-cluster=v1/namespaces", pushed.flag())
	equipped := env.opa(bundleConfig(replicas.url, "kubernetes", ""), vendor)

	pushed.expect("caller/answer", "42")
	equipped.expect("caller/answer", "42")
	env.expectStatus("default/caller", statusOK)
	bare := env.opa(bundleConfig(replicas.url, "kubernetes", ""))
	env.expectStatus("default/caller", "an OPA refuses it", "undefined function data.vendor.double")
	bare.expect("other/answer", "1")
	env.apply(namespace("later", good))
	bare.expectQuery("data.kubernetes.namespaces.later.kind", "Namespace")
	bare.expectPolicies("default/other/b.rego")
	replicas.awaitOPA(func(o pool.OPAStatus) bool { return !o.Loaded && strings.HasSuffix(o.Revision, "-partial") })

	// A mistyped call breaks only its own policy, also after OPA restarts.
	env.apply(configMapWith("default/a-typo", asPolicy, "c.rego", "package typo\nanswer := data.vendro.double(1)"), namespace("last", good))
	env.expectStatus("default/a-typo", "undefined function data.vendro.double")
	equipped.expectQuery("data.kubernetes.namespaces.last.kind", "Namespace")
	require.NoError(t, equipped.Restart(t.Context()))
	equipped.expect("caller/answer", "42")

	require.NoError(t, bare.Do(http.MethodPut, "/policies/vendor", "package vendor\ndouble(x) := 2 * x", nil))
	bare.expect("caller/answer", "42")
}

func TestOPAHoldsExactlyTheCurrentKeysAndNothingElseIsTouched(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("opa", good), namespace("lone", good), namespace("unlisted", good), namespace("kubernetes", good))
	pushed := env.opa("")
	replicas := env.run("--namespaces=opa,lone,kubernetes", "--replicate-cluster=v1/nodes", pushed.flag())
	opas := []opa{pushed, env.opa(bundleConfig(replicas.url, "kubernetes", ""))}
	for _, o := range opas {
		require.NoError(t, o.Do(http.MethodPut, "/data/opa/foreign", `"theirs"`, nil))
		require.NoError(t, o.Do(http.MethodPut, "/policies/opa/foreign/key", "package foreign", nil))
	}
	expect := func(data string, policies ...string) {
		t.Helper()
		for _, o := range opas {
			o.expect("opa", `{"foreign": "theirs"`+data+"}")
			o.expectPolicies(append(policies, "opa/foreign/key")...)
		}
	}

	env.apply(configMapWith("opa/values", asData, "a.json", `{"big": 9007199254740993}`, "b.yaml", "- one\n- two: 2", "c", "plain text"),
		configMapWith("opa/rules", asPolicy, "one.rego", "package one\ndefault allow := false", "two.rego", "package two"),
		configMapWith("unlisted/values", asData, "a", "1"), configMapWith("opa/both", asData+", "+asPolicy, "a", "null"))
	expect(`, "both": {"a": null}, "values": {"a.json": {"big": 9007199254740993}, "b.yaml": ["one", {"two": 2}], "c": "plain text"}`,
		"opa/rules/one.rego", "opa/rules/two.rego")
	pushed.expectQuery(`data.opa.values["a.json"].big - 9007199254740992`, "1")
	pushed.expect("unlisted", "null")

	env.apply(configMapWith("opa/values", asData, "a.json", "{\n\"big\": }", "renamed", "true"),
		configMapWith("opa/rules", asPolicy, "renamed.rego", "package one\ndefault allow := false"))
	env.delete(configMap("opa/both", good))
	expect(`, "values": {"a.json": {"big": 9007199254740993}, "renamed": true}`, "opa/rules/renamed.rego")
	env.expectStatus("opa/values", `"key":"a.json"`, `"line":2`, "invalid JSON")

	env.apply(configMapWith("opa/rules", asData, "renamed.rego", "7"))
	expect(`, "rules": {"renamed.rego": 7}, "values": {"a.json": {"big": 9007199254740993}, "renamed": true}`)

	// Deleting data that is already gone from OPA must succeed.
	require.NoError(t, pushed.Do(http.MethodDelete, "/data/opa/values", "", nil))
	env.delete(configMap("opa/values", good))
	env.apply(configMapWith("opa/rules", good, "renamed.rego", "7"))
	expect("")

	env.apply(configMapWith("lone/only", asData, "a", "1"), configMapWith("kubernetes/nodes", asData, "a", "1"))
	pushed.expect("lone", `{"only": {"a": 1}}`)
	env.expectStatus("kubernetes/nodes", "its place in OPA is taken by the replicated data.kubernetes.nodes")
	env.apply(configMapWith("opa/guard", asPolicy, "a.rego", "package opa\nlimits := 1"))
	pushed.expect("opa/limits", "1")
	env.apply(configMapWith("opa/limits", asData, "a", "2"))
	env.expectStatus("opa/limits", "its place in OPA is taken by the rule data.opa.limits")
	env.delete(configMap("lone/only", good))
	pushed.expect("lone", "null")
	pushed.expect("kubernetes", `{"nodes": {}}`)
}
