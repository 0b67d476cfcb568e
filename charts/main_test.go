// Package charts tests the Helm chart. Helm installs it on a real API server, real controllers create its Pods,
// and a fake kubelet runs those as processes.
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
