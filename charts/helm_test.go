package charts

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	namespace = "pool"
	release   = "audit"
	// name is the prefix of the names of the release's objects.
	name = release + "-shardkeeper"

	imageFlag = "--set=image.repository=example.com/shardkeeper"
)

// helm returns Helm's combined output. It uses a temporary HOME, to leave the user's files alone.
func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	home := testbed.For(t).Dir
	cmd := exec.CommandContext(t.Context(), testbed.Tool("helm"), append(args, "--namespace", namespace)...)
	cmd.Env = []string{"HOME=" + home}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// values returns the flag for a file with this YAML.
func values(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return "--values=" + path
}

func example(file string) string { return "--values=shardkeeper/examples/" + file }

func parse(t *testing.T, text string) []*unstructured.Unstructured {
	t.Helper()
	content := manifest.Read("test", strings.NewReader("---\n"+text))
	require.NoError(t, content.Err())
	return content.Objects()
}

// renderedChart is the chart's objects, by KIND/NAME.
type renderedChart map[string]*unstructured.Unstructured

func render(t *testing.T, args ...string) renderedChart {
	t.Helper()
	output, err := helm(t, append([]string{"template", release, "./shardkeeper", imageFlag}, args...)...)
	require.NoError(t, err, output)
	objects := renderedChart{}
	for _, o := range parse(t, output) {
		objects[o.GetKind()+"/"+o.GetName()] = o
	}
	return objects
}

func decode[Object any](t *testing.T, objects renderedChart, key string) (typed Object) {
	t.Helper()
	require.NotNil(t, objects[key], key)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects[key].Object, &typed))
	return typed
}
