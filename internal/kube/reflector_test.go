package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// exchange is a request that a scripted server expects, and its response. A real API server cannot be made to fail in
// these ways on cue.
type exchange struct {
	// query must be part of the request's query, which is followed by a $.
	query  string
	status int
	body   string
}

// scripted calls done at the first request past the end of the script.
func scripted(t *testing.T, done func(), script ...exchange) *Client {
	pending := make(chan exchange, len(script))
	for _, e := range script {
		pending <- e
	}
	return connectTo(t, func(w http.ResponseWriter, r *http.Request) {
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
	}, nil)
}

// recorder is a Handler that writes a list as "[ a b ]", and watch events as "+added ~modified -deleted".
type recorder []string

func (r *recorder) BeginList(context.Context) error {
	*r = append(*r, "[")
	return nil
}

func (r *recorder) Page(_ context.Context, objects []object.Raw) error {
	for _, raw := range objects {
		*r = append(*r, raw.Name)
	}
	return nil
}

func (r *recorder) EndList() { *r = append(*r, "]") }

func (r *recorder) Event(_ context.Context, eventType watch.EventType, raw object.Raw) error {
	if raw.Deleted() != (eventType == watch.Deleted) {
		return fmt.Errorf("the body does not suit an event of type %s", eventType)
	}
	*r = append(*r, map[watch.EventType]string{watch.Added: "+", watch.Modified: "~", watch.Deleted: "-"}[eventType]+raw.Name)
	return nil
}

func (r *recorder) Health(health Health) {
	if health.Err != nil {
		*r = append(*r, map[bool]string{false: "failed", true: "refused"}[health.Refused])
	}
}

func TestReflectorEndsOnlyCompleteListsAndResumesItsWatch(t *testing.T) {
	const ok, firstPage = http.StatusOK, "limit=100$"
	var (
		complete       = exchange{firstPage, ok, list(`"resourceVersion":"5"`, item("a", "1"))}
		broken         = exchange{firstPage, http.StatusInternalServerError, ""}
		forbidden      = exchange{firstPage, http.StatusForbidden, ""}
		forbiddenWatch = exchange{"watch=true", http.StatusForbidden, ""}
		addedAt10      = exchange{"watch=true", ok, event("ADDED", item("b", "10"))}
		ready          = exchange{"$", ok, ""}
		notReady       = exchange{"$", http.StatusInternalServerError, ""}
	)
	current := func(version string) exchange {
		return exchange{"limit=1$", ok, list(`"resourceVersion":"` + version + `"`)}
	}
	for _, c := range []struct {
		name, want string
		script     []exchange
	}{
		{"a closed watch resumes from its last event or bookmark", "[ a ] +b -a ~b", []exchange{
			complete,
			{"resourceVersion=5", ok, event("ADDED", item("b", "6")) + event("DELETED", item("a", "7"))},
			current("7"),
			{"resourceVersion=7", ok, event("BOOKMARK", item("", "9"))},
			current("12"),
			{"resourceVersion=9", ok, event("MODIFIED", item("b", "10"))},
		}},
		{"an expired watch lists again", "[ a ] [ a ]", []exchange{complete, {"watch=true", ok, event("ERROR", expired(""))}, complete}},
		{"a watch cut off in an event resumes before it", "[ a ] failed +b", []exchange{
			complete, {"resourceVersion=5", ok, `{"type":"ADD`}, current("6"), {"resourceVersion=5", ok, event("ADDED", item("b", "6"))},
		}},
		{"a watch that is closed at once has failed", "[ a ] failed", []exchange{complete, {"watch=true", ok, ""}}},
		{"a server that was down is listed again", "[ a ] failed [ a ]", []exchange{
			complete, {"watch=true", http.StatusBadGateway, ""}, complete,
		}},
		{"a brief fault is not a refusal", "[ failed [ failed [ a ]", []exchange{broken, broken, complete}},
		{"a forbidden list is a refusal once the server is ready", "[ failed [ failed [ refused [", []exchange{
			forbidden, forbidden, notReady, forbidden, ready,
		}},
		{"a forbidden watch is not a refusal", "[ a ] failed failed", []exchange{complete, forbiddenWatch, current("5"), forbiddenWatch}},
		{"a server that is back at an earlier version is listed again", "[ a ] +b [ a ]", []exchange{
			complete, addedAt10, current("9"), complete,
		}},
		{"a server that does not answer after an interrupted watch is listed again", "[ a ] +b [ a ]", []exchange{
			complete, addedAt10, {"limit=1$", http.StatusServiceUnavailable, ""}, complete,
		}},
		{"a page that is too large is requested in smaller ones", "[ a ]", []exchange{
			{firstPage, ok, list("", item(strings.Repeat("x", maxPageBytes), "1"))}, {"limit=12$", ok, complete.body},
		}},
		{"a truncated list fails", "[ failed [ a ]", []exchange{{firstPage, ok, strings.TrimSuffix(complete.body, "}")}, complete}},
		{"a response that is not a list fails", "[ failed [ a ]", []exchange{{firstPage, ok, `{"kind":"Status"}`}, complete}},
		{"a list whose snapshot expires starts again", "[ z [ a ]", []exchange{
			{firstPage, ok, list(`"continue":"next"`, item("z", "1"))},
			{"continue=next", http.StatusGone, expired(`"continue":"inconsistent"`)},
			complete,
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, done := context.WithCancel(t.Context())
				defer done()
				var got recorder
				client := scripted(t, done, c.script...)
				(&Reflector{Client: client, Target: Target{Resource: object.Namespaces()}, Handler: &got, PollInterval: time.Hour}).Run(ctx)
				require.Equal(t, c.want, strings.Join(got, " "))
			})
		})
	}
}
