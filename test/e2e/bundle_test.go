package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	opabundle "github.com/open-policy-agent/opa/v1/bundle"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// download is the answer to one poll.
type download struct {
	code int
	etag string
	opabundle.Bundle
}

// fetch polls once, on a connection of its own.
func (m *member) fetch(etag string) download {
	m.t.Helper()
	request, err := http.NewRequest(http.MethodGet, m.url+"/bundles/kubernetes", nil)
	require.NoError(m.t, err)
	request.Header = http.Header{"If-None-Match": {etag}, "Prefer": {"modes=snapshot,delta"}}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(m.t, err)
	defer response.Body.Close()
	d := download{code: response.StatusCode, etag: response.Header.Get("ETag")}
	if d.code == http.StatusOK {
		d.Bundle, err = opabundle.NewReader(response.Body).Read()
		require.NoError(m.t, err)
	}
	return d
}

func (m *member) fetchNew(etag string) (d download) {
	m.t.Helper()
	testbed.Eventually(m.t, func() error {
		if d = m.fetch(etag); d.code != http.StatusOK {
			return fmt.Errorf("the bundle answers %d", d.code)
		}
		return nil
	})
	return d
}

// withDeltas returns the flag that turns deltas on for the default bundle.
func (e *environment) withDeltas() string {
	return "--replication-config=" + e.file("deltas.yaml", "bundles: [{name: kubernetes, deltas: true}]")
}

func TestADeltaIsNeverEmptyAndNeedsAnExactBase(t *testing.T) {
	env := newEnvironment(t)
	settings := []string{"--replicate=v1/secrets", "--allow-secrets-in-redis", "--namespaces=default", env.withDeltas()}
	leader := env.coordinator("c1", settings...)
	leader.awaitRoute("/bundles/kubernetes", http.StatusServiceUnavailable, "these have not been read yet")
	leader.awaitRoute("/bundles/other", http.StatusNotFound, "no such bundle")
	env.worker("w1")
	standby := env.coordinator("c2", settings...)
	first := leader.fetchNew("")
	require.Equal(t, []string{"kubernetes/secrets", "shardkeeper/_bundles/kubernetes"}, *first.Manifest.Roots)
	require.Equal(t, first.etag, standby.fetchNew("").etag, "any replica can answer")

	passing := objectYAML("v1", "Secret", "default/passing", good)
	env.apply(passing)
	added := leader.fetchNew(first.etag)
	require.Len(t, added.Patch.Data, 2, "the object and the marker")
	require.Equal(t, http.StatusNotModified, standby.fetch(added.etag).code, "a replica never answers with something older")
	env.delete(passing)
	require.Equal(t, first.etag, leader.fetchNew(added.etag).etag)
	require.Equal(t, http.StatusNotModified, leader.fetch(first.etag).code, "the net change is nil")

	for _, unknown := range []string{`"unknown"`, `"a.b.."`} {
		require.Equal(t, opabundle.SnapshotBundleType, new(leader.fetchNew(unknown)).Type())
	}
	env.apply(configMapWith("default/rules", asPolicy, "a.rego", "package a"))
	require.Len(t, leader.fetchNew(first.etag).Modules, 1, "a change of policy is a snapshot")
}

