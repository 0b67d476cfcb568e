package testbed

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// Binary builds this checkout's shardkeeper into bin/test, and returns its path. All test packages
// share the file, and go build does not link it again while it is up to date.
func Binary(race bool) (string, error) {
	path := filepath.Join(Root(), "bin", "test", "plain", "shardkeeper")
	if race {
		path = filepath.Join(Root(), "bin", "test", "race", "shardkeeper")
	}
	unlock, err := lockFile(path + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	return path, Build(path, fmt.Sprintf("-race=%t", race))
}

// Build builds this checkout's shardkeeper at a path, with further flags for go build.
func Build(path string, flags ...string) error {
	// Leaving out debug information makes linking quicker.
	cmd := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-w", "-o", path}, flags, []string{"./cmd/shardkeeper"})...)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}
