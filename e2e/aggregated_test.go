package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/server"
)

// serveGadgets stands in for an aggregated API server whose one kind cannot be watched.
func serveGadgets(t *testing.T, name *atomic.Value) (port string) {
	mux := http.NewServeMux()
	mux.HandleFunc("/apis/gadgets.example.com/v1", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "gadgets.example.com/v1",
			"resources": [{"name": "gadgets", "singularName": "gadget", "kind": "Gadget", "namespaced": false, "verbs": ["list"]}]}`)
	})
	mux.HandleFunc("/apis/gadgets.example.com/v1/gadgets", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"kind": "GadgetList", "metadata": {}, "items": [{"metadata": {"name": %q, "labels": {"bad": "x"}}}]}`, name.Load())
	})
	gadgets := httptest.NewTLSServer(mux)
	t.Cleanup(gadgets.Close)
	address, err := url.Parse(gadgets.URL)
	require.NoError(t, err)
	return address.Port()
}

func TestADeadAggregatedAPIIsAGapAndItsFindingsStay(t *testing.T) {
	s := newStage(t)
	var name atomic.Value
	name.Store("first")
	port := serveGadgets(t, &name)
	apiService := func(service string) string {
		return thing("apiregistration.k8s.io/v1", "APIService", "v1.gadgets.example.com", good, fmt.Sprintf(
			"spec: {group: gadgets.example.com, version: v1, insecureSkipTLSVerify: true, groupPriorityMinimum: 100, versionPriority: 100, "+
				"service: {namespace: default, name: %s, port: %s}}", service, port))
	}
	s.apply(thing("v1", "Service", "default/gadgets", good, "spec: {type: ExternalName, externalName: localhost}"), apiService("gadgets"), configMap("default/a", bad))
	policies := s.policies(marked(`kinds: [{apiGroups: ["*"], kinds: [ConfigMap, Gadget]}]`))
	pool := s.run(policies, "--audit-interval=500ms")
	pool.expect("marked default/a", "marked first")

	// The kind cannot be watched, so this shows that it is listed again.
	name.Store("second")
	pool.expect("marked default/a", "marked second")

	s.apply(apiService("absent"), configMap("default/b", bad))
	const gap = "gadgets.example.com/v1: not audited, because its discovery failed"
	pool.expectGap(gap, "marked default/a", "marked default/b", "marked second stale")

	once := runCommand(t, raced, "audit", policies, s.kubeconfig())
	require.Equal(t, 2, once.ExitCode())
	require.Contains(t, once.stderr, gap)
	require.Contains(t, once.stderr, "2 violations")

	s.policies(marked(onConfigMaps))
	pool.await(func(status server.Status) error {
		if !status.Complete || !hasProblem(status, finding.SeverityNote, "no constraint matches this API") {
			return fmt.Errorf("a dead API that nothing matches must be a note: %v", status.Problems)
		}
		return nil
	})
}
