package main

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// ratedPolicies has one policy of each language, which all find the Pod of triagedObjects. The admission policy is not rated.
const ratedPolicies = `
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: always
  annotations: {shardkeeper.io/severity: low, shardkeeper.io/category: "=Labels", shardkeeper.io/remediation: "Fix\n\e[31mit."}
spec:
  crd: {spec: {names: {kind: Always}}}
  targets: [{target: admission.k8s.gatekeeper.sh, rego: "package a\nviolation[{\"msg\": \"always\"}] { true }"}]
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Always
metadata: {name: pods, annotations: {policy.open-cluster-management.io/severity: critical}}
spec: {enforcementAction: dryrun, match: {kinds: [{apiGroups: [""], kinds: [Pod]}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: never, annotations: {shardkeeper.io/category: Admission}}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations: [{expression: "false", message: never}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: never}
spec: {policyName: never, validationActions: [Deny]}
`

const triagedObjects = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop, annotations: {team: payments}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop}, spec: {hostPID: true, containers: [{name: a, image: a}]}}
`

func exemptionOf(kind, expiresAt string) string {
	return "---\napiVersion: shardkeeper.io/v1alpha1\nkind: Exemption\nmetadata:\n  name: legacy\nspec:\n  constraints: [{kind: '" + kind +
		"'}]\n  match: {namespaces: [shop]}\n  reason: it is moving\n  expiresAt: " + expiresAt + "\n"
}

func auditTriaged(t *testing.T, morePolicies string, args ...string) commandResult {
	t.Helper()
	return run(t, append([]string{
		"audit", "--policies", file(t, "policies.yaml", ratedPolicies+morePolicies), "-f", file(t, "objects.yaml", "---"+triagedObjects),
		"--owner-key=team", "--pod-security=baseline",
	}, args...)...)
}

func TestEveryLanguageHasTriageInEveryFormat(t *testing.T) {
	exempt := exemptionOf("PodSecurity", "2999-01-01T01:00:00+01:00")
	items := gjson.Get(auditTriaged(t, exempt, "-o=json", "--sort-by=severity").is(t, 1,
		"2 violations (1 deny, 1 dryrun) and 1 exempt").stdout, "items")
	require.JSONEq(t, `[["critical", "=Labels", "payments"], ["high", "Pod Security Standards", "payments", "2999-01-01T00:00:00Z"],
		["Admission", "payments"]]`, items.Get("#.[severity,category,owner,exemption.expiresAt]").Raw)

	table := auditTriaged(t, exempt).stdout
	require.NotContains(t, table, "PodSecurity")
	require.Contains(t, table, `Always/pods  Fix \x1b[31mit.`)
	require.Regexp(t, `^SEVERITY .*\ncritical +dryrun +1 +1 +always\n- +deny +1 +1 +never\n$`,
		auditTriaged(t, exempt, "--group-by=severity").stdout)

	rows, err := csv.NewReader(strings.NewReader(auditTriaged(t, exempt, "-o=csv", "--sort-by=severity").stdout)).ReadAll()
	require.NoError(t, err)
	cell := func(row int, column string) string { return rows[row][slices.Index(rows[0], column)] }
	require.Equal(t, []string{"'=Labels", "legacy"}, []string{cell(1, "category"), cell(2, "exemption")})

	sarif := gjson.Get(auditTriaged(t, exempt, "-o=sarif").stdout, "runs.0")
	require.Equal(t, "9.5", sarif.Get(`tool.driver.rules.#(id=="Always/pods").properties.security-severity`).Str)
	require.Equal(t, `["accepted"]`, sarif.Get("results.#.suppressions.0.status").Raw)
	require.Contains(t, auditTriaged(t, exempt, "-o=junit").stdout, `<skipped message="exempt by legacy until 2999`)
}

func TestWhatFailsTheGate(t *testing.T) {
	unrated := exemptionOf("ValidatingAdmissionPolicyBinding", "2999-01-01T00:00:00Z")
	auditTriaged(t, unrated).is(t, 0, "and 1 exempt")
	auditTriaged(t, unrated, "--fail-on-severity=critical").is(t, 1, "")
	rated := exemptionOf("Always", "2999-01-01T00:00:00Z")
	auditTriaged(t, rated, "--fail-on-severity=critical").is(t, 1, "")
	auditTriaged(t, rated, "--fail-on-severity=critical", "--fail-on=nothing").is(t, 0, "")
	auditTriaged(t, rated, "--fail-on-severity=high", "--fail-on=nothing").is(t, 1, "")

	t.Log("a low severity excuses neither a failed evaluation nor a misspelt high one")
	gated := func(old, replacement string) commandResult {
		policies, _, _ := strings.Cut(strings.NewReplacer(old, replacement, "dryrun", "deny", "critical}", "low}").Replace(ratedPolicies),
			"---\napiVersion: admissionregistration")
		return run(t, "audit", "--policies", file(t, "policies.yaml", policies), "-f", file(t, "objects.yaml", "---"+triagedObjects),
			"--fail-on-severity=high")
	}
	gated("absent", "").is(t, 0, "1 violation")
	gated("{ true }", `{ f }\nf = 1 { true }\nf = 2 { true }`).is(t, 1, "1 failed evaluation")
	gated("critical}", "critcal}").is(t, 1, "critcal")

	t.Log("a baseline does not outlast an Exemption")
	saved := auditTriaged(t, exemptionOf("*", "2999-01-01T00:00:00Z"), "-o=json", "--fail-on=any").is(t, 0, "0 violations and 3 exempt")
	auditTriaged(t, exemptionOf("*", "2000-01-01T00:00:00Z"), "--baseline", file(t, "baseline.json", saved.stdout)).
		is(t, 1, "Exemption/legacy: it expired at 2000-01-01T00:00:00Z, and no longer excuses 3 findings")

	t.Log("an Exemption among the audited files, or one that is wrong, excuses nothing")
	all := exemptionOf("*", "2999-01-01T00:00:00Z")
	auditTriaged(t, "", "-f", file(t, "own.yaml", all)).is(t, 1, "3 violations").is(t, 1, "own.yaml:2: it excuses nothing, because")
	require.NotContains(t, auditTriaged(t, all, "-f", file(t, "own.yaml", all)).is(t, 0, "3 exempt").stderr, "excuses nothing")
	auditTriaged(t, exemptionOf("*", "2999-01-01")).is(t, 1, "it excuses nothing: spec.expiresAt is")
	auditTriaged(t, exemptionOf("Allways", "2999-01-01T00:00:00Z")).is(t, 1, "it names Allways, and there is no such constraint")
}

func TestAuditedFilesExcuseOnlyTheirOwnPolicies(t *testing.T) {
	const note = "it excuses nothing under --pod-security, because it is among the audited files; name its file with --policies"
	audit := func(kind string, args ...string) commandResult {
		everything := ratedPolicies + "---" + triagedObjects + exemptionOf(kind, "2999-01-01T00:00:00Z")
		return runWith(t, everything, append([]string{"audit", "-f", "-", "--fail-on=any"}, args...)...)
	}
	require.NotContains(t, audit("*").is(t, 0, "0 violations and 2 exempt").stderr, "note")
	require.Contains(t, audit("*", "--pod-security=baseline").is(t, 1, "and 2 exempt").is(t, 1, note).stdout, "PodSecurity/baseline")
	audit("PodSecurity", "--pod-security=baseline").is(t, 1, "3 violations").is(t, 1, note)
	require.NotContains(t, audit("Always", "--pod-security=baseline").is(t, 1, "and 1 exempt").stderr, note)
}
