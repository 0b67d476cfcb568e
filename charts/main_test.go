// Package charts tests the chart: Helm installs it on a real API server, whose real
// controllers make Pods, which a stand-in for the kubelet runs as processes.
package charts

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func inCheckout(elements ...string) string {
	return filepath.Join(testbed.Root(), filepath.Join(elements...))
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
