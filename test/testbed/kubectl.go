package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Kubectl installs a binary as the plugin kubectl shardkeeper in a temporary folder. It returns a function that runs kubectl
// with a kubeconfig, and returns its combined output and its exit code.
func Kubectl(t testing.TB, binary string) func(kubeconfig string, args ...string) (string, int) {
	t.Helper()
	kubectl, err := findServer("kubectl")
	require.NoError(t, err)
	home := t.TempDir()
	for _, name := range []string{"kubectl-shardkeeper", "kubectl_complete-shardkeeper"} {
		require.NoError(t, os.Symlink(binary, filepath.Join(home, name)))
	}
	return func(kubeconfig string, args ...string) (string, int) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), kubectl, args...)
		cmd.Env = append(cmd.Environ(), "HOME="+home, "KUBECONFIG="+kubeconfig, "PATH="+home+string(os.PathListSeparator)+os.Getenv("PATH"))
		output, err := cmd.CombinedOutput()
		require.NotNil(t, cmd.ProcessState, err)
		return string(output), cmd.ProcessState.ExitCode()
	}
}
