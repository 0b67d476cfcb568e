package e2e

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestHoweverAKindFailsItIsAGapOfItsOwn(t *testing.T) {
	env := newEnvironment(t)
	status := func(code int, retryAfter string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(code)
		}
	}
	body := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
	}
	failures := map[string]http.HandlerFunc{
		"throttled":    status(http.StatusTooManyRequests, "1"),
		"postponed":    status(http.StatusTooManyRequests, "3600"),
		"late":         status(http.StatusGatewayTimeout, ""),
		"unauthorized": status(http.StatusUnauthorized, ""),
		"expired":      status(http.StatusGone, ""),
		"garbled":      body("<html>"),
		"endless":      body(`{"metadata": {"continue": "again"}, "items": []}`),
		"undecodable":  body(`{"items": [{"metadata": {"name": "a", "labels": {"bad": 1e999}}}]}`),
		"reset":        func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"silent":       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	}
	// These two keep their first request waiting, so they are not listed again in this test.
	stuck := []string{"postponed", "silent"}
	want := []string{"marked default/cm"}
	for plural := range failures {
		env.apply(crd("example.com", "v1", strings.ToUpper(plural), plural, "Cluster"))
	}
	for plural := range failures {
		env.apply(objectYAML("example.com/v1", strings.ToUpper(plural), plural, bad))
		if !slices.Contains(stuck, plural) {
			want = append(want, "marked "+plural)
		}
	}
	env.apply(configMap("default/cm", bad))
	var repaired atomic.Bool
	kubeconfig := env.kube.Proxy(t, testbed.Auditor, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		plural := path.Base(r.URL.Path)
		if fail := failures[plural]; fail != nil && (!repaired.Load() || slices.Contains(stuck, plural)) {
			server = fail
		}
		server.ServeHTTP(w, r)
	})
	pool := env.run("--kubeconfig="+kubeconfig, env.policies(marked(`kinds: [{apiGroups: [example.com]}, {kinds: [ConfigMap]}]`)))

	served := pool.expectGap("cannot list", "marked default/cm")
	for plural := range failures {
		require.True(t, hasProblem(served, finding.SeverityGap, "cannot list "+plural+".example.com"), "%s: %v", plural, served.Problems)
	}
	repaired.Store(true)
	pool.expectGap("cannot list", want...)
}
