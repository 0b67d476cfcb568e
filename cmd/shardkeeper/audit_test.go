package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheReadmesAuditPrintsWhatItShows(t *testing.T) {
	done := run(t, "audit", "--policies", examplePolicies, "-f", exampleCluster).is(t, 1, "4 violations")
	require.Contains(t, readText(t, "../../README.md"), done.stdout+done.stderr)
}

func TestJSONLinesHaveThePublicShape(t *testing.T) {
	done := runWith(t, podWith("web"), "audit", "--policies", pinnedImages, "-f", "-", "-o", "jsonl").
		is(t, 0, "1 violation (1 warn) in 1 object")
	require.JSONEq(t, `{"constraint": {"kind": "PinnedImages", "name": "pods"}, "enforcementAction": "warn",
		"object": {"group": "", "version": "v1", "kind": "Pod", "namespace": "default", "name": "web"},
		"message": "image has no fixed version: web", "details": {}, "error": false}`, done.stdout)
}

func TestPathsMayFollowTheirFlagAsAShellExpandsThem(t *testing.T) {
	want := run(t, "audit", "--policies", examplePolicies, "-f", exampleCluster)
	require.Equal(t, want, run(t, "audit", "-f", exampleCluster+"/shop.yaml", exampleCluster+"/sandbox.yaml", "--policies",
		pinnedImages, examplePolicies+"/required-labels.yaml", "-o", "table", "--policies", examplePolicies+"/unique-hosts.yaml"))
	require.Equal(t, want.stdout, run(t, "audit", "-f", exampleCluster, examplePolicies).stdout, "policies may be among the files")
	run(t, "audit", exampleCluster).is(t, 2, "a path needs a flag before it")
}

func TestNothingExaminedIsNeverAllClear(t *testing.T) {
	clean := file(t, "pod.yaml", podWith("web:1"))
	run(t, "audit", "--policies", pinnedImages, "-f", clean).is(t, 0, "0 violations in 1 object under 1 constraint; complete")

	misspelt := func(apiVersion string) string {
		return file(t, "p.yaml", strings.Replace(readText(t, pinnedImages), "constraints.gatekeeper.sh/v1beta1", apiVersion, 1))
	}
	readsNamespace := file(t, "p.yaml",
		strings.Replace(readText(t, pinnedImages), "size(variables.floating) == 0", "namespaceObject == null", 1))
	for want, paths := range map[string][2]string{
		"there is no constraint here":     {t.TempDir(), clean},
		"there is no object here":         {pinnedImages, file(t, "empty.yaml", "# nothing\n")},
		"absent.yaml: no such file":       {pinnedImages, "absent.yaml"},
		"gatekeeper.sh is no policy kind": {misspelt("constraints.gatekeeper.sh"), clean},
		"is one of them misspelt?":        {misspelt("constraints.gatekeper.sh/v1beta1"), clean},
		"a list named items":              {pinnedImages, file(t, "list.yaml", "{apiVersion: v1, kind: List, Items: [{}]}")},
		"kind is missing":                 {pinnedImages, folder(t, "a.json", `{"items": [{}]}`, "b.yaml", podWith("web:1"))},
		"the files lack some, such as shop": {readsNamespace,
			file(t, "pod.yaml", strings.Replace(podWith("web:1"), "name: web", "name: web, namespace: shop", 1))},
		"not a Kubernetes object": {pinnedImages, file(t, "values.yaml", "replicas: 3")},
	} {
		run(t, "audit", "--policies", paths[0], "-f", paths[1]).is(t, 2, want).is(t, 2, "INCOMPLETE")
	}
	run(t, "audit", "--policies", "-", "-f", "-").is(t, 2, "only once")
	run(t, "audit", "--kubeconfig", "absent").is(t, 2, "to audit files, give -f")
	run(t, "audit", "--policies", pinnedImages, "-f", clean, "--exclude-kinds", "pods").is(t, 0, "note: Pod: not audited")
}

func TestABadFileIsNamedAndTheOthersAreStillAudited(t *testing.T) {
	dir := folder(t, "bad.yaml", "kind: Pod\napiVersion: v1\nmetadata: a: b\n", "GOOD.YML", podWith("web"), "values.yaml", "replicas: 3")
	done := run(t, "audit", "--policies", pinnedImages, "-f", dir).is(t, 2, "bad.yaml:3: invalid YAML").
		is(t, 2, "values.yaml:1: passed over")
	require.Contains(t, done.stdout, "image has no fixed version")
}

func TestDotFilesAreAuditedIfTheyHoldObjects(t *testing.T) {
	dir := folder(t, ".pod.yaml", podWith("web"), ".git/pod.yaml", podWith("web"), ".old.yaml/pod.yaml", podWith("web"),
		".pod.txt", podWith("web"), ".gitlab-ci.yml", "stages: [a]", "._pod.yaml", "\x00\x05", ".bad.yaml", "a: b: c")
	for _, paths := range [][]string{{dir}, {dir, dir + "/.pod.yaml"}} {
		done := run(t, append([]string{"audit", "--policies", pinnedImages, "-f"}, paths...)...)
		require.Equal(t, "1 violation (1 warn) in 1 object under 1 constraint; complete\n", done.stderr)
	}
	run(t, "audit", "--policies", pinnedImages, "-f", folder(t, ".pods.yaml", podWith("web")+"---\na: b: c")).is(t, 2, "invalid YAML")
	run(t, "audit", "--policies", pinnedImages, "-f", folder(t, ".twice.yaml", podWith("web")+"kind: Pod\n")).is(t, 2, ".twice.yaml")
	run(t, "audit", "--policies", folder(t, ".p.yaml", readText(t, pinnedImages)), "-f", dir).is(t, 2, "there is no constraint here")
}

func TestAnObjectsTextCannotSteerTheTerminal(t *testing.T) {
	done := runWith(t, podWith(`"\e[2J\tweb\u202e"`), "audit", "--policies", pinnedImages, "-f", "-").is(t, 0, "1 warn")
	require.Contains(t, done.stdout, `image has no fixed version: \x1b[2J\tweb\u202e`)
}

func TestStatsSayWhatEachConstraintCostAndReads(t *testing.T) {
	pods := podWith("web:1") + "---\n" + strings.Replace(podWith("web:1"), "name: web", "name: twin", 1)
	args := []string{"audit", "--stats", "--policies", pinnedImages, "-f", "-"}
	require.Regexp(t, `(?s)PinnedImages/pods +\S+ +1 +1 +50%.*reads: object.spec.containers\[\*\].image`,
		runWith(t, pods, args...).is(t, 0, "").stderr)
	require.Regexp(t, `(?s)PinnedImages/pods +\S+ +2 +0 +0%.*--no-shortcuts is set`,
		runWith(t, pods, append(args, "--no-shortcuts")...).is(t, 0, "").stderr)
}
