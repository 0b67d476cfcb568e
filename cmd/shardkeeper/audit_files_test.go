package main

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// denyAll writes a policy that denies every object that it matches, with the object's kind and namespace as its message.
func denyAll(t *testing.T, match string, more ...string) string {
	return file(t, "policies.yaml", `---
{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: all}, spec: {crd: {spec: {names: {kind: All}}},
 targets: [{target: admission.k8s.gatekeeper.sh, rego: 'package all violation[{"msg": m}] {
   m := sprintf("%s in <%s>", [input.review.object.kind, object.get(input.review.object.metadata, "namespace", "")]) }'}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: All, metadata: {name: all}, spec: {match: {`+match+`}}}
`+documents(more...))
}

func documents(all ...string) (text string) {
	for _, document := range all {
		text += "---\n" + document + "\n"
	}
	return text
}

func named(apiVersion, kind, metadata string, fields ...string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {%s}, %s}", apiVersion, kind, metadata, strings.Join(fields, ", "))
}

func auditStdin(t *testing.T, policies, objects string, args ...string) commandResult {
	return runWith(t, objects, append([]string{"audit", "--policies", policies, "-f", "-"}, args...)...)
}

func (o commandResult) column(path string) string { return gjson.Get(o.stdout, "items.#."+path).Raw }

const onPods = `kinds: [{apiGroups: [""], kinds: [Pod]}]`

func TestObjectsWithoutANamespaceArePlacedAsKubectlWould(t *testing.T) {
	crd := func(kind, scope string) string {
		return named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: x",
			"spec: {group: example.com, scope: "+scope+", names: {kind: "+kind+"}}")
	}
	objects := documents(
		named("v1", "Pod", "name: a"), named("v1", "Pod", "name: b, namespace: other"),
		named("rbac.authorization.k8s.io/v1", "ClusterRole", "name: c, namespace: shop"),
		crd("Global", "Cluster"), named("example.com/v1", "Global", "name: d"), crd("ClusterPart", "Namespaced"),
		named("example.com/v1", "ClusterPart", "name: e"))
	namespaced := denyAll(t, "scope: Namespaced")
	require.Equal(t, `["Pod in <default>","Pod in <other>","ClusterPart in <default>"]`,
		auditStdin(t, namespaced, objects, "-o=json").is(t, 1, "complete").column("message"))
	require.Equal(t, `["shop","other","shop"]`, auditStdin(t, namespaced, objects, "-o=json", "-n", "shop").column("object.namespace"))
	require.Equal(t, `["c","x","d","x"]`, auditStdin(t, denyAll(t, "scope: Cluster"), objects, "-o=json").column("object.name"))

	ingress := func(name string) string {
		return named("networking.k8s.io/v1", "Ingress", "name: "+name, "spec: {rules: [{host: shop.example.com}]}")
	}
	auditStdin(t, examplePolicies, documents(ingress("a"), ingress("b"))).is(t, 1, "2 violations")

	widget := documents(named("example.com/v1", "Widget", "name: w"))
	auditStdin(t, namespaced, widget).is(t, 1, "taken to be in the namespace default")
	auditStdin(t, denyAll(t, "scope: Cluster"), widget).is(t, 2, "gap: Widget.example.com: its scope is not known")
	auditStdin(t, denyAll(t, "scope: Cluster, kinds: [{kinds: [Widget]}]"), widget).is(t, 1, "; complete")

	auditStdin(t, denyAll(t, onPods), documents(named("v1", "pod", "name: a"))).is(t, 2, "there is no kind pod; did you mean Pod?")
	auditStdin(t, namespaced, objects, "-n", "Shop!").is(t, 2, "no namespace can be called")
	run(t, "audit", "-n", "shop").is(t, 2, "places the objects of -f files")
}

