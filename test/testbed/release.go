package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ReleasedBinary builds shardkeeper as of a commit of this repository, unless an earlier run has, and returns its path.
// It skips the test in a checkout that lacks the commit.
func ReleasedBinary(t testing.TB, commit string) string {
	t.Helper()
	SkipIfShort(t)
	path := filepath.Join(Root(), "bin", "test", commit, "shardkeeper")
	if _, err := os.Stat(path); err == nil {
		return path
	}
	if exec.Command("git", "-C", Root(), "cat-file", "-e", commit).Run() != nil {
		t.Skipf("it builds the commit %s, which this checkout's history lacks", commit)
	}
	source := t.TempDir()
	archive := filepath.Join(source, "source.tar")
	for _, args := range [][]string{
		{"git", "-C", Root(), "archive", "--output", archive, commit},
		{"tar", "-xf", archive},
		{"go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "./cmd/shardkeeper"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = source
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	return path
}
