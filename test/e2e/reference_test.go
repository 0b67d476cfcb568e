package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/shard"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// libraryPolicies returns the flags for the library's templates and the reference constraints.
func libraryPolicies(t testing.TB) []string {
	return []string{"--policies=" + templateFile(t), "--policies=" + testbed.SharedPath(t, "refcluster", "constraints.yaml")}
}

func templateFile(t testing.TB) string {
	paths, err := filepath.Glob(testbed.SharedPath(t, "gatekeeper-library", "*", "*", "template.yaml"))
	require.NoError(t, err)
	var all []byte
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		all = append(append(all, "\n---\n"...), text...)
	}
	path := filepath.Join(t.TempDir(), "templates.yaml")
	require.NoError(t, os.WriteFile(path, all, 0o600))
	return path
}

// referenceObjects returns the reference cluster for a number of apps, as JSON Lines.
func referenceObjects(t testing.TB, apps int) []byte {
	lines, err := exec.Command("python3", testbed.SharedPath(t, "refcluster", "generate.py"), "--apps", strconv.Itoa(apps)).Output()
	require.NoError(t, err)
	return lines
}

// newReferenceEnvironment starts an API server that holds the reference cluster. Loading that costs more
// than any test does, so etcd's data is kept in .tools/snapshots for later runs.
func newReferenceEnvironment(t testing.TB, apps int) *environment {
	sandbox := testbed.For(t)
	var objects []json.RawMessage
	for line := range bytes.Lines(referenceObjects(t, apps)) {
		objects = append(objects, line)
	}
	cache := filepath.Join(testbed.Root(), ".tools", "snapshots")
	snapshot, err := testbed.CachedSnapshot(t.Context(), cache, objects, func(testbed.InvalidError) bool { return false })
	require.NoError(t, err)
	kube, err := sandbox.StartKubeFromSnapshot(t.Context(), snapshot)
	require.NoError(t, err)
	env := newEnvironmentOn(t, kube)
	env.build = plainBuild
	env.user = testbed.Admin
	return env
}

// row keeps only the code of a Rego error, whose wording may differ from Gatekeeper's.
func row(columns []string, message string) string {
	if code := regexp.MustCompile(`\beval_\w+_error\b`); strings.Contains(message, "eval_") && code.MatchString(message) {
		message = code.FindString(message)
	}
	return strings.Join(append(columns, message), "\t")
}

func expectedRows(t testing.TB, name string) []string {
	file, err := os.Open(testbed.SharedPath(t, "refcluster", "expected", name+".tsv.gz"))
	require.NoError(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	text, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	var rows []string
	for line := range strings.Lines(string(text)) {
		columns := strings.Split(line, "\t")
		var message string
		require.NoError(t, json.Unmarshal([]byte(columns[6]), &message))
		rows = append(rows, row(columns[:6], message))
	}
	return rows
}

func rowsOf(findings []finding.Finding) []string {
	rows := make([]string, len(findings))
	for i, f := range findings {
		rows[i] = row([]string{f.Constraint.Kind, f.Constraint.Name, f.EnforcementAction, f.Object.Kind, f.Object.Namespace, f.Object.Name},
			f.Message)
	}
	return rows
}

func decodeLines(t testing.TB, text string) (findings []finding.Finding) {
	for line := range strings.Lines(text) {
		var f finding.Finding
		require.NoError(t, json.Unmarshal([]byte(line), &f))
		findings = append(findings, f)
	}
	return findings
}

// auditOnce expects an audit with no gap, and with a deny violation.
func auditOnce(t testing.TB, b build, args ...string) []finding.Finding {
	t.Helper()
	done := runCommand(t, b, append([]string{"audit", "-o", "jsonl"}, args...)...)
	require.Equal(t, 1, done.ExitCode(), done.stderr)
	return decodeLines(t, done.stdout)
}

// requireRows does not retry: once a pool reports that it is complete, its findings must be right.
func (m *member) requireRows(want []string) {
	m.t.Helper()
	found, _, err := m.findings(api.Filter{})
	require.NoError(m.t, err)
	require.NoError(m.t, sameLines(want, rowsOf(found)))
}

func TestTheLibrarysSuitesPass(t *testing.T) {
	t.Parallel()
	library := testbed.SharedPath(t, "gatekeeper-library", "...")
	// The run with CEL also has templates in Rego, so it takes both languages through the race detector.
	for cel, b := range map[bool]build{true: raceBuild, false: plainBuild} {
		done := runCommand(t, b, "verify", library, fmt.Sprintf("--enable-k8s-native-validation=%t", cel))
		require.True(t, done.Success(), done.stdout+done.stderr)
		require.Contains(t, done.stdout, "PASS: 270 passed, 0 failed, 0 skipped")
	}
}

func TestFilesGiveGatekeepersFindings(t *testing.T) {
	testbed.SkipIfShort(t)
	t.Parallel()
	clusters := map[int]string{}
	for _, apps := range []int{100, 1000} {
		clusters[apps] = filepath.Join(t.TempDir(), "cluster.jsonl")
		require.NoError(t, os.WriteFile(clusters[apps], referenceObjects(t, apps), 0o600))
	}
	library := libraryPolicies(t)
	for _, set := range []struct {
		name  string
		build build
		apps  int
		flags []string
	}{
		// expansion-100 takes the same policies and objects through the race detector.
		{"library-100", plainBuild, 100, library},
		{"hard-100", raceBuild, 100, []string{"--policies", testbed.SharedPath(t, "refcluster", "hard-templates.yaml")}},
		{"expansion-100", raceBuild, 100, append(library, "--policies", testbed.SharedPath(t, "refcluster", "expansion.yaml"))},
		{"library-100", plainBuild, 100, append(library, "--no-shortcuts")},
		{"library-1000", plainBuild, 1000, library},
	} {
		t.Run(set.name, func(t *testing.T) {
			found := auditOnce(t, set.build, append([]string{"-f", clusters[set.apps]}, set.flags...)...)
			require.NoError(t, sameLines(expectedRows(t, set.name), rowsOf(found)))
		})
	}
}

// This test is not parallel: it is the longest, and would otherwise be left running alone at the end.
func TestThePoolServesGatekeepersFindingsThroughKills(t *testing.T) {
	env := newReferenceEnvironment(t, 1000)
	policies := libraryPolicies(t)
	want := expectedRows(t, "library-1000")

	leader, workers := env.pool(1, policies...)
	require.Equal(t, 1, kindIn(leader.awaitWorkers("w1"), "Pod").Slices)
	leader.requireRows(want)
	terminate(leader, workers[0])
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())

	leader, workers = env.pool(3, policies...)
	require.Equal(t, shard.DefaultCount, kindIn(leader.awaitWorkers("w1", "w2", "w3"), "Pod").Partitions)
	standby := env.coordinator("c2", policies...)
	require.Equal(t, "c1", standby.awaitWorkers("w1", "w2", "w3").Leader)
	standby.requireRows(want)

	totals := standby.watchTotal()
	leader.Kill()
	workers[1].Kill()
	require.Equal(t, "c2", standby.awaitWorkers("w1", "w3").Leader)
	standby.requireRows(want)
	require.Equal(t, []string{strconv.Itoa(len(want))}, totals())
}
