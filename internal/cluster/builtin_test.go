package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cluster"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/testbed"
)

func TestTheBuiltinScopesAreThoseOfARealServer(t *testing.T) {
	kube, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	client, err := cluster.Connect(cluster.Config{Kubeconfig: kube.Kubeconfig(testbed.Admin), QPS: 100, Burst: 100})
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
