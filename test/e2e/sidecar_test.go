package e2e

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	opabundle "github.com/open-policy-agent/opa/v1/bundle"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestKubeMgmtsArgumentsAndRoleAreEnough(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	env.apply(namespace("opa", good), configMapWith("opa/rules", asPolicy, "main.rego", "package a\nanswer = 1 { true }"),
		configMapWith("opa/values", asData, "x.json", `{"a": 1}`),
		objectYAML(rbacV1, "Role", "opa/mgmt", good, "rules: ["+allow("get, list, watch, update, patch", "", "configmaps")+"]"),
		objectYAML(rbacV1, "RoleBinding", "opa/mgmt", good,
			"roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mgmt}",
			"subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: limited}]"),
		grant(allow("list, watch", "", "services, namespaces"), allow("list", "networking.k8s.io", "ingresses")),
		ingress("opa/web", "a.example.com"))
	target := env.opa("")
	health, err := env.sandbox.Port()
	require.NoError(t, err)
	sidecar := env.sidecar("--opa-url", target.URL(), "--opa-allow-insecure", "--namespaces=opa", "--enable-data=true", "--log-level=warn",
		"--replicate-cluster=v1/Namespaces", "--replicate-cluster=v1/services",
		"--replicate=networking.k8s.io/v1/ingresses", "--replicate=example.com/v1/services",
		"--policies", "opa", "--require-policy-label", "--colour=red", "--health-endpoint="+testbed.Loopback(health))

	target.expect("a/answer", "1")
	target.expect("opa/values", `{"x.json": {"a": 1}}`)
	target.expectPolicies("opa/rules/main.rego")
	for path, sample := range map[string]string{
		"services": objectYAML("v1", "Service", "any", good), "namespaces": namespace("any", good), "ingresses": ingress("any", ""),
	} {
		testbed.Eventually(t, func() error { return target.compare("kubernetes/"+path, env.listAsOPAData(sample)) })
	}
	env.expectStatus("opa/rules", statusOK)
	env.expectStatus("opa/values", statusOK)
	for _, text := range []string{
		"WARNING: the flag --policies is ignored: write --namespaces=opa instead",
		"WARNING: the flag --require-policy-label is ignored: remove it",
		"WARNING: the flag --colour is ignored",
		"--replicate-cluster names it, but its scope calls for --replicate",
		"example.com/v1/services and v1/services would both be data.kubernetes.services",
		`cannot watch ingresses.networking.k8s.io: forbidden; add this rule to the ClusterRole: ` +
			`{apiGroups: [\"networking.k8s.io\"], resources: [\"ingresses\"]`,
	} {
		awaitLog(t, sidecar, text)
	}
	probe := &member{t: t, url: "http://" + testbed.Loopback(health)}
	probe.awaitRoute("/health", http.StatusOK, "")
	probe.awaitRoute("/ready", http.StatusOK, "")
	probe.awaitRoute("/api/v1/status", http.StatusNotFound, "")
	require.Empty(t, env.requests("get", "namespaces"))
	require.Empty(t, env.requests("get", "leases"))

	awaitLog(t, env.sidecar("--opa-url", env.opa("").URL()), "this set-up can match nothing")
}

func TestTheResourcesThatAnOPAsBundlesReadAreReplicated(t *testing.T) {
	env := newEnvironment(t)
	var served atomic.Pointer[[]byte]
	publish := func(main string) {
		var archive bytes.Buffer
		const library = "package kubernetes.lib\nimport data.kubernetes as k\nused if k.services\nunused if k.pods"
		bundle := opabundle.Bundle{Data: map[string]any{}, Modules: []opabundle.ModuleFile{
			{URL: "/main.rego", Raw: []byte("package main\n" + main)},
			{URL: "/lib.rego", Raw: []byte(library)},
		}}
		require.NoError(t, opabundle.NewWriter(&archive).DisableFormat(true).Write(bundle))
		served.Store(new(archive.Bytes()))
	}
	bundles := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if archive := served.Load(); archive != nil {
			_, _ = w.Write(*archive)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(bundles.Close)
	config := env.file("opa.yaml",
		"services: {s: {url: '"+bundles.URL+"'}}\nbundles: {b: {service: s, polling: {min_delay_seconds: 1, max_delay_seconds: 1}}}")
	target := env.opa("")
	health, err := env.sandbox.Port()
	require.NoError(t, err)
	sidecar := env.sidecar(target.flag(), "--opa-config", config, "--replicate-cluster=v1/nodes",
		"--health-endpoint", testbed.Loopback(health))
	probe := &member{t: t, url: "http://" + testbed.Loopback(health)}
	const resources = "object.keys(data.kubernetes)"
	target.expectQuery(resources, "[nodes]")
	probe.awaitRoute("/health", http.StatusInternalServerError, "")

	publish("main if { data.kubernetes.lib.used; data.kubernetes.namespaces; data.kubernetes.nodes; data.kubernetes.widgets }")
	target.expectQuery(resources, "[namespaces nodes services]")
	probe.awaitRoute("/health", http.StatusOK, "")
	awaitLog(t, sidecar, "OPA's policies read it, but the cluster serves no such resource")
	env.apply(crd("example.com", "v1", "Widget", "widgets", "Cluster"))
	target.expectQuery(resources, "[namespaces nodes services widgets]")

	publish("renamed := true")
	awaitLog(t, sidecar, "its bundles have no rule data.main.main")
	target.expectQuery(resources, "[namespaces nodes services widgets]")
	publish("main := " + strings.Repeat("[1|", 40) + "true" + strings.Repeat("]", 40))
	awaitLog(t, sidecar, "loading its bundles takes more than the limit")
	target.expectQuery(resources, "[namespaces nodes services widgets]")
	publish("main if data.kubernetes.widgets")
	target.expectQuery(resources, "[nodes widgets]")
}
