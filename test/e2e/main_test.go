// Package e2e tests the built binary, as separate processes on real servers.
package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// binariesVariable names the folder that TestMain has built into.
const binariesVariable = "E2E_BINARIES"

// The two builds. The race detector costs several times the CPU and memory, so tests
// on the reference cluster, and those that measure memory, use the plain one.
const (
	raceBuild  = "raced"
	plainBuild = "plain"
)

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "shardkeeper-e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for build, race := range map[string]bool{raceBuild: raceEnabled, plainBuild: false} {
		cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-ldflags=-w", "-o", filepath.Join(dir, build), "./cmd/shardkeeper")
		cmd.Dir = testbed.Root()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go build: %w\n%s", err, output)
		}
	}
	if err := errors.Join(os.Setenv(binariesVariable, dir), os.Setenv("GORACE", "atexit_sleep_ms=0")); err != nil {
		return err
	}
	m.Run()
	return nil
}

func binary(build string) string { return filepath.Join(os.Getenv(binariesVariable), build) }

// commandResult is how a command has ended.
type commandResult struct {
	stdout, stderr string
	*os.ProcessState
}

func runCommand(t testing.TB, build string, args ...string) commandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary(build), args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return commandResult{stdout: stdout.String(), stderr: stderr.String(), ProcessState: cmd.ProcessState}
}
