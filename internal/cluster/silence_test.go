package cluster_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cluster"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/pace"
	"github.com/shardkeeper/shardkeeper/internal/testbed"
)

// stalling passes an answer on until it is told to stall, and then drops the rest.
type stalling struct {
	http.ResponseWriter
	stalled *atomic.Bool
}

func (s stalling) Write(p []byte) (int, error) {
	if s.stalled.Load() {
		return len(p), nil
	}
	return s.ResponseWriter.Write(p)
}

func (s stalling) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func connectThrough(t *testing.T, kube *testbed.Kube, handle func(http.ResponseWriter, *http.Request, http.Handler)) *cluster.Client {
	config := cluster.Config{Kubeconfig: kube.Proxy(t, testbed.Admin, handle), QPS: 100, Burst: 100, SilenceTimeout: 7 * time.Second}
	client, err := cluster.Connect(config)
	require.NoError(t, err)
	return client
}

func TestASilentPeerIsNoticed(t *testing.T) {
	kube, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	namespaces := cluster.Target{Resource: object.Namespaces()}

	t.Run("on a watch", func(t *testing.T) {
		t.Parallel()
		var stalled atomic.Bool
		client := connectThrough(t, kube, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if !r.URL.Query().Has("watch") {
				server.ServeHTTP(w, r)
				return
			}
			server.ServeHTTP(stalling{ResponseWriter: w, stalled: &stalled}, r)
			if stalled.Load() {
				<-r.Context().Done()
			}
		})
		mirror := client.NewMirror(t.Context(), namespaces, pace.NewBell())
		defer mirror.Close()
		await := func(what string, holds func(cluster.Reflection) bool) {
			testbed.Eventually(t, func() error {
				if seen := mirror.Look(); !holds(seen) {
					return fmt.Errorf("still not %s: %+v", what, seen.Health)
				}
				return nil
			})
		}
		await("following", func(seen cluster.Reflection) bool { return seen.Following })

		stalled.Store(true)
		late := manifest.Read("test", strings.NewReader("{apiVersion: v1, kind: Namespace, metadata: {name: late}}"))
		require.NoError(t, kube.Apply(t.Context(), late.Objects()...))
		await("listed again", func(seen cluster.Reflection) bool { return seen.Objects[object.Key{Name: "late"}].Body != nil })
		// The next watch is as silent, and opening it proves nothing.
		for range 20 {
			require.ErrorContains(t, mirror.Look().Err, "nothing has arrived from the API server")
			time.Sleep(50 * time.Millisecond)
		}

		stalled.Store(false)
		await("following again", func(seen cluster.Reflection) bool { return seen.Following && seen.Err == nil })
	})

	for name, start := range map[string]string{"before an answer": "", "within an answer": `{"items":[`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connectThrough(t, kube, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
				if start != "" {
					fmt.Fprint(w, start)
					_ = http.NewResponseController(w).Flush()
				}
				<-r.Context().Done()
			})
			ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
			defer cancel()
			ignore := func([]object.Raw) error { return nil }
			require.ErrorContains(t, client.List(ctx, namespaces, ignore), "cannot list namespaces: nothing has arrived from the API server for 7s")
			require.ErrorContains(t, client.List(ctx, namespaces, ignore), "for 1s", "the next kind must not wait as long")
		})
	}
}
