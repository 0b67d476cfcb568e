package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	asPolicy = "openpolicyagent.org/policy: rego"
	asData   = "openpolicyagent.org/data: opa"
	statusOK = `{"status":"ok"}`
)

// configMapWith returns a ConfigMap. Its data is given as alternating keys and values.
func configMapWith(key, labels string, keysAndTexts ...string) string {
	var entries []string
	for i := 0; i < len(keysAndTexts); i += 2 {
		entries = append(entries, fmt.Sprintf("%q: %q", keysAndTexts[i], keysAndTexts[i+1]))
	}
	return objectYAML("v1", "ConfigMap", key, labels, "data: {"+strings.Join(entries, ", ")+"}")
}

type opa struct {
	*testbed.OPA
	t testing.TB
}

func (e *environment) opa(config string, args ...string) opa {
	e.t.Helper()
	server, err := e.sandbox.StartOPA(e.t.Context(), config, args...)
	require.NoError(e.t, err)
	e.t.Cleanup(func() {
		if e.t.Failed() {
			e.t.Logf("OPA on %s:\n%s", server.Port, server.Tail())
		}
	})
	return opa{OPA: server, t: e.t}
}

// bundleConfig is the configuration of an OPA that long-polls a bundle and reports its status.
func bundleConfig(server, bundle, extra string) string {
	return fmt.Sprintf(`
services: {pool: {url: %q}}
status: {service: pool}
bundles: {mine: {service: pool, resource: bundles/%s,
  polling: {long_polling_timeout_seconds: 10, min_delay_seconds: 1, max_delay_seconds: 1}, %s}}
`, server, bundle, extra)
}

func (o opa) flag() string { return "--opa-url=" + o.URL() }

func (o opa) compare(path string, want any) error {
	var got any
	if err := o.Do(http.MethodGet, "/data/"+path, "", &got); err != nil {
		return err
	}
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("data/%s in the OPA on %s (-want +got):\n%s", path, o.Port, diff[:min(len(diff), 3000)])
	}
	return nil
}

// expect waits until the document at a path equals this JSON. null means that it is undefined.
func (o opa) expect(path, text string) {
	o.t.Helper()
	var want any
	require.NoError(o.t, json.Unmarshal([]byte(text), &want))
	testbed.Eventually(o.t, func() error { return o.compare(path, want) })
}

func (o opa) query(expression string) (value any, err error) {
	err = o.Query(expression, &value)
	return value, err
}

// expectQuery waits until an expression prints as this text.
func (o opa) expectQuery(expression, want string) {
	o.t.Helper()
	testbed.Eventually(o.t, func() error {
		got, err := o.query(expression)
		if err == nil && fmt.Sprint(got) != want {
			err = fmt.Errorf("%s is %v in the OPA on %s, want %s", expression, got, o.Port, want)
		}
		return err
	})
}

func (o opa) expectPolicies(want ...string) {
	o.t.Helper()
	testbed.Eventually(o.t, func() error {
		var listed []struct{ ID string }
		if err := o.Do(http.MethodGet, "/policies", "", &listed); err != nil {
			return err
		}
		var got []string
		for _, policy := range listed {
			got = append(got, strings.TrimPrefix(policy.ID, "mine/"))
		}
		return sameLines(want, got)
	})
}

// proxyFlag puts a handler in front of the OPA, and returns the --opa-url flag for that.
func (o opa) proxyFlag(handle func(w http.ResponseWriter, r *http.Request, opa http.Handler)) string {
	proxy := o.Proxy(handle)
	o.t.Cleanup(proxy.Close)
	return "--opa-url=" + proxy.URL + "/v1"
}

// sidecar starts the binary without a subcommand, as a replacement for kube-mgmt.
func (e *environment) sidecar(args ...string) *testbed.Process {
	return e.launch("sidecar", testbed.WithDefaults(args, e.kubeconfig())...)
}

// listAsOPAData lists a kind as OPA should hold it. sample is an object of the kind.
func (e *environment) listAsOPAData(sample string) any {
	e.t.Helper()
	resource, err := e.kube.Resource(e.t.Context(), e.parse(sample)[0])
	require.NoError(e.t, err)
	list, err := resource.List(e.t.Context(), metav1.ListOptions{})
	require.NoError(e.t, err)
	tree := map[string]any{}
	for _, item := range list.Items {
		parent := tree
		if name := item.GetNamespace(); name != "" {
			if tree[name] == nil {
				tree[name] = map[string]any{}
			}
			parent = tree[name].(map[string]any)
		}
		parent[item.GetName()] = item.Object
	}
	var plain any
	encoded, err := json.Marshal(tree)
	require.NoError(e.t, err)
	require.NoError(e.t, json.Unmarshal(encoded, &plain))
	return plain
}

// expectStatus waits until a ConfigMap's annotation contains each of the texts.
func (e *environment) expectStatus(key string, texts ...string) {
	e.t.Helper()
	named := e.parse(configMap(key, good))[0]
	resource, err := e.kube.Resource(e.t.Context(), named)
	require.NoError(e.t, err)
	testbed.Eventually(e.t, func() error {
		found, err := resource.Get(e.t.Context(), named.GetName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		annotations := found.GetAnnotations()
		if len(annotations) != 1 || slices.ContainsFunc(texts, func(text string) bool {
			return !strings.Contains(annotations[replication.StatusAnnotation], text)
		}) {
			return fmt.Errorf("%s has the annotations %v, want one with %v", key, slices.Collect(maps.Values(annotations)), texts)
		}
		return nil
	})
}

func awaitLog(t testing.TB, p *testbed.Process, text string) {
	t.Helper()
	require.NoError(t, p.Await(t.Context(), func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("its log lacks %q", text)
		}
		return nil
	}))
}
