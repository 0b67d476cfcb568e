// Package e2e tests the built binary, as separate processes on real servers.
package e2e

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// build selects one of the builds of the binary.
type build int

const (
	// raceBuild has the race detector, if the tests run with -raced or -race.
	raceBuild build = iota
	// plainBuild never has it. The detector costs several times the CPU and memory, so this build is for
	// tests that load a large cluster or measure memory.
	plainBuild
	// releasedBuild is the last release.
	releasedBuild
)

// releasedCommit wrote ledgers of format 1.
const releasedCommit = "016e34e"

//nolint:gochecknoglobals // All tests share these.
var (
	raced       = flag.Bool("raced", raceEnabled, "build the pool with the race detector, even if the tests themselves run without it")
	plainBinary = sync.OnceValues(func() (string, error) { return testbed.Binary(false) })
	raceBinary  = sync.OnceValues(func() (string, error) { return testbed.Binary(true) })
	apiServers  testbed.KubePool
)

func TestMain(m *testing.M) {
	// By default, a program that is built with the race detector sleeps for a second before it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	defer apiServers.Close()
	m.Run()
}

// binary builds the program when it is first needed. Under -short it skips the test.
func binary(t testing.TB, b build) string {
	t.Helper()
	testbed.SkipIfShort(t)
	if b == releasedBuild {
		return testbed.ReleasedBinary(t, releasedCommit)
	}
	get := plainBinary
	if b == raceBuild && *raced {
		get = raceBinary
	}
	path, err := get()
	require.NoError(t, err)
	return path
}

type commandResult struct {
	stdout, stderr string
	*os.ProcessState
}

// runCommand runs the binary to its end. It fails the test on a data race, but not on an exit code.
func runCommand(t testing.TB, b build, args ...string) commandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary(t, b), args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(t, err)
	}
	require.NotContains(t, stderr.String(), "DATA RACE")
	return commandResult{stdout: stdout.String(), stderr: stderr.String(), ProcessState: cmd.ProcessState}
}