func TestAThousandLongPollsShareEachEncoding(t *testing.T) {
	env := newEnvironment(t)
	const clients, revisions = 1000, 5
	replicas := env.run("--replicate=v1/secrets", env.withDeltas())
	first := replicas.fetchNew("")
	var pollers errgroup.Group
	for range clients {
		pollers.Go(func() error {
			client := &http.Client{Transport: &http.Transport{}}
			defer client.CloseIdleConnections()
			for etag, left := "", revisions+1; left > 0; left-- {
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, replicas.url+"/bundles/kubernetes", nil)
				request.Header = http.Header{"If-None-Match": {etag}, "Prefer": {"modes=snapshot,delta;wait=3600"}}
				response, err := client.Do(request)
				if err != nil {
					return err
				}
				_, _ = io.Copy(io.Discard, response.Body)
				_ = response.Body.Close()
				if response.StatusCode != http.StatusOK || (etag == "") != (response.Header.Get("ETag") == first.etag) {
					return fmt.Errorf("a poll from %s got %s with %s", etag, response.Status, response.Header.Get("ETag"))
				}
				etag = response.Header.Get("ETag")
			}
			return nil
		})
	}
	for revision := range revisions {
		testbed.Eventually(t, func() error {
			sent := metric("shardkeeper_bundle_downloads_total", replicas)
			open := metric("shardkeeper_bundle_requests", replicas)
			if int(sent) != 1+clients*(revision+1) || open != clients {
				return fmt.Errorf("%v downloads and %v open polls", sent, open)
			}
			return nil
		})
		env.apply(objectYAML("v1", "Secret", "default/s", fmt.Sprintf("revision: r%d", revision)))
	}
	require.NoError(t, pollers.Wait())
	require.Equal(t, map[string]float64{`{bundle="kubernetes",type="snapshot"}`: 1, `{bundle="kubernetes",type="delta"}`: revisions},
		replicas.series("shardkeeper_bundle_encodings_total"))
}

func TestSelectorsFieldsAndNamedBundlesGiveLessData(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("shop", good), namespace("other", good), namespace("ignored", good),
		configMapWith("default/rules", asPolicy, "a.rego", "package a"))
	pod := func(key, labels, node string) string {
		return objectYAML("v1", "Pod", key, labels, "spec: {nodeName: "+node+", containers: [{name: c, image: i}]}")
	}
	env.apply(pod("shop/a", "app: x, tier: web", "n1"), pod("shop/b", "app: x", "n1"), pod("other/c", "app: x, tier: web", "n1"),
		pod("shop/unlabelled", good, "n1"), pod("shop/elsewhere", "app: x", "n2"), pod("ignored/d", "app: x", "n1"),
		objectYAML("v1", "Secret", "shop/key", good, "stringData: {password: s3cret}"))
	file := env.file("replication.yaml", `
resources:
  - {resource: v1/pods, labelSelector: app, fieldSelector: spec.nodeName=n1, keep: [metadata.labels, "spec.containers[*].image"]}
  - {resource: v1/secrets, drop: [data, metadata.annotations, metadata.managedFields]}
bundles:
  - name: shop
    resources: [{resource: pods, namespaces: [shop], labelSelector: tier=web, drop: [metadata, kind, apiVersion]}]`)
	leader, _ := env.pool(1, "--replication-config="+file, "--replicate-ignore-namespaces=ignored",
		"--replicate-cluster=v1/namespaces", "--namespaces=default",
		env.policies(rule("Peeks", `violation[{"msg": "x"}] { data.inventory.namespace[_].v1.Secret[_] }`, onConfigMaps)))
	all := env.opa(bundleConfig(leader.url, "kubernetes", ""))
	narrow := env.opa(bundleConfig(leader.url, "shop", ""))

	all.expectQuery("{name | data.kubernetes.pods[_][name]}", "[a b c]")
	all.expect("kubernetes/pods/shop/b",
		`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b", "namespace": "shop", "labels": {"app": "x"}},
			"spec": {"containers": [{"image": "i"}]}}`)
	all.expectQuery("data.kubernetes.namespaces.ignored.kind", "Namespace")
	all.expectQuery("object.keys(data.kubernetes.secrets.shop.key)", "[apiVersion kind metadata type]")
	narrow.expect("kubernetes", `{"pods": {"shop": {"a": {"spec": {"containers": [{"image": "i"}]}}}}}`)
	narrow.expectPolicies()

	env.apply(pod("shop/a", "app: x", "n1"), pod("shop/b", good, "n1"))
	narrow.expect("kubernetes", `{"pods": {}}`)
	all.expectQuery("{name | data.kubernetes.pods[_][name]}", "[a c]")

	leader.expectGap("Peeks/peeks: not evaluated: it reads v1/Secret from the inventory, and that would put their contents in Redis")
	feeds, err := env.redis.Do(t.Context(), "KEYS", "*:feed:v1/Secret*").StringSlice()
	require.NoError(t, err)
	require.Len(t, feeds, 1)
	require.NotContains(t, env.redis.Do(t.Context(), "HVALS", feeds[0]).String(), "czNjcmV0")
}

