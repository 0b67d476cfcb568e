package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// exchange is a request that a scripted server expects, and its answer. A real
// API server cannot be made to fail in these ways on cue.
type exchange struct {
	query  string
	status int
	body   string
}

func item(name, version string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":%q}}`, name, version)
}

func list(metadata string, items ...string) string {
	return `{"kind":"NamespaceList","metadata":{` + metadata + `},"items":[` + strings.Join(items, ",") + `]}`
}

func event(kind, object string) string { return `{"type":"` + kind + `","object":` + object + "}\n" }

func expired(metadata string) string {
	return `{"kind":"Status","apiVersion":"v1","metadata":{` + metadata + `},"status":"Failure","reason":"Expired","code":410,"message":"too old"}`
}

// scripted calls done at the first request past the script.
func scripted(t *testing.T, done func(), script ...exchange) *kube.Client {
	pending := make(chan exchange, len(script))
	for _, e := range script {
		pending <- e
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case e := <-pending:
			if !strings.Contains(r.URL.RawQuery+"$", e.query) {
				t.Errorf("got the query %s, want one with %s", r.URL.RawQuery, e.query)
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(e.status)
			fmt.Fprint(w, e.body)
		default:
			done()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c", server.URL), 0o600))
	client, err := kube.Connect(kube.Config{Kubeconfig: kubeconfig, QPS: 100, Burst: 100})
	require.NoError(t, err)
	return client
}

// diary is a Sink that writes down what it gets.
type diary []string

func (d *diary) BeginList(context.Context) error {
	*d = append(*d, "[")
	return nil
}

func (d *diary) EndList() { *d = append(*d, "]") }

func (d *diary) Objects(_ context.Context, objects []object.Raw) error {
	for _, raw := range objects {
		*d = append(*d, map[bool]string{false: "+", true: "-"}[raw.Deleted()]+raw.Name)
	}
	return nil
}

func (d *diary) Health(health kube.Health) {
	if health.Err != nil {
		*d = append(*d, map[bool]string{false: "failed", true: "refused"}[health.Refused])
	}
}

func TestAStreamEndsOnlyWholeListsAndResumesItsWatch(t *testing.T) {
	const ok, firstPage = http.StatusOK, "limit=100$"
	whole := exchange{firstPage, ok, list(`"resourceVersion":"5"`, item("a", "1"))}
	broken, forbidden := exchange{firstPage, http.StatusInternalServerError, ""}, exchange{firstPage, http.StatusForbidden, ""}
	current := func(version string) exchange {
		return exchange{"limit=1$", ok, list(`"resourceVersion":"` + version + `"`)}
	}
	for name, c := range map[string]struct {
		script []exchange
		want   string
	}{
		"a closed watch resumes from its last event or bookmark": {[]exchange{
			whole,
			{"resourceVersion=5", ok, event("ADDED", item("b", "6")) + event("DELETED", item("a", "7"))},
			current("7"),
			{"resourceVersion=7", ok, event("BOOKMARK", item("", "9"))},
			current("12"),
			{"resourceVersion=9", ok, event("MODIFIED", item("b", "10"))},
		}, "[ +a ] +b -a +b"},
		"an expired watch lists again":                      {[]exchange{whole, {"watch=true", ok, event("ERROR", expired(""))}, whole}, "[ +a ] [ +a ]"},
		"a watch cut off in an event":                       {[]exchange{whole, {"resourceVersion=5", ok, `{"type":"ADD`}, current("6"), {"resourceVersion=5", ok, event("ADDED", item("b", "6"))}}, "[ +a ] failed +b"},
		"a server that was away is listed again":            {[]exchange{whole, {"watch=true", http.StatusBadGateway, ""}, whole}, "[ +a ] failed [ +a ]"},
		"a passing fault is no refusal":                     {[]exchange{broken, broken, whole}, "[ failed [ failed [ +a ]"},
		"a forbidden list is one, once the server is ready": {[]exchange{forbidden, forbidden, {"$", http.StatusInternalServerError, ""}, forbidden, {"$", ok, ""}}, "[ failed [ failed [ refused ["},
		"a forbidden watch is none":                         {[]exchange{whole, {"watch=true", http.StatusForbidden, ""}, current("5"), {"watch=true", http.StatusForbidden, ""}}, "[ +a ] failed failed"},
		"a server that is back at an earlier version is listed again": {[]exchange{
			whole, {"watch=true", ok, event("ADDED", item("b", "10"))}, current("9"), whole,
		}, "[ +a ] +b [ +a ]"},
		"so is one that does not answer when its watch has ended early": {[]exchange{
			whole, {"watch=true", ok, event("ADDED", item("b", "10"))}, {"limit=1$", http.StatusServiceUnavailable, ""}, whole,
		}, "[ +a ] +b [ +a ]"},
		"a page that is too large is asked for in smaller ones": {[]exchange{
			{firstPage, ok, list("", item(strings.Repeat("x", 13<<20), "1"))}, {"limit=12$", ok, whole.body},
		}, "[ +a ]"},
		"a list that is cut off":       {[]exchange{{firstPage, ok, strings.TrimSuffix(whole.body, "}")}, whole}, "[ failed [ +a ]"},
		"an answer that is not a list": {[]exchange{{firstPage, ok, `{"kind":"Status"}`}, whole}, "[ failed [ +a ]"},
		"a list whose snapshot is gone": {[]exchange{
			{firstPage, ok, list(`"continue":"next"`, item("z", "1"))}, {"continue=next", http.StatusGone, expired(`"continue":"loose"`)}, whole,
		}, "[ +z [ +a ]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, done := context.WithCancel(t.Context())
			defer done()
			var got diary
			(&kube.Reflector{Client: scripted(t, done, c.script...), Target: kube.Target{Resource: object.Namespaces()}, Sink: &got, PollInterval: time.Hour}).Run(ctx)
			require.Equal(t, c.want, strings.Join(got, " "))
		})
	}
}

func TestASingleListGoesOnPastItsSnapshotAndNamesItsKind(t *testing.T) {
	client := scripted(t, t.Fail,
		exchange{"limit=100", http.StatusOK, list(`"continue":"next"`, item("a", "1"))},
		exchange{"continue=next", http.StatusGone, expired(`"continue":"loose"`)},
		exchange{"continue=loose", http.StatusOK, list("", item("b", "2"))})
	var got []string
	require.NoError(t, client.List(t.Context(), kube.Target{Resource: object.Namespaces()}, func(page []object.Raw) error {
		decoded, err := page[0].Decode()
		require.NoError(t, err)
		got = append(got, decoded.GetAPIVersion()+" "+decoded.GetKind()+" "+decoded.GetName())
		return nil
	}))
	require.Equal(t, []string{"v1 Namespace a", "v1 Namespace b"}, got)
}
