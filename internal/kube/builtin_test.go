package kube_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestTheBuiltinScopesAreThoseOfARealServer(t *testing.T) {
	server, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	client, err := kube.Connect(kube.Config{Kubeconfig: server.Kubeconfig(testbed.Admin), QPS: 100, Burst: 100})
	require.NoError(t, err)
	catalog, err := client.Discover(t.Context())
	require.NoError(t, err)
	require.NotEmpty(t, catalog.Resources)
	scopes := object.BuiltinScopes()
	for _, resource := range catalog.Resources {
		require.Contains(t, scopes, resource.GroupKind())
		require.Equal(t, resource.Namespaced, scopes[resource.GroupKind()], resource.Name())
	}
}
