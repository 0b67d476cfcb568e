package kube

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

func listFailures() map[string]http.HandlerFunc {
	status := func(code int, retryAfter string, delay time.Duration) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			loop.Sleep(r.Context(), delay)
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(code)
		}
	}
	return map[string]http.HandlerFunc{
		"429":                    status(http.StatusTooManyRequests, "", 0),
		"429 with Retry-After":   status(http.StatusTooManyRequests, "30", 0),
		"504 after a minute":     status(http.StatusGatewayTimeout, "", time.Minute),
		"504 after nine seconds": status(http.StatusGatewayTimeout, "", 9*time.Second),
		"410":                    status(http.StatusGone, "", 0),
		"500":                    status(http.StatusInternalServerError, "", 0),
		"no answer":              func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"a closed connection":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"no JSON":                func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	}
}

// withFailingLists runs a test on an Informer for a resource. Lists fail while broken holds a suffix of their path.
func withFailingLists(t *testing.T, plural, suffix string, fail http.HandlerFunc, test func(*testing.T, *Informer, *atomic.Value)) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Value
		broken.Store(suffix)
		cluster := &fakeCluster{}
		client := connectTo(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("limit") && strings.HasSuffix(r.URL.Path, broken.Load().(string)) {
				fail(w, r)
			} else {
				cluster.ServeHTTP(w, r)
			}
		}, nil)
		resource := object.Resource{Kind: object.Kind{Version: "v1", Kind: "Any"}, Plural: plural, Watchable: true}
		informer := client.NewInformer(t.Context(), Target{Resource: resource}, loop.NewNotifier())
		// A request that Reflectors share outlasts them.
		defer time.Sleep(time.Minute)
		defer informer.Close()
		test(t, informer, &broken)
	})
}

func TestAKindThatFailsAloneIsRefusedUntilItRecovers(t *testing.T) {
	failures := listFailures()
	failures["a trickle"] = func(w http.ResponseWriter, r *http.Request) {
		for range 300 {
			fmt.Fprint(w, " ")
			_ = http.NewResponseController(w).Flush()
			loop.Sleep(r.Context(), time.Second)
		}
	}
	failures["the same page for ever"] = func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, list(`"continue":"x"`)) }
	for name, fail := range failures {
		for _, plural := range []string{"configmaps", "namespaces"} {
			t.Run(name+" on "+plural, func(t *testing.T) {
				withFailingLists(t, plural, plural, fail, func(t *testing.T, informer *Informer, broken *atomic.Value) {
					require.False(t, after(refusalThreshold, informer).Refused, "a brief failure must not publish an empty result")
					time.Sleep(40 * time.Second)
					for range 200 {
						health := after(time.Second, informer).Health
						require.True(t, health.Refused)
						require.ErrorContains(t, health.Err, "cannot list "+plural)
					}
					broken.Store("nothing")
					requireSynced(t, after(2*time.Minute, informer))
				})
			})
		}
	}
}

func TestNoKindIsRefusedWhileAllListsFail(t *testing.T) {
	for name, fail := range listFailures() {
		t.Run(name, func(t *testing.T) {
			withFailingLists(t, "configmaps", "", fail, func(t *testing.T, informer *Informer, broken *atomic.Value) {
				for range 300 {
					require.False(t, after(time.Second, informer).Refused)
				}
				// Custom resources are served a little later than the rest, when a server starts.
				broken.Store("configmaps")
				require.False(t, after(refusalThreshold/2, informer).Refused)
			})
		})
	}
}

func TestAKindWhoseWatchKeepsFailingIsPolledWithBackoff(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusGatewayTimeout} {
		synctest.Test(t, func(t *testing.T) {
			cluster := &fakeCluster{}
			client := connectTo(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Query().Has("watch") {
					w.WriteHeader(code)
				} else {
					cluster.ServeHTTP(w, r)
				}
			}, nil)
			configMaps := object.Resource{Kind: object.Kind{Version: "v1", Kind: "ConfigMap"}, Plural: "configmaps", Watchable: true}
			informer := client.NewInformer(t.Context(), Target{Resource: configMaps}, loop.NewNotifier())
			defer informer.Close()
			time.Sleep(2 * time.Minute)
			cluster.add("a")
			cluster.edit(func(s *clusterState) { s.lists = 0 })
			polled := after(10*time.Minute, informer)
			require.ErrorContains(t, polled.Err, "cannot watch configmaps")
			require.Equal(t, []string{"a"}, namesIn(polled))
			require.LessOrEqual(t, cluster.edit(nil).lists, 26)
		})
	}
}
