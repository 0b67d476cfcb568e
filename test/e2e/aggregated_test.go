package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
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
	env := newEnvironment(t)
	var name atomic.Value
	name.Store("first")
	port := serveGadgets(t, &name)
	apiService := func(service string) string {
		return objectYAML("apiregistration.k8s.io/v1", "APIService", "v1.gadgets.example.com", good, fmt.Sprintf(
			"spec: {group: gadgets.example.com, version: v1, insecureSkipTLSVerify: true, "+
				"groupPriorityMinimum: 100, versionPriority: 100, "+
				"service: {namespace: default, name: %s, port: %s}}", service, port))
	}
	env.apply(objectYAML("v1", "Service", "default/gadgets", good, "spec: {type: ExternalName, externalName: localhost}"),
		apiService("gadgets"), configMap("default/a", bad))
	policies := env.policies(marked(`kinds: [{apiGroups: ["*"], kinds: [ConfigMap, Gadget]}]`))
	pool := env.run(policies, "--audit-interval=500ms")
	pool.expect("marked default/a", "marked first")

	// The kind cannot be watched, so this shows that it is listed again.
	name.Store("second")
	pool.expect("marked default/a", "marked second")

	env.apply(apiService("absent"), configMap("default/b", bad))
	const gap = "gadgets.example.com/v1: not audited, because its discovery failed"
	pool.expectGap(gap, "marked default/a", "marked default/b", "marked second stale")

	once := runCommand(t, raceBuild, "audit", policies, env.kubeconfig())
	require.Equal(t, 2, once.ExitCode())
	require.Contains(t, once.stderr, gap)
	require.Contains(t, once.stderr, "2 violations")

	env.policies(marked(onConfigMaps))
	pool.await(func(status api.Status) error {
		if !status.Complete || !hasProblem(status, finding.SeverityNote, "no constraint matches this API") {
			return fmt.Errorf("a dead API that nothing matches must be a note: %v", status.Problems)
		}
		return nil
	})
}

// packages stands in for an aggregated API that, like OLM's, lists several objects under one name. Each is on a page of its own.
type packages struct {
	watchable bool
	items     atomic.Pointer[[]string]
	events    chan string
}

func (p *packages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.URL.Path == "/apis/packages.example.com/v1":
		verbs := `"list"`
		if p.watchable {
			verbs += `, "watch"`
		}
		fmt.Fprintf(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "packages.example.com/v1",
			"resources": [{"name": "packages", "singularName": "package", "kind": "Package", "namespaced": false, "verbs": [%s]}]}`, verbs)
	case r.URL.Path != "/apis/packages.example.com/v1/packages":
		http.NotFound(w, r)
	case r.URL.Query().Has("watch"):
		seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
		for end := time.After(time.Duration(seconds) * time.Second); http.NewResponseController(w).Flush() == nil; {
			select {
			case <-end:
				return
			case event := <-p.events:
				fmt.Fprintln(w, event)
			case <-r.Context().Done():
				return
			}
		}
	default:
		items := *p.items.Load()
		next := ""
		page, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		if page+1 < len(items) {
			next = strconv.Itoa(page + 1)
		}
		fmt.Fprintf(w, `{"kind": "PackageList", "metadata": {"resourceVersion": "1", "continue": %q}, "items": [%s]}`,
			next, items[min(page, len(items)-1)])
	}
}

func TestObjectsThatShareANameAreEachAudited(t *testing.T) {
	const violator, compliant = `{"metadata": {"name": "etcd", "labels": {"bad": "x"}}}`, `{"metadata": {"name": "etcd", "uid": "1"}}`
	t.Parallel()
	for _, watchable := range []bool{false, true} {
		t.Run(fmt.Sprint("watchable=", watchable), func(t *testing.T) {
			env := newEnvironment(t)
			served := &packages{watchable: watchable, events: make(chan string, 1)}
			served.items.Store(&[]string{violator, compliant})
			backend := httptest.NewTLSServer(served)
			t.Cleanup(func() {
				backend.CloseClientConnections()
				backend.Close()
			})
			env.apply(objectYAML("v1", "Service", "default/packages", good, "spec: {type: ExternalName, externalName: localhost}"),
				objectYAML("apiregistration.k8s.io/v1", "APIService", "v1.packages.example.com", good, fmt.Sprintf(
					"spec: {group: packages.example.com, version: v1, insecureSkipTLSVerify: true, "+
						"groupPriorityMinimum: 100, versionPriority: 100, "+
						"service: {namespace: default, name: packages, port: %d}}", backend.Listener.Addr().(*net.TCPAddr).Port)))
			policies := env.policies(marked(`kinds: [{apiGroups: ["*"], kinds: [Package]}]`))
			pool := env.run(policies, "--audit-interval=300ms")
			require.Equal(t, 2, kindIn(pool.expect("marked etcd"), "Package").Objects)
			require.Contains(t, runCommand(t, raceBuild, "audit", policies, env.kubeconfig()).stderr, "1 violation (1 deny) in 2 objects")

			change := func(event, item string, items ...string) {
				served.items.Store(&items)
				if watchable {
					served.events <- fmt.Sprintf(`{"type": %q, "object": %s}`, event,
						strings.Replace(item, `"name"`, `"resourceVersion": "2", "name"`, 1))
				}
			}
			since := "since=" + time.Now().UTC().Format(time.RFC3339Nano)
			awaitObjects := func(n int) {
				pool.await(func(status api.Status) error {
					if got := kindIn(status, "Package").Objects; !status.Complete || got != n {
						return fmt.Errorf("%d objects, and the problems %v", got, status.Problems)
					}
					return nil
				})
			}
			change("DELETED", compliant, violator)
			awaitObjects(1)
			change("ADDED", compliant, compliant, violator)
			awaitObjects(2)
			change("ADDED", violator, violator, compliant, violator)
			pool.expect("marked etcd", "marked etcd")
			events, _ := pool.history(since)
			require.Equal(t, []string{"opened marked etcd"}, events, "the first violator must never have left")
		})
	}
}
