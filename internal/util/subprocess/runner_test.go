package subprocess_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

func recurse(depth int) int { return recurse(depth+1) + 1 } //nolint:staticcheck // It is meant to overflow the stack.

// testJob takes a verb, and a file to which it first adds a line.
func testJob() subprocess.Job {
	return subprocess.Job{Name: "test", Run: func(input []byte) {
		verb, path, _ := strings.Cut(string(input), " ")
		earlier, _ := os.ReadFile(path)
		_ = os.WriteFile(path, fmt.Appendln(earlier, os.Getpid()), 0o600)
		switch verb {
		case "spin":
			for n := 0; ; n++ {
				_ = n
			}
		case "grow":
			// Pages that are never touched come so fast that the job could end before its first check.
			kept := make([]byte, 1<<30)
			time.Sleep(time.Minute)
			runtime.KeepAlive(kept)
		case "recurse":
			fmt.Fprint(io.Discard, recurse(0))
		case "panic":
			panic("oh no")
		case "sleep":
			time.Sleep(time.Second)
		case "die":
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			time.Sleep(time.Minute)
		}
	}}
}

func TestMain(m *testing.M) {
	testJob().ServeIfChild()
	m.Run()
}

func TestAFailureNamesItsCauseAndIsCached(t *testing.T) {
	runner := subprocess.NewRunner(testJob())
	for _, c := range []struct {
		verb, want string
		limit      time.Duration
		runs       int
	}{
		{"spin", "takes more than the limit of 100ms of CPU time", 100 * time.Millisecond, 1},
		{"grow", "takes more than the limit of 256 MiB of memory", time.Minute, 1},
		{"recurse", "ends in a crash: fatal error: stack overflow", time.Minute, 1},
		{"panic", "ends in a crash: panic: oh no", time.Minute, 1},
		{"die", "was killed twice, probably for lack of memory", time.Minute, 2},
		// Time off the CPU does not count.
		{"sleep", "<nil>", 500 * time.Millisecond, 1},
	} {
		log := filepath.Join(t.TempDir(), "runs")
		for range 2 {
			failure, err := runner.Try(t.Context(), []byte(c.verb+" "+log), c.limit)
			require.NoError(t, err)
			require.Equal(t, c.want, fmt.Sprint(failure))
		}
		runs, err := os.ReadFile(log)
		require.NoError(t, err)
		require.Len(t, strings.Fields(string(runs)), c.runs, c.verb)
	}
}

func TestAHigherLimitIsTriedAnewAndCancellingStopsIt(t *testing.T) {
	runner, log := subprocess.NewRunner(testJob()), filepath.Join(t.TempDir(), "runs")
	failure, err := runner.Try(t.Context(), []byte("spin "+log), 50*time.Millisecond)
	require.NoError(t, err)
	require.NotNil(t, failure)

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	failure, err = runner.Try(ctx, []byte("spin "+log), time.Hour)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Nil(t, failure)
}
