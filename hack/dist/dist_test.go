package main

import (
	"archive/zip"
	"bytes"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var static = flag.Bool("static", false, "build as a release does, which compiles every dependency again")

const (
	testVersion = "1.2.3-rc.1"
	// examplesSummary is how an audit of the examples ends.
	examplesSummary = `4 violations \(3 deny, 1 warn\) in \d+ objects under 3 constraints; complete`
)

// shell runs a script in a folder, and returns its output.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euc", script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
	return string(output)
}

func exampleCluster(t *testing.T) *testbed.Kube {
	t.Helper()
	kube, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	content := manifest.ReadPaths([]string{filepath.Join(testbed.Root(), "examples", "cluster")}, nil)
	require.NoError(t, content.Err())
	require.NoError(t, kube.Apply(t.Context(), content.Objects()...))
	return kube
}

func TestAnUnpackedArchiveAuditsACluster(t *testing.T) {
	kube := exampleCluster(t)
	out := t.TempDir()
	t.Chdir(testbed.Root())
	r := release{version: testVersion, out: out, quick: !*static}
	require.NoError(t, r.build([]string{runtime.GOOS + "/" + runtime.GOARCH}))
	require.Equal(t, 2, strings.Count(shell(t, out, "sha256sum --check "+checksumFile), ": OK\n"))

	shell(t, out, "tar -xzf *.tar.gz")
	unpacked := filepath.Join(out, "shardkeeper_"+testVersion+"_"+runtime.GOOS+"_"+runtime.GOARCH)
	require.Contains(t, shell(t, unpacked, "./shardkeeper version"), "shardkeeper v"+testVersion+" ")
	require.Regexp(t, examplesSummary, shell(t, unpacked, "./shardkeeper audit --policies examples/policies || [ $? = 1 ]",
		"KUBECONFIG="+kube.Kubeconfig(testbed.Auditor)))
	require.Contains(t, shell(t, unpacked, ". completions/shardkeeper.bash; complete -p shardkeeper"), "__start_shardkeeper")
	asPlugin := "PATH=" + unpacked + ":" + os.Getenv("PATH") + "; " + testbed.Tool("kubectl")
	require.Contains(t, shell(t, out, asPlugin+" shardkeeper --help"), "kubectl shardkeeper [command]")
	require.Contains(t, shell(t, out, asPlugin+" __complete shardkeeper viol"), "violations\t")

	rendered := shell(t, testbed.Root(),
		".tools/bin/helm template "+out+"/shardkeeper-"+testVersion+".tgz --set image.repository=mine,monitoring.dashboards.enabled=true")
	require.Contains(t, rendered, `image: "mine:`+testVersion+`"`)
	require.Contains(t, rendered, "shardkeeper-shards.json")
}

func TestAZipHoldsItsFilesInAFolder(t *testing.T) {
	packed, err := packZip("release", []file{{name: "docs/a.md", content: []byte("text"), mode: 0o644}})
	require.NoError(t, err)
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	require.NoError(t, err)
	content, err := fs.ReadFile(archive, "release/docs/a.md")
	require.NoError(t, err)
	require.Equal(t, "text", string(content))
}

func TestABadVersionIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	r := release{version: "v1.2", out: filepath.Join(t.TempDir(), "dist")}
	require.ErrorContains(t, r.build(nil), `the version is "v1.2"`)
	_, err := os.Stat(r.out)
	require.ErrorIs(t, err, fs.ErrNotExist)
}
