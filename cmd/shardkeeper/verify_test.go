package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// suiteFolder holds a suite with the given tests, in a subfolder, and the files that they may name.
func suiteFolder(t *testing.T, tests string) string {
	template, constraint, _ := strings.Cut(readText(t, pinnedImages), "---\n")
	return folder(t,
		"sub/suite.yaml", "kind: Suite\napiVersion: test.gatekeeper.sh/v1alpha1\ntests: ["+tests+"]",
		"sub/template.yaml", template, "sub/constraint.yaml", constraint, "sub/invalid.yaml", constraint+"  parameters: {unknown: 1}\n",
		"sub/pinned.yaml", podWith("web:1"), "sub/floating.yaml", podWith("web"), "sub/two.yaml", podWith("a")+"---\n"+podWith("b"),
		"sub/deployment.yaml", named("apps/v1", "Deployment", "name: web", "spec: {template: {spec: {containers: [{image: web}]}}}"),
		"sub/expansion.yaml", `---
{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: jobs}, spec: {
			applyTo: [{groups: [batch], versions: [v1], kinds: [Job]}],
			templateSource: spec.template, generatedGVK: {version: v1, kind: Pod}}}
---
{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: pods}, spec: {
			applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}],
			templateSource: spec.template, generatedGVK: {version: v1, kind: Pod}}}`,
		"sub/broken-on-purpose.yaml", "a: b: c",
		"sub/delete.yaml", "apiVersion: admission.k8s.io/v1\nkind: AdmissionReview\nrequest: {operation: DELETE}")
}

func testOf(cases string) string {
	return "{name: pins, template: template.yaml, constraint: constraint.yaml, cases: [" + cases + "]}"
}

func TestSuitesThatPass(t *testing.T) {
	dir := suiteFolder(t, testOf(`
		{name: pinned, object: pinned.yaml, assertions: [{violations: no}, {violations: 0}]},
		{name: floating, object: floating.yaml, assertions: [{}, {violations: yes},
			{violations: 1, message: "fixed.*web$"}, {violations: "no", message: other}]},
		{name: later, skip: true, colour: red}`)+", {name: 404, template: template.yaml, constraint: invalid.yaml, invalid: true}")
	done := run(t, "verify", "-v", dir+"/...").is(t, 0, `unknown field "tests[0].cases[2].colour"`)
	require.Contains(t, done.stdout, "--- PASS: pins/pinned\n--- PASS: pins/floating\n--- SKIP: pins/later\n--- PASS: 404\n")
	require.Contains(t, done.stdout, "PASS: 3 passed, 0 failed, 1 skipped")

	sub := filepath.Join(dir, "sub")
	for selector, passed := range map[string]string{"pins//^pinned": "1", "float": "1", "^pins$": "2", "404//": "1"} {
		require.Contains(t, run(t, "verify", sub, "--run", selector).stdout, "PASS: "+passed+" passed", selector)
	}
	run(t, "verify", sub, "--run", "typo").is(t, 2, "matches no test")
	run(t, "verify", dir).is(t, 2, "there is no Suite here")
	run(t, "verify", suiteFolder(t, "{name: [}")+"/...").is(t, 2, "suite.yaml:")
}

func TestASuiteExpandsWorkloads(t *testing.T) {
	test := testOf(`{object: deployment.yaml, assertions: [{violations: 1, message: "^.Implied by pods. image has"}]}`)
	run(t, "verify", suiteFolder(t, test)+"/...").is(t, 1, "")
	run(t, "verify", suiteFolder(t, strings.Replace(test, "cases:", "expansion: expansion.yaml, cases:", 1))+"/...").is(t, 0, "")
	wrong := run(t, "verify", suiteFolder(t, strings.Replace(test, "cases:", "expansion: two.yaml, cases:", 1))+"/...").is(t, 1, "")
	require.Contains(t, wrong.stdout, "holds a Pod of v1, which is no expansion")
}

func TestASuiteAppliesTheMutatorsBesideItsExpansionTemplates(t *testing.T) {
	test := testOf("{object: deployment.yaml, assertions: [{violations: no}]}")
	dir := suiteFolder(t, strings.Replace(test, "cases:", "expansion: expansion.yaml, cases:", 1))
	path := filepath.Join(dir, "sub", "expansion.yaml")
	templates, err := os.ReadFile(path)
	require.NoError(t, err)
	for tag, want := range map[string]string{":1": "1 passed", ":latest": "got 1 violations", "1": "assignTag must be"} {
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `%s
---
{apiVersion: mutations.gatekeeper.sh/v1alpha1, kind: AssignImage, metadata: {name: pin}, spec: {
			applyTo: [{groups: [""], versions: [v1], kinds: [Pod]}],
			location: "spec.containers[name: *].image", parameters: {assignTag: %q}}}`, templates, tag), 0o600))
		require.Contains(t, run(t, "verify", dir+"/...").stdout, want)
	}
}

func TestSuitesThatFail(t *testing.T) {
	for _, c := range []struct{ want, test string }{
		{`got 1 violations but want none; all messages: ["image has`, testOf("{object: floating.yaml, assertions: [{violations: no}]}")},
		{"got 0 violations but want at least 1", testOf("{object: pinned.yaml, assertions: [{}]}")},
		{`got 0 violations matching "other" but want 1`, testOf("{object: floating.yaml, assertions: [{violations: 1, message: other}]}")},
		{"must be yes, no or a count", testOf("{object: pinned.yaml, assertions: [{violations: maybe}]}")},
		{"the case has no assertions", testOf("{object: pinned.yaml}")},
		{"holds 2 objects", testOf("{object: two.yaml, assertions: [{}]}")},
		{"absent.yaml: no such file", testOf("{object: pinned.yaml, inventory: [absent.yaml], assertions: [{violations: no}]}")},
		{"needs request.oldObject", testOf("{object: delete.yaml, assertions: [{violations: no}]}")},
		{"has no field spec.parameters", "{template: template.yaml, constraint: invalid.yaml}"},
		{"the constraint is valid", "{template: template.yaml, constraint: constraint.yaml, invalid: true}"},
		{"which is no template", "{template: pinned.yaml, constraint: constraint.yaml}"},
	} {
		require.Contains(t, run(t, "verify", suiteFolder(t, c.test)+"/...").is(t, 1, "").stdout, c.want)
	}
}