func (e *environment) accountToken(name string) string {
	e.t.Helper()
	account := objectYAML("v1", "ServiceAccount", "default/"+name, good)
	e.apply(account)
	accounts, err := e.kube.Resource(e.t.Context(), e.parse(account)[0])
	require.NoError(e.t, err)
	issued, err := accounts.Create(e.t.Context(),
		e.parse(objectYAML("authentication.k8s.io/v1", "TokenRequest", name, good, "spec: {audiences: [shardkeeper]}"))[0],
		metav1.CreateOptions{}, "token")
	require.NoError(e.t, err)
	token, _, _ := unstructured.NestedString(issued.Object, "status", "token")
	return token
}

func TestOnlyThoseWithAGrantMayRead(t *testing.T) {
	env := newEnvironment(t)
	certFile, keyFile, err := env.sandbox.Certificate("pool")
	require.NoError(t, err)
	tokens := env.file("tokens", "# rotated monthly\ns3cret-one\ns3cret-two\n")
	granted := env.accountToken("opa")
	stranger := env.accountToken("stranger")
	replicas := env.run("--replicate-cluster=v1/namespaces", "--tls-cert-file", certFile, "--tls-key-file", keyFile, "--log-level=debug",
		"--replication-config", env.file("replication.yaml", "bundles: [{name: small, resources: [{resource: namespaces}]}]"),
		"--grant=api=token-file:"+tokens, "--grant=bundle:small=serviceaccount:default/opa", "--token-audience=shardkeeper")
	address := strings.Replace(replicas.url, "http:", "https:", 1)
	var served []byte
	answers := func(path, token string, want int) {
		t.Helper()
		client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
		testbed.Eventually(t, func() error {
			request, _ := http.NewRequest(http.MethodGet, address+path, nil)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			served = response.TLS.PeerCertificates[0].Raw
			if response.StatusCode != want {
				return fmt.Errorf("%s answered %d, want %d", path, response.StatusCode, want)
			}
			return nil
		})
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		answers(path, "", http.StatusOK)
	}
	for _, path := range []string{"/api/v1/status", "/api/v1/violations", "/bundles/small", "/bundles/absent"} {
		answers(path, "", http.StatusUnauthorized)
		answers(path, "# rotated monthly", http.StatusUnauthorized)
		answers(path, stranger, http.StatusForbidden)
	}
	answers("/api/v1/status", "s3cret-two", http.StatusOK)
	answers("/bundles/small", "s3cret-two", http.StatusForbidden)
	answers("/bundles/kubernetes", granted, http.StatusForbidden)
	answers("/api/v1/status", granted, http.StatusForbidden)

	config := strings.Replace(bundleConfig(address, "small", ""), "{url:",
		fmt.Sprintf("{tls: {ca_cert: %q}, credentials: {bearer: {token_path: %q}}, url:", certFile, env.file("account", granted)), 1)
	env.opa(config).expectQuery("data.kubernetes.namespaces.default.kind", "Namespace")
	testbed.Eventually(t, func() error {
		done := runCommand(t, raceBuild, "status", "--server", address, "--ca-file", certFile, "--token-file", tokens)
		if !strings.Contains(done.stdout, "small") {
			return errors.New("the OPA's report does not show: " + done.stdout + done.stderr)
		}
		return nil
	})
	require.Contains(t, runCommand(t, raceBuild, "status", "--server", address, "--ca-file", certFile).stderr, "--token-file")

	require.NoError(t, os.WriteFile(tokens, []byte("s3cret-three"), 0o600))
	answers("/api/v1/status", "s3cret-two", http.StatusUnauthorized)
	old := string(served)
	_, _, err = env.sandbox.Certificate("pool")
	require.NoError(t, err)
	testbed.Eventually(t, func() error {
		answers("/api/v1/status", "s3cret-three", http.StatusOK)
		if string(served) == old {
			return errors.New("the old certificate is still served")
		}
		return nil
	})
	require.NotContains(t, replicas.Log(), "s3cret")
	require.NotContains(t, replicas.Log(), granted)
}