func TestABaselineMatchesObjectsThatItHasInNoNamespace(t *testing.T) {
	entry := func(group, kind, namespace string) string {
		return fmt.Sprintf(`{"constraint": {"kind": "All", "name": "all"}, "enforcementAction": "deny", "message": "%[2]s in <%[3]s>",
			"object": {"group": %[1]q, "version": "v1", "kind": %[2]q, "namespace": %[3]q, "name": "a"}}`, group, kind, namespace)
	}
	baseline := "--baseline=" + file(t, "old.jsonl", entry("", "Pod", "")+entry("", "Node", "shop"))
	objects := documents(named("v1", "Pod", "name: a"), named("v1", "Node", "name: a, namespace: shop"))
	auditStdin(t, denyAll(t, ""), objects, baseline).is(t, 0, "0 new, 2 in the baseline, 0 gone")
	auditStdin(t, denyAll(t, ""), objects, baseline, "-n=shop").is(t, 0, "0 new, 2 in the baseline, 0 gone")
	auditStdin(t, denyAll(t, ""), documents(named("v1", "Pod", "name: a, namespace: other")), baseline).is(t, 1, "1 new")
}

func TestPodTemplatesAreExaminedOrNamed(t *testing.T) {
	const template = "template: {spec: {containers: [{image: web}]}}"
	workloads := []string{named("batch/v1", "CronJob", "name: w", "spec: {jobTemplate: {spec: {"+template+"}}}"),
		named("v1", "PodTemplate", "name: w", template)}
	for kind, version := range map[string]string{
		"Deployment": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "ReplicaSet": "apps/v1", "Job": "batch/v1",
		"ReplicationController": "v1",
	} {
		workloads = append(workloads, named(version, kind, "name: w", "spec: {"+template+"}"))
	}
	policies := denyAll(t, "scope: Namespaced, "+onPods)
	for _, workload := range workloads {
		auditStdin(t, policies, documents(workload)).is(t, 0, "Pod templates of these (1); give --expand-workloads")
		done := auditStdin(t, policies, documents(workload), "--expand-workloads", "-o=json").is(t, 1, "")
		require.Equal(t, `["[Implied by expand-workloads] Pod in <default>"]`, done.column("message"), workload)
		require.NotContains(t, done.stderr, "note")
	}
	const unseen = "admission policies on Pods have not examined the Pod templates of these (1)"
	binding := podBinding(`validations: [{expression: "false"}]`, "")
	for _, flag := range []string{"--expand-workloads=false", "--expand-workloads"} {
		auditStdin(t, file(t, "p.yaml", binding), documents(workloads[1]), flag).is(t, 0, unseen)
	}
	both := file(t, "p.yaml", strings.Replace(binding, "[pods]", "[pods, podtemplates]", 1))
	require.NotContains(t, auditStdin(t, both, documents(workloads[1])).is(t, 1, "").stderr, unseen)
	require.NotContains(t, auditStdin(t, policies, documents(workloads[1]), "--pod-security=baseline").stderr, unseen)

	rollout := documents(named("argoproj.io/v1alpha1", "Workflow", "name: w", "spec: {steps: [{job: {"+template+"}}]}"))
	auditStdin(t, policies, rollout, "--expand-workloads").is(t, 0, "add an ExpansionTemplate")

	own := named("expansion.gatekeeper.sh/v1beta1", "ExpansionTemplate", "name: own",
		"spec: {applyTo: [{groups: [batch], versions: [v1], kinds: [CronJob]}], templateSource: spec.jobTemplate, "+
			"generatedGVK: {group: batch, version: v1, kind: Job}}")
	auditStdin(t, denyAll(t, onPods, own), documents(workloads[0]), "--expand-workloads").is(t, 1, "1 violation ")
}

