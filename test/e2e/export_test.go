package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/export"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func connection(key, driver, path string) string {
	return objectYAML("connection.gatekeeper.sh/v1alpha1", "Connection", key, good,
		fmt.Sprintf("spec: {driver: %s, config: {path: %q, maxAuditResults: 2}}", driver, path))
}

// exported is the folder of a channel.
type exported struct {
	t      testing.TB
	folder string
}

func (e exported) files(suffix string) []string {
	paths, _ := filepath.Glob(filepath.Join(e.folder, "*Z"+suffix))
	return paths
}

// await returns the lines of the newest file with a suffix, once it satisfies a condition. ID stands for the pass's own.
func (e exported) await(suffix string, check func(lines []string) error) (lines []string) {
	e.t.Helper()
	testbed.Eventually(e.t, func() error {
		paths := e.files(suffix)
		if len(paths) == 0 {
			return errors.New("there is no file *" + suffix)
		}
		newest := paths[len(paths)-1]
		text, err := os.ReadFile(newest)
		if err != nil {
			return err
		}
		id := strings.ReplaceAll(strings.TrimSuffix(filepath.Base(newest), suffix), "_", ":")
		lines = strings.Split(strings.TrimSuffix(strings.ReplaceAll(string(text), id, "ID"), "\n"), "\n")
		return check(lines)
	})
	return lines
}

// expect waits for a pass with these violations, each as "CONSTRAINT NAME LABELS".
func (e exported) expect(suffix string, want ...string) []string {
	e.t.Helper()
	return e.await(suffix, func(lines []string) error {
		var got []string
		for _, line := range lines[1 : len(lines)-1] {
			var m export.Message
			require.NoError(e.t, json.Unmarshal([]byte(line), &m))
			got = append(got, fmt.Sprint(m.Name, " ", m.ResourceName, " ", m.ResourceLabels))
		}
		slices.Sort(got)
		return sameLines(want, got)
	})
}

func TestViolationsAreExportedAsGatekeeperDoes(t *testing.T) {
	env := newEnvironment(t)
	root := t.TempDir()
	out := exported{t, filepath.Join(root, "topics", "audit")}
	annotated := strings.Replace(marked(onConfigMaps), "}, spec: {match", ", annotations: {team: a}}, spec: {match", 1)
	env.apply(append(policyCRDs("Marked", "Leaky"), annotated, configMap("default/a", bad), configMap("default/b", good))...)
	args := []string{"--enable-violation-export", "--audit-channel=audit", "--audit-interval=1", "--write-status=false"}
	leader, _ := env.pool(1, args...)
	leader.expect("marked default/a")
	leader.awaitNote("the cluster does not serve Connections")

	// Only the Connection in Gatekeeper's namespace counts.
	env.apply(crd("connection.gatekeeper.sh", "v1alpha1", "Connection", "connections", "Namespaced"),
		connection("default/audit-connection", "disk", filepath.Join(root, "tenant")))
	leader.awaitNote("the namespace gatekeeper-system has no such Connection")
	env.apply(connection("gatekeeper-system/audit-connection", "dapr", ""))
	leader.awaitNote("the driver dapr is not supported")
	require.NoError(t, os.WriteFile(filepath.Join(root, "file"), nil, 0o600))
	env.apply(connection("gatekeeper-system/audit-connection", "disk", filepath.Join(root, "file")))
	leader.awaitNote("not a directory")

	env.apply(connection("gatekeeper-system/audit-connection", "disk", filepath.Join(root, "topics")))
	require.Equal(t, []string{
		`{"id":"ID","message":"audit is started"}`,
		`{"id":"ID","details":{},"eventType":"violation_audited","group":"constraints.gatekeeper.sh","version":"v1beta1","kind":"Marked",` +
			`"name":"marked","message":"it is marked","enforcementAction":"deny","constraintAnnotations":{"team":"a"},` +
			`"resourceAPIVersion":"v1","resourceKind":"ConfigMap","resourceNamespace":"default","resourceName":"a"` +
			`,"resourceLabels":{"bad":"x"}}`,
		`{"id":"ID","message":"audit is completed"}`,
	}, out.expect(".log", "marked a map[bad:x]"))
	require.NoDirExists(t, filepath.Join(root, "tenant"))

	_, cursor := leader.history("since=0s")
	env.apply(configMap("default/a", bad+", team: shop"))
	out.expect(".log", "marked a map[bad:x team:shop]")
	events, _ := leader.history("after=" + cursor)
	require.Empty(t, events, "a new label opens and resolves nothing")
	require.Positive(t, metric("shardkeeper_export_last_pass_time", leader))

	out.await(".log", func([]string) error { return sameLines([]string{"2"}, []string{fmt.Sprint(len(out.files(".log")))}) })

	// During a gap no pass is complete, and the complete ones stay.
	env.apply(constraint("Leaky", "orphan", onConfigMaps))
	lines := out.expect(".incomplete", "marked a map[bad:x team:shop]")
	require.Regexp(t, `"message":"audit is incomplete","gaps":\["Leaky/orphan: not evaluated`, lines[len(lines)-1])
	leader.awaitNote("the audit has gaps")
	complete := out.files(".log")
	env.apply(configMap("default/a", good))
	out.expect(".incomplete")
	require.Equal(t, complete, out.files(".log"))

	// A successor goes on in the same folder, and keeps what may quote a Secret out of it.
	terminate(leader)
	env.apply(template("Leaky", `violation[{"msg": input.review.object.data.key}] { true }`),
		constraint("Leaky", "orphan", `kinds: [{apiGroups: [""], kinds: [Secret]}]`),
		objectYAML("v1", "Secret", "default/s", good, "data: {key: c2VjcmV0}"))
	successor := env.coordinator("c2", args...)
	lines = out.expect(".log", "orphan s map[]")
	require.NotContains(t, lines[1], "c2VjcmV0")
	terminate(successor)
	require.Empty(t, append(out.files(".incomplete"), out.files(".txt")...))
	require.Len(t, out.files(".log"), 2)
}

func TestNothingIsExportedBeforeTheFirstAuditEnds(t *testing.T) {
	env := newEnvironment(t)
	out := exported{t, filepath.Join(t.TempDir(), "audit-channel")}
	env.apply(crd("connection.gatekeeper.sh", "v1alpha1", "Connection", "connections", "Namespaced"), configMap("default/a", bad),
		connection("default/mine", "disk", filepath.Dir(out.folder)))
	leader := env.coordinator("c1", env.policies(marked(onConfigMaps)),
		"--enable-violation-export", "--audit-connection=mine", "--gatekeeper-namespace=default", "--audit-interval=1h")
	leader.awaitAnyGap("worker")
	testbed.Eventually(t, func() error {
		_, err := os.Stat(out.folder)
		return err
	})
	require.Empty(t, out.files(".*"))

	// The second pass is an hour away.
	env.worker("w1")
	out.expect(".log", "marked a map[bad:x]")
	terminate(leader)
	require.Len(t, out.files(".*"), 1)
}
