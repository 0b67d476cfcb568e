// Package charts tests the chart: Helm installs it on a real API server, whose real
// controllers make Pods, which a stand-in for the kubelet runs as processes.
package charts

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// imageVariable names the folder that stands for the images: TestMain has built into it.
const imageVariable = "CHARTS_IMAGE"

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "shardkeeper-charts")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", dir, "../cmd/shardkeeper").CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	if err := os.Setenv(imageVariable, dir); err != nil {
		return err
	}
	m.Run()
	return nil
}

func inCheckout(elements ...string) string {
	return filepath.Join(testbed.Root(), filepath.Join(elements...))
}

func tool(name string) string { return inCheckout(".tools", "bin", name) }

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