func TestAFailedEvaluationIsNeverExcused(t *testing.T) {
	pod := documents(named("v1", "Pod", "name: a, namespace: shop"))
	selecting := denyAll(t, onPods+", namespaceSelector: {matchLabels: {audited: x}}")
	saved := auditStdin(t, selecting, pod, "-o=jsonl").
		is(t, 2, "gap: All/all: it reads Namespace objects, and the files lack some, such as shop")
	auditStdin(t, selecting, pod, "--baseline", file(t, "baseline", saved.stdout)).is(t, 2, "1 new, 0 in the baseline")
	auditStdin(t, selecting, pod+documents(named("v1", "Namespace", "name: shop"))).is(t, 0, "; complete")
	byName := denyAll(t, onPods+", namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}")
	auditStdin(t, byName, pod+documents(named("v1", "Namespace", "name: shop"))).is(t, 1, "1 violation (1 deny) ")
	deployment := documents(named("apps/v1", "Deployment", "name: w", "spec: {template: {spec: {containers: []}}}"))
	auditStdin(t, selecting, deployment, "--expand-workloads").is(t, 2, "such as default")

	const conflict = `package all f = 1 { true } f = 2 { true } violation[{"msg": f}] { true } `
	failing := file(t, "p.yaml", strings.Replace(readText(t, denyAll(t, onPods)), "package all ", conflict, 1))
	saved = auditStdin(t, failing, pod, "-o=jsonl").is(t, 1, "1 failed evaluation")
	auditStdin(t, failing, pod, "--baseline", file(t, "baseline", saved.stdout)).is(t, 1, "1 new, 0 in the baseline, 0 gone")
}

func TestNothingAmongThePoliciesIsDroppedInSilence(t *testing.T) {
	pod := documents(named("v1", "Pod", "name: a"))
	const elsewhere = "kinds: [{apiGroups: [apps], kinds: [Deployment]}]"
	for _, foreign := range []string{
		named("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy", "name: p"),
		named("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicyBinding", "name: p"),
		named("kyverno.io/v1", "ClusterPolicy", "name: p"), named("policies.kyverno.io/v1alpha1", "ValidatingPolicy", "name: p"),
		named("policies.kubewarden.io/v1", "ClusterAdmissionPolicy", "name: p"),
		named("v1", "ConfigMap", "name: p, labels: {openpolicyagent.org/policy: rego}"),
	} {
		auditStdin(t, denyAll(t, elsewhere, foreign), pod).is(t, 2, "a policy for another engine")
		run(t, "audit", "-f", denyAll(t, elsewhere, foreign)).is(t, 2, "a policy for another engine")
		run(t, "preview", "-f", denyAll(t, elsewhere, foreign)).is(t, 2, "a policy for another engine")
		auditStdin(t, denyAll(t, elsewhere), documents(foreign)).is(t, 0, "; complete")
	}
	source := readText(t, denyAll(t, elsewhere))
	auditStdin(t, folder(t, "p.yaml", source, "src.rego", "# All\npackage all\n", "src_test.rego", "package all_test"), pod).
		is(t, 0, "; complete")
	auditStdin(t, folder(t, "p.yaml", source, "deny.rego", "package main"), pod).is(t, 2, "deny.rego: not evaluated")

	tenants := named("config.gatekeeper.sh/v1alpha1", "Config", "name: config, namespace: team",
		`spec: {match: [{excludedNamespaces: [default], processes: ["*"]}]}`)
	run(t, "audit", "-f", denyAll(t, onPods, tenants, named("v1", "Pod", "name: a"))).is(t, 1, "ignored: only the Config named config")
	auditStdin(t, denyAll(t, onPods, tenants), pod).is(t, 0, "Gatekeeper's namespace is taken to be team")

	bystander := denyAll(t, elsewhere, named("networking.k8s.io/v1", "NetworkPolicy", "name: closed"))
	auditStdin(t, bystander, pod).
		is(t, 0, "note: NetworkPolicy.networking.k8s.io: ignored among the policies, since it is no policy kind: closed at ")
	require.NotContains(t, run(t, "audit", "-f", bystander).stderr, "ignored")
}

