package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	examplePolicies = "../../examples/policies"
	exampleCluster  = "../../examples/cluster"
	pinnedImages    = examplePolicies + "/pinned-images.yaml"
)

// Forks of sharedCompiler share the results of trying templates in a child process. Starting a child for each command
// would be most of the cost of these tests.
var sharedCompiler policy.Compiler //nolint:gochecknoglobals // It is a cache for the whole test binary.

type commandResult struct {
	code           int
	stdout, stderr string
}

func runWith(t *testing.T, stdin string, args ...string) commandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	streams := cli.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr}
	code := execute(t.Context(), standalone, args, streams, sharedCompiler.Fork())
	return commandResult{code: code, stdout: stdout.String(), stderr: stderr.String()}
}

func run(t *testing.T, args ...string) commandResult {
	t.Helper()
	return runWith(t, "", args...)
}

func (o commandResult) is(t *testing.T, code int, stderr string) commandResult {
	t.Helper()
	require.Equal(t, code, o.code, o.stdout+o.stderr)
	require.Contains(t, o.stderr, stderr)
	return o
}

// folder writes files, given as names and contents in turn.
func folder(t *testing.T, namesAndContents ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(namesAndContents); i += 2 {
		path := filepath.Join(dir, namesAndContents[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(namesAndContents[i+1]), 0o600))
	}
	return dir
}

func file(t *testing.T, name, content string) string {
	t.Helper()
	return filepath.Join(folder(t, name, content), name)
}

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func podWith(image string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec: {containers: [{image: " + image + "}]}\n"
}
