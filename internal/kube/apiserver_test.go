package kube

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAgainstARealAPIServer(t *testing.T) {
	server, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	connect := func(t *testing.T, user string) *Client {
		client, err := Connect(Config{Kubeconfig: server.Kubeconfig(user), QPS: 100, Burst: 100})
		require.NoError(t, err)
		return client
	}
	admin := connect(t, testbed.Admin)

	t.Run("the built-in scopes are the server's", func(t *testing.T) {
		catalog, err := admin.Discover(t.Context())
		require.NoError(t, err)
		require.NotEmpty(t, catalog.Resources)
		scopes := object.BuiltinScopes()
		for _, resource := range catalog.Resources {
			require.Contains(t, scopes, resource.GroupKind())
			require.Equal(t, resource.Namespaced, scopes[resource.GroupKind()], resource.Name())
		}
	})

	t.Run("the built-in short names are the server's", func(t *testing.T) {
		_, lists, err := admin.control.ServerGroupsAndResources()
		require.NoError(t, err)
		require.NotEmpty(t, lists)
		for _, list := range lists {
			for _, served := range list.APIResources {
				kind := schema.FromAPIVersionAndKind(list.GroupVersion, served.Kind).GroupKind()
				if !strings.Contains(served.Name, "/") {
					require.ElementsMatch(t, served.ShortNames, object.BuiltinShortNames()[kind], kind)
				}
			}
		}
	})

	t.Run("a watch probe is answered, and a quiet watch ends cleanly", func(t *testing.T) {
		configMaps := Target{Resource: object.GuessResource(object.Kind{Version: "v1", Kind: "ConfigMap"}), Namespace: "default"}
		require.True(t, admin.probeWatch(t.Context(), Target{Resource: object.Namespaces()}))

		version, err := admin.currentVersion(t.Context(), configMaps)
		require.NoError(t, err)
		require.True(t, admin.canResume(t.Context(), configMaps, version))
		require.False(t, admin.canResume(t.Context(), configMaps, version+"000"))
		body, err := configMaps.watchRequest(admin.objects, version, time.Second).Stream(t.Context())
		require.NoError(t, err)
		defer body.Close()
		events, err := io.ReadAll(body)
		require.NoError(t, err)
		require.Empty(t, events)
	})

	t.Run("a token is reviewed", func(t *testing.T) {
		for token, want := range map[string]string{server.Token: testbed.Admin, "unknown": ""} {
			user, err := admin.ReviewToken(t.Context(), token, nil)
			require.NoError(t, err)
			require.Equal(t, want, user.Username)
		}
		_, err := connect(t, testbed.Limited).ReviewToken(t.Context(), server.Token, nil)
		require.ErrorContains(t, err, "cannot create tokenreviews: forbidden; add this rule")
		require.False(t, IsOutage(err))
	})

	t.Run("access is reviewed", func(t *testing.T) {
		allows := func(client *Client, account object.Key) bool {
			allowed, err := client.Allows(t.Context(), account, authorizationv1.ResourceAttributes{Verb: "list", Resource: "pods"})
			require.NoError(t, err)
			return allowed
		}
		require.True(t, allows(admin, object.Key{}))
		require.False(t, allows(connect(t, testbed.Limited), object.Key{}))
		require.True(t, allows(admin, object.Key{Namespace: "kube-system", Name: "generic-garbage-collector"}))
		require.False(t, allows(admin, object.Key{Namespace: "default", Name: "default"}))
	})

	t.Run("a review fails as an outage while the server hangs, and once it is gone", func(t *testing.T) {
		for _, stop := range []func(){func() { server.Server.Signal(syscall.SIGSTOP) }, server.Server.Kill} {
			stop()
			_, err := admin.ReviewToken(t.Context(), server.Token, nil)
			require.True(t, IsOutage(err), err)
			require.NotContains(t, err.Error(), server.Token)
		}
	})
}
