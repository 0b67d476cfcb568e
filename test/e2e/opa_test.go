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

// holding is a ConfigMap with keys and their texts, given in turn.
func holding(key, labels string, keysAndTexts ...string) string {
	var entries []string
	for i := 0; i < len(keysAndTexts); i += 2 {
		entries = append(entries, fmt.Sprintf("%q: %q", keysAndTexts[i], keysAndTexts[i+1]))
	}
	return thing("v1", "ConfigMap", key, labels, "data: {"+strings.Join(entries, ", ")+"}")
}

type opa struct {
	*testbed.OPA
	t testing.TB
}

func (s *stage) opa(config string, args ...string) opa {
	s.t.Helper()
	server, err := s.bed.StartOPA(s.t.Context(), config, args...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("OPA on %s:\n%s", server.Port, server.Tail())
		}
	})
	return opa{OPA: server, t: s.t}
}

// polling is the configuration of an OPA that long-polls a bundle and reports its status.
func polling(server, bundle, extra string) string {
	return fmt.Sprintf(`
services: {pool: {url: %q}}
status: {service: pool}
bundles: {mine: {service: pool, resource: bundles/%s, polling: {long_polling_timeout_seconds: 10, min_delay_seconds: 1, max_delay_seconds: 1}, %s}}
`, server, bundle, extra)
}

func (o opa) flag() string { return "--opa-url=" + o.URL() }

func (o opa) differs(path string, want any) error {
	var got any
	if err := o.Do(http.MethodGet, "/data/"+path, "", &got); err != nil {
		return err
	}
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("data/%s in the OPA on %s (-want +got):\n%s", path, o.Port, diff[:min(len(diff), 3000)])
	}
	return nil
}

// expect waits until a document is this JSON. null stands for none.
func (o opa) expect(path, text string) {
	o.t.Helper()
	var want any
	require.NoError(o.t, json.Unmarshal([]byte(text), &want))
	testbed.Eventually(o.t, func() error { return o.differs(path, want) })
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

// behind puts a handler in front of the OPA, and returns the flag for that.
func (o opa) behind(handle func(w http.ResponseWriter, r *http.Request, opa http.Handler)) string {
	front := o.Front(handle)
	o.t.Cleanup(front.Close)
	return "--opa-url=" + front.URL + "/v1"
}

// sidecar starts the binary with no command.
func (s *stage) sidecar(args ...string) *testbed.Process {
	return s.launch("sidecar", testbed.WithDefaults(args, s.kubeconfig())...)
}

// laidOut lists a kind as OPA should hold it. sample is an object of the kind.
func (s *stage) laidOut(sample string) any {
	s.t.Helper()
	resource, err := s.kube.Resource(s.t.Context(), s.parse(sample)[0])
	require.NoError(s.t, err)
	list, err := resource.List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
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
	require.NoError(s.t, err)
	require.NoError(s.t, json.Unmarshal(encoded, &plain))
	return plain
}

// expectStatus waits until a ConfigMap's annotation contains each of the texts.
func (s *stage) expectStatus(key string, texts ...string) {
	s.t.Helper()
	named := s.parse(configMap(key, good))[0]
	resource, err := s.kube.Resource(s.t.Context(), named)
	require.NoError(s.t, err)
	testbed.Eventually(s.t, func() error {
		found, err := resource.Get(s.t.Context(), named.GetName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		annotations := found.GetAnnotations()
		if len(annotations) != 1 || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(annotations[replication.StatusAnnotation], text) }) {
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
