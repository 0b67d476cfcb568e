package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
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

func connectThrough(t *testing.T, server *testbed.Kube, handle func(http.ResponseWriter, *http.Request, http.Handler)) *kube.Client {
	config := kube.Config{Kubeconfig: server.Proxy(t, testbed.Admin, handle), QPS: 100, Burst: 100, IdleTimeout: 7 * time.Second}
	client, err := kube.Connect(config)
	require.NoError(t, err)
	return client
}

func TestASilentPeerIsNoticed(t *testing.T) {
	server, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	namespaces := kube.Target{Resource: object.Namespaces()}

	for _, c := range []struct {
		name, stalledPath  string
		staysOpen, noticed bool
	}{
		{name: "open", stalledPath: "/api", staysOpen: true, noticed: true},
		{name: "ended", stalledPath: "/api", noticed: true},
		// This looks like a server that has nothing to say, so the kind is polled.
		{name: "one-kind", stalledPath: "/api/v1/namespaces/default/configmaps"},
	} {
		t.Run("on a watch: "+c.name, func(t *testing.T) {
			t.Parallel()
			var stalled atomic.Bool
			client := connectThrough(t, server, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if !r.URL.Query().Has("watch") || !strings.HasPrefix(r.URL.Path, c.stalledPath) {
					server.ServeHTTP(w, r)
					return
				}
				server.ServeHTTP(stalling{ResponseWriter: w, stalled: &stalled}, r)
				if stalled.Load() && c.staysOpen {
					<-r.Context().Done()
				}
			})
			configMaps := object.GuessResource(object.Kind{Version: "v1", Kind: "ConfigMap"})
			configMaps.Watchable = true
			mirror := client.NewInformer(t.Context(), kube.Target{Resource: configMaps, Namespace: "default"}, loop.NewNotifier())
			defer mirror.Close()
			await := func(what string, holds func(kube.Snapshot) bool) {
				testbed.Eventually(t, func() error {
					if seen := mirror.Snapshot(); !holds(seen) {
						return fmt.Errorf("still not %s: %+v", what, seen.Health)
					}
					return nil
				})
			}
			await("following", func(seen kube.Snapshot) bool { return seen.Synced })

			stalled.Store(true)
			late := manifest.Read("test", strings.NewReader("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: "+c.name+"}}"))
			require.NoError(t, server.Apply(t.Context(), late.Objects()...))
			await("listed again", func(seen kube.Snapshot) bool {
				return seen.Objects[object.Key{Namespace: "default", Name: c.name}].Body != nil && (seen.Err != nil || !c.noticed)
			})
			// The next watch is as silent, and opening it proves nothing.
			for i := 0; c.noticed && i < 20; i++ {
				require.ErrorContains(t, mirror.Snapshot().Err, "nothing has arrived from the API server")
				time.Sleep(50 * time.Millisecond)
			}

			stalled.Store(false)
			await("following again", func(seen kube.Snapshot) bool { return seen.Synced && seen.Err == nil })
		})
	}

	for name, start := range map[string]string{"before an answer": "", "within an answer": `{"items":[`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connectThrough(t, server, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
				if start != "" {
					fmt.Fprint(w, start)
					_ = http.NewResponseController(w).Flush()
				}
				<-r.Context().Done()
			})
			ctx, cancel := context.WithTimeout(t.Context(), testbed.WaitTimeout)
			defer cancel()
			ignore := func([]object.Raw) error { return nil }
			require.ErrorContains(t, client.List(ctx, namespaces, ignore), "cannot list namespaces: nothing has arrived from the API server for 7s")
			require.ErrorContains(t, client.List(ctx, namespaces, ignore), "for 1s", "the next kind must not wait as long")
		})
	}
}