func TestAKindThatCanNeverMatchGetsANote(t *testing.T) {
	notes := func(match string) string {
		return auditStdin(t, denyAll(t, match), documents(named("v1", "Service", "name: a"))).stderr
	}
	got := notes(`kinds: [{apiGroups: [""], kinds: [Pod, Deployment, Statefulset, Nonsense]}]`)
	require.Contains(t, got, `Deployment in the API groups [""] can never match: did you mean Deployment in the API group "apps"?`)
	require.Contains(t, got, `Statefulset in the API groups [""] can never match: did you mean StatefulSet in the API group "apps"?`)
	require.Contains(t, got, `Nonsense in the API groups [""] can never match: there is no such kind`)
	require.Equal(t, 3, strings.Count(got, "never match"))
	require.Contains(t, notes(`kinds: [{apiGroups: ["*"], kinds: [pods]}]`), "did you mean Pod")
	for _, group := range []string{"v1", "core", "apps/v1", "Networking.k8s.io"} {
		require.Contains(t, notes("kinds: [{apiGroups: ["+group+"], kinds: [Pod]}]"), `did you mean Pod in the API group ""?`)
	}
	require.Contains(t, notes("scope: Cluster, "+onPods), "spec.match.scope rules it out")
	for _, valid := range []string{
		`apiGroups: ["", apps], kinds: [Pod, Deployment]`, "apiGroups: [example.com], kinds: [Widget, Service]", "kinds: [Widget]",
	} {
		require.NotContains(t, notes("kinds: [{"+valid+"}]"), "never match")
	}
}

func TestEverySARIFResultHasAFile(t *testing.T) {
	objects := "---\n# Source: shop/templates/pod.yaml\n" + named("v1", "Pod", "name: a") + "\n" + documents(named("v1", "Pod", "name: b"))
	require.JSONEq(t, `[["shop/templates/pod.yaml", 1], ["Pod/default/b", 1]]`,
		gjson.Get(auditStdin(t, denyAll(t, ""), objects, "-o=sarif").stdout,
			"runs.0.results.#.locations.0.physicalLocation.[artifactLocation.uri,region.startLine]").Raw)
}

type junitTotals struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
	Skipped  int `xml:"skipped,attr"`
}

func (o commandResult) junit(t *testing.T) (totals junitTotals) {
	require.NoError(t, xml.Unmarshal([]byte(o.stdout), &totals), o.stdout)
	return totals
}

func TestFailOnDecidesTheExitCodeAndJUnit(t *testing.T) {
	for action, failing := range map[string]string{"deny": "deny warn any", "warn": "warn any", "dryrun": "any"} {
		policies := file(t, "p.yaml",
			strings.Replace(readText(t, denyAll(t, "")), "spec: {match", "spec: {enforcementAction: "+action+", match", 1))
		for _, failOn := range []string{"deny", "warn", "any", "nothing"} {
			want := strings.Count(failing, failOn)
			require.Equal(t, want,
				auditStdin(t, policies, podWith("web"), "--fail-on", failOn, "-o=junit").is(t, want, "").junit(t).Failures)
		}
	}
	auditStdin(t, denyAll(t, ""), "a: b: c", "--fail-on=nothing").is(t, 2, "INCOMPLETE")
}

func TestVerifyWritesJUnit(t *testing.T) {
	dir := suiteFolder(t, testOf(`{name: good, object: pinned.yaml, assertions: [{violations: no}]},
		{name: bad, object: floating.yaml, assertions: [{violations: no}]}, {name: later, skip: true}`)) + "/..."
	require.Equal(t, junitTotals{Tests: 3, Failures: 1, Skipped: 1}, run(t, "verify", dir, "-o=junit").is(t, 1, "FAIL: 1 passed").junit(t))
	require.Equal(t, junitTotals{Tests: 4, Failures: 1, Errors: 1, Skipped: 1},
		run(t, "verify", dir, "absent", "-o=junit").is(t, 2, "absent").junit(t))
	require.Equal(t, `["pins/good","pins/bad","pins/later"]`, gjson.Get(run(t, "verify", dir, "-o=json").stdout, "#.name").Raw)
}
