package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/shardkeeper/shardkeeper/internal/kube/crd"
)

func TestTheChartsCRDIsUpToDate(t *testing.T) {
	spec := crd.Exemptions()
	encoded, err := yaml.Marshal(map[string]any{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": map[string]string{"name": crd.Name(spec)}, "spec": spec,
	})
	require.NoError(t, err)
	requireGenerated(t, "charts/shardkeeper/crds/exemptions.yaml", "# Written by make generate, from internal/kube/crd.\n"+string(encoded))
}
