package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var admissionLibrary = flag.String("admission-library", "",
	"a checkout of Kubescape's cel-admission-library, to compare with the API server")

func TestAPublicLibraryOfAdmissionPoliciesGivesTheAPIServersAnswers(t *testing.T) {
	if *admissionLibrary == "" {
		t.Skip("it needs -admission-library")
	}
	env := newEnvironment(t)
	read := func(elements ...string) []*unstructured.Unstructured {
		paths, err := filepath.Glob(filepath.Join(append([]string{*admissionLibrary}, elements...)...))
		require.NoError(t, err)
		content := manifest.ReadPaths(paths, nil)
		require.NoError(t, content.Err())
		return content.Objects()
	}
	apply := func(objects ...*unstructured.Unstructured) {
		require.NoError(t, env.kube.Apply(t.Context(), objects...))
	}
	apply(read("configuration", "policy-configuration-definition.yaml")...)
	apply(read("configuration", "basic-control-configuration.yaml")...)
	objects := env.createLibraryCases(read)
	policies := read("controls", "*", "policy.yaml")
	apply(policies...)

	server, messages := env.dryRunner(), 0
	for round := range slices.Chunk(policies, policiesPerRound) {
		var bindings []string
		for _, p := range round {
			bindings = append(bindings,
				binding(p.GetName(), "Warn", "paramRef: {name: basic-control-configuration, parameterNotFoundAction: Deny}"))
		}
		env.apply(bindings...)
		findings := env.auditComplete()
		require.NoError(t, sameLines(rowsWithDetails(env.auditComplete("--no-shortcuts")), rowsWithDetails(findings)))
		testbed.Eventually(t, func() error {
			n, err := server.agreesWithAdmission(t, objects, findings)
			messages += n
			return err
		})
		env.delete(bindings...)
	}
	t.Logf("%d messages of %d policies on %d objects agree", messages, len(policies), len(objects))
	require.Greater(t, messages, len(objects))
}

// createLibraryCases creates the object of each test case in the library, and returns those that the API server has accepted.
func (e *environment) createLibraryCases(read func(...string) []*unstructured.Unstructured) (objects []*unstructured.Unstructured) {
	paths, err := filepath.Glob(filepath.Join(*admissionLibrary, "controls", "*", "tests.json"))
	require.NoError(e.t, err)
	server := e.dryRunner()
	for _, path := range paths {
		var cases []struct {
			Template string   `json:"template"`
			Changes  []string `json:"field_change_list"`
		}
		text, err := os.ReadFile(path)
		require.NoError(e.t, err)
		require.NoError(e.t, json.Unmarshal(text, &cases))
		for _, c := range cases {
			o := read("test-resources", c.Template)[0]
			for _, change := range c.Changes {
				field, value, _ := strings.Cut(change, "=")
				withField(o.Object, strings.Split(field, "."), value)
			}
			o.SetName(fmt.Sprint("case-", len(objects)))
			if o.SetNamespace("default"); strings.HasPrefix(o.GetKind(), "Cluster") {
				o.SetNamespace("")
			}
			if _, refusal := server.create(e.t.Context(), o); refusal == nil && e.kube.Apply(e.t.Context(), o) == nil {
				objects = append(objects, o)
			}
		}
	}
	return objects
}

// withField sets a path such as spec.containers.[0].image to a JSON value, or else to the text.
func withField(parent any, path []string, text string) (value any) {
	if len(path) == 0 {
		if json.Unmarshal([]byte(text), &value) != nil {
			return text
		}
		return value
	}
	if i, err := strconv.Atoi(strings.Trim(path[0], "[]")); err == nil {
		items, _ := parent.([]any)
		items = append(items, make([]any, max(0, i+1-len(items)))...)
		items[i] = withField(items[i], path[1:], text)
		return items
	}
	fields, isObject := parent.(map[string]any)
	if !isObject {
		fields = map[string]any{}
	}
	fields[path[0]] = withField(fields[path[0]], path[1:], text)
	return fields
}
