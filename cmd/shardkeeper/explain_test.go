package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	explainedObjects = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {stage: test, team: sales}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}, spec: {containers: [{name: c, image: web}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop},
  spec: {template: {spec: {hostPID: true, containers: [{name: c, image: web}]}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: limits, namespace: shop}, data: {app: cart}}
---
`
	explainedPods = `kinds: [{apiGroups: [""], kinds: [Pod]}]`
	alwaysFails   = `violation[{"msg": "found"}] { true }`
)

// ruleWith is ruleOf, with the fields of the constraint's spec.match.
func ruleWith(rego, match string) string {
	return strings.Replace(ruleOf(rego), "{name: images}", "{name: images}, spec: {match: {"+match+"}}", 1)
}

// podBinding returns an admission policy for Pods and its binding, with more fields for the spec of each.
func podBinding(policy, binding string) string {
	return fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}, %s}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b},
  spec: {policyName: p, validationActions: [Deny], %s}}
---
`, policy, binding)
}

func explainWith(t *testing.T, policies, objects string, args ...string) commandResult {
	t.Helper()
	return runWith(t, "---\n"+objects,
		slices.Concat([]string{"explain"}, args, []string{"-f", "-", "--policies", file(t, "p.yaml", policies)})...)
}

func TestExplainingAnExample(t *testing.T) {
	const want = `Pod shop/cart-0 at ../../examples/cluster/shop.yaml:8

FAIL  RequiredLabels/owner
  deny         missing required label: owner
  reads        parameters.labels = ["owner"]
               object.metadata.labels.owner is absent

PASS  PinnedImages/pods
  reads        object.spec.containers[0].image = "example.com/cart:2.4.1"

NO MATCH               WHY
UniqueHosts/ingresses  spec.match.kinds has no Pod in the API group ""
`
	files := []string{"--policies", examplePolicies, "-f", exampleCluster}
	for _, args := range [][]string{
		append([]string{"pod/cart-0"}, files...), append([]string{"Pod", "cart-0", "-n", "shop"}, files...),
		append(slices.Clip(files), "po/cart-0"), append(slices.Clip(files), "pods.v1.", "cart-0"),
	} {
		done := run(t, append([]string{"explain"}, args...)...).is(t, 1, "3 constraints: 1 fail, 1 pass, 1 no match; complete")
		require.Equal(t, want, done.stdout)
	}
	run(t, append([]string{"explain", "pod/cart-0", "--fail-on=nothing"}, files...)...).is(t, 0, "1 fail")
	run(t, append([]string{"explain", "pod/cart-0", "--constraint=PinnedImages"}, files...)...).is(t, 0, "1 constraint: 1 pass")
	require.Regexp(t, `reads .*(?s:.*)inventory.namespace.sandbox\["networking.k8s.io/v1"\].Ingress.\w+.spec.rules\[0\].host = `,
		run(t, append([]string{"explain", "ing/storefront", "-n", "shop"}, files...)...).stdout)
}

func TestExplainSaysWhy(t *testing.T) {
	const (
		never    = `validations: [{expression: "false"}]`
		compares = `paramKind: {apiVersion: v1, kind: ConfigMap},
			validations: [{expression: "object.metadata.labels.app == params.data.app"}]`
		config = `{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: gatekeeper-system},
			spec: {match: [{excludedNamespaces: [shop], processes: [audit]}]}}`
		exemption = `{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: later},
			spec: {constraints: [{kind: Signed}], reason: it moves soon, expiresAt: "2999-01-01T00:00:00Z"}}`
	)
	rated := strings.Replace(ruleOf(alwaysFails), "{name: images}",
		"{name: images, annotations: {shardkeeper.io/severity: high, shardkeeper.io/remediation: Sign it.}}", 1)
	for _, c := range []struct {
		policies, args string
		code           int
		want           []string
	}{
		{ruleWith(alwaysFails, `namespaces: [a], excludedNamespaces: ["sh*"], name: other, scope: Cluster, source: Generated,
			labelSelector: {matchLabels: {app: cart}},
				namespaceSelector: {matchExpressions: [{key: tier, operator: Exists}]}`), "pod/web", 0,
			[]string{"namespaces does not cover shop", "excludedNamespaces covers shop", "name is other", "scope is Cluster",
				"source is Generated", "needs app=cart, and the object has app=web", "the Namespace shop has no label tier"}},
		{ruleOf(alwaysFails) + config, "pod/web", 0, []string{"Config excludes its namespace"}},
		{ruleOf(alwaysFails), "pod/web --exclude-kinds=pods", 0, []string{"--exclude-kinds names its kind"}},
		{ruleWith(alwaysFails, explainedPods), "deploy/web", 0, []string{"--expand-workloads would check its Pod"}},
		{ruleWith(`violation[{"msg": "pid"}] { input.review.object.spec.hostPID }`, explainedPods), "deploy/web --expand-workloads", 1,
			[]string{"] pid", "on           the Pod that", "object.spec.hostPID = true"}},
		{rated, "pod/web --owner-key=team", 1, []string{"severity     high", "owner        sales", "remediation  Sign it."}},
		{rated + exemption, "pod/web", 0, []string{"EXEMPT  Signed/images", "later, until 2999-01-01T00:00:00Z: it moves soon"}},
		{ruleOf(`violation[{"msg": "x"}] { to_number(input.review.name) > 1 }`), "pod/web", 0,
			[]string{"PASS", "p.yaml:3: template:2: eval_builtin_error: to_number", "the call is undefined"}},
		{ruleOf("violation[{"), "pod/web", 2, []string{"UNKNOWN  Signed/images", "its template is broken"}},
		{ruleWith(alwaysFails, explainedPods+`, name: "a*b"`), "pod/web", 2, []string{"UNKNOWN"}},
		{ruleWith(alwaysFails, explainedPods+`, name: "a*b"`), "cm/limits", 0, []string{"spec.match.kinds has no ConfigMap"}},

		{podBinding(never, ""), "cm/limits", 0, []string{"matchConstraints.resourceRules has no rule for the CREATE of configmaps at v1"}},
		{podBinding(never, "matchResources: {objectSelector: {matchLabels: {a: b}}, namespaceSelector: {matchLabels: {stage: live}}}"),
			"pod/web", 0, []string{"spec.matchResources.objectSelector needs a=b", "the Namespace shop has stage=test"}},
		{podBinding(never, `matchResources: {excludeResourceRules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"],
			resources: [pods], resourceNames: [web]}]}`), "pod/web", 0, []string{"spec.matchResources.excludeResourceRules covers it"}},
		{podBinding(never+`, matchConditions: [{name: big, expression: "size(object.spec.containers) > 1"}]`, ""), "pod/web", 0,
			[]string{"NO MATCH  Validating", "its match condition big is false"}},
		{podBinding(`failurePolicy: Ignore, validations: [{expression: "object.spec.hostPID"}]`, ""), "pod/web", 2, []string{"UNKNOWN"}},
		{podBinding(`failurePolicy: Ignore, validations: [{expression: "object.spec.hostPID == false"}]`, ""), "pod/web", 0,
			[]string{"PASS", "p.yaml:3: expression", "no such key: hostPID"}},
		{podBinding(compares, "paramRef: {name: limits}"), "pod/web", 1,
			[]string{`params(shop/limits).data.app = "cart"`, `object.metadata.labels.app = "web"`}},
		{podBinding(compares, "paramRef: {name: none, parameterNotFoundAction: Allow}"), "pod/web", 0,
			[]string{"finds no parameter object"}},

		{podBinding(never, ""), "deploy/web --pod-security=baseline", 0, []string{"FAIL  PodSecurity/baseline",
			"object.spec.template.spec.hostPID = true", "label of the Namespace shop names restricted"}},
	} {
		done := explainWith(t, c.policies, explainedObjects, strings.Fields(c.args)...)
		assert.Equal(t, c.code, done.code, done.stdout+done.stderr)
		for _, want := range c.want {
			assert.Contains(t, done.stdout, want, done.stderr)
		}
	}
}

func TestAMissingNamespaceIsNoPass(t *testing.T) {
	for _, args := range [][]string{{"--pod-security=labels", "--constraint=baseline"}, {"--constraint=images"}} {
		done := explainWith(t, ruleWith(alwaysFails, "namespaceSelector: {matchLabels: {a: b}}"), podWith("a"), append(args, "pod/web")...)
		require.Contains(t, done.is(t, 2, "the files lack some, such as default").stdout, "UNKNOWN")
	}
	explainWith(t, ruleWith(alwaysFails, "namespaces: [other], namespaceSelector: {matchLabels: {a: b}}"), podWith("a"), "pod/web").
		is(t, 0, "1 no match; complete")
}

func TestExplainNamesWhatItCannotFind(t *testing.T) {
	other := strings.Replace(podWith("a"), "name: web", "name: web, namespace: other", 1)
	for args, want := range map[string]string{
		"":                                "name one object as KIND/NAME",
		"pod":                             "name one object as KIND/NAME",
		"pod/a/b":                         "name one object as KIND/NAME",
		"job/web":                         "the files hold no object of the kind job",
		"pod/wbe":                         "the files hold no pod/wbe, only shop/web at ",
		"pod/web":                         "more than one pod/web: shop/web at ",
		"pod/web -n third":                "no pod/web in the namespace third",
		"pod/web -n shop --constraint=no": "--constraint: none that is evaluated is called no",
	} {
		explainWith(t, ruleOf(alwaysFails), explainedObjects+other, strings.Fields(args)...).is(t, 2, want)
	}
	explainWith(t, ruleOf(alwaysFails), "a: b: c", "pod/web").is(t, 2, "invalid YAML")
}

func TestPrintIsShownOnlyByExplainAndVerify(t *testing.T) {
	// The code reads neither the name nor the image, so a pruned or cached evaluation would not print them.
	const printing = `violation[{"msg": "x"}] { c := input.review.object.spec.containers[_]
		print("image", c.image, input.review.name, "\u001b"); c.missing }`
	done := explainWith(t, ruleOf(printing), podWith("a:1"), "pod/web").is(t, 0, "1 pass")
	require.Regexp(t, `print +\S*p.yaml:3: template:3: image a:1 web \\x1b\n`, done.stdout)
	done = runWith(t, ruleOf(printing)+podWith("a:1"), "audit", "-f", "-").is(t, 0, "0 violations")
	require.NotContains(t, done.stdout+done.stderr, "a:1")

	many := explainWith(t, ruleOf(`violation[{"msg": "x"}] { i := numbers.range(1, 5000)[_]; print(i); i < 0 }`), podWith("a"), "pod/web")
	require.Less(t, strings.Count(many.is(t, 0, "1 pass").stdout, "\n"), 210)
	require.Contains(t, many.stdout, "the rest is left out")

	template, constraint, _ := strings.Cut(strings.Trim(ruleOf(printing+"\n"+`violation[{"msg": "y"}] { input.revview }`), "-\n"), "---\n")
	suite := func(violations string) string {
		return folder(t, "template.yaml", template, "constraint.yaml", constraint, "pod.yaml", podWith("a:1"), "suite.yaml",
			"kind: Suite\napiVersion: test.gatekeeper.sh/v1alpha1\ntests: ["+
				testOf("{name: c, object: pod.yaml, assertions: [{violations: "+violations+"}]}")+"]")
	}
	require.Contains(t, run(t, "verify", suite("yes")).is(t, 1, "it reads input.revview").stdout, "image a:1 web")
	require.Contains(t, run(t, "verify", "-v", suite("no")).is(t, 0, "").stdout, "image a:1 web")
	require.NotContains(t, run(t, "verify", suite("no")).is(t, 0, "it reads input.revview").stdout, "image")
}

func TestExplainShowsNothingOfASecret(t *testing.T) {
	const (
		secret = `{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: shop, annotations: {copy: hunter2}},
			data: {password: hunter2}, stringData: {plain: hunter2}}`
		others    = "data.inventory.namespace[_].v1.Secret[_]"
		expansion = `{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: e},
			spec: {applyTo: [{groups: [""], versions: [v1], kinds: [Secret]}], templateSource: data,
				generatedGVK: {version: v1, kind: Pod}}}`
	)
	quotes := func(term string) string {
		return ruleOf(`violation[{"msg": m, "details": ` + term + `}] { m := json.marshal(` + term + `) }`)
	}
	for _, c := range [][3]string{
		{quotes("input.review"), "secret/s", audit.Withheld},
		{quotes("input.review.object.stringData.plain"), "secret/s", "object.stringData.plain"},
		{ruleOf(`violation[{"msg": "x"}] { input.review.object.metadata.annotations.copy != "a" }`), "secret/s", "annotations.copy"},
		{quotes("input.review.object.password") + expansion, "secret/s", audit.Withheld},
		{quotes("[s | s := " + others + "]"), "pod/web", audit.Withheld},
		{quotes("data.inventory"), "pod/web", audit.Withheld},
		{quotes("input.review.object.metadata.annotations.copy"), "secret/s", audit.Withheld},
		{quotes("[a | a := " + others + ".metadata.annotations.copy]"), "pod/web", audit.Withheld},
		{podBinding(`paramKind: {apiVersion: v1, kind: Secret}, validations: [{expression: "false",
			messageExpression: "string(params.metadata.annotations.copy)"}]`, "paramRef: {name: s}"), "pod/web", audit.Withheld},
		{ruleOf(`violation[{"msg": "x"}] { print(input); input.review.object.type == "a" }`), "secret/s", "could quote a Secret"},
		{ruleOf(`violation[{"msg": "x"}] { s := ` + others + `; print(s); s.data.password == "a" }`), "pod/web", "could quote a Secret"},
		{ruleOf(`violation[{"msg": "x"}] { to_number(input.review.object.data.password) }`), "secret/s", "could quote a Secret"},
		{podBinding(`paramKind: {apiVersion: v1, kind: Secret}, validations: [{expression: "false",
			messageExpression: "string(params.data.password)"}]`, "paramRef: {name: s}"), "pod/web", "params(shop/s).data.password"},
		{ruleOf(`violation[{"msg": input.review.name}] { not input.review.object.immutable }`), "secret/s", "immutable"},
	} {
		for _, format := range []string{"table", "json"} {
			done := explainWith(t, c[0], explainedObjects+secret, c[1], "-o", format)
			assert.NotContains(t, done.stdout+done.stderr, "hunter2", c[0])
			assert.Contains(t, done.stdout, c[2], done.stderr)
		}
	}
	require.Contains(t, explainWith(t, ruleOf(alwaysFails), explainedObjects+secret, "secret/s", "--owner-key=team").stdout, "found")
}

func TestExplainAsksProviders(t *testing.T) {
	p := testbed.StartProvider(t, testbed.Rejecting("a:1"))
	const rego = `violation[{"msg": "x"}] { r := external_data({"provider": "signatures", "keys": ["a:1"]})
		print("errors:", count(r.errors)); count(r.errors) > 0 }`
	for _, ttl := range []string{"0", "1m"} {
		done := explainWith(t, ruleOf(rego)+p.Manifest("signatures", 60), podWith("a"), "pod/web", "--cert-dir", p.CertDir,
			"--external-data-provider-response-cache-ttl", ttl)
		require.Contains(t, done.is(t, 1, "1 fail").stdout, "errors: 1")
	}
	require.Contains(t, explainWith(t, ruleOf(rego), podWith("a"), "pod/web").is(t, 2, "Provider signatures").stdout, "UNKNOWN")
}

// randomPolicies returns policies in every language, with random criteria.
func randomPolicies(r *rand.Rand) (text string, flags []string) {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	maybe := func(choices ...string) string { return pick("", "", pick(choices...)+", ") }
	selector := func() string {
		return pick("{matchLabels: {app: web}}", "{matchLabels: {stage: test}}", "{matchExpressions: [{key: app, operator: DoesNotExist}]}")
	}
	for i := range 6 {
		match := maybe(explainedPods, "kinds: [{kinds: [Deployment, Namespace]}]") + maybe("namespaces: [shop]",
			`excludedNamespaces: ["s*"]`) +
			maybe("labelSelector: "+selector(), "namespaceSelector: "+selector()) + maybe("name: web", "scope: Namespaced",
			"source: Generated")
		rule := ruleWith(pick(alwaysFails, `violation[{"msg": input.review.name}] { input.review.object.spec.hostPID }`,
			`violation[{"msg": name}] {
				data.inventory.namespace[_].v1.Pod[name].metadata.labels == input.review.object.metadata.labels }`), match)
		if r.IntN(3) == 0 {
			// CEL takes precedence over the Rego.
			rule = strings.Replace(rule, "rego:",
				`code: [{engine: K8sNativeValidation, source: {validations: [{expression: "object.spec.hostPID == true"}]}}], rego:`, 1)
		}
		text += strings.NewReplacer("signed}", fmt.Sprintf("signed%d}", i), "Signed", fmt.Sprint("Signed", i)).Replace(rule)
	}
	text += podBinding(maybe(`matchConditions: [{name: c, expression: "object.metadata.name == 'web'"}]`, "failurePolicy: Ignore")+
		`paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "object.metadata.labels.app == params.data.app"}]`,
		maybe("matchResources: {objectSelector: "+selector()+"}", "matchResources: {namespaceSelector: "+selector()+"}")+
			"paramRef: {name: limits, parameterNotFoundAction: "+pick("Allow", "Deny")+"}")
	text += pick("", `{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: gatekeeper-system},
		spec: {match: [{excludedNamespaces: [lab], processes: [audit]}]}}`)
	return text, []string{"--pod-security=" + pick("labels", "baseline"), "--expand-workloads=" + pick("true", "false")}
}

func TestExplainGivesTheFindingsOfAnAudit(t *testing.T) {
	objects := file(t, "objects.yaml", "---"+explainedObjects+`
{apiVersion: v1, kind: Namespace, metadata: {name: lab, labels: {app: web, pod-security.kubernetes.io/enforce: restricted}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: job, namespace: lab}, spec: {hostPID: true, containers: [{name: c, image: job}]}}`)
	seen := map[audit.Verdict]int{}
	for seed := range uint64(12) {
		policies, flags := randomPolicies(rand.New(rand.NewPCG(seed, 0)))
		flags = append(flags, "-o", "jsonl", "-f", objects, "--policies", file(t, "p.yaml", policies))
		audited := run(t, append([]string{"audit"}, flags...)...)
		require.Contains(t, audited.stderr, "; complete")
		var got []string
		code := 0
		for _, name := range []string{"ns/shop", "ns/lab", "pod/web", "pod/job", "deploy/web", "cm/limits"} {
			done := run(t, append([]string{"explain", name}, flags...)...)
			var e audit.Explanation
			require.NoError(t, json.Unmarshal([]byte(done.stdout), &e), done.stderr)
			require.Len(t, e.Constraints, 9)
			require.NotContains(t, done.stdout, "its criteria rule the object out", "each mismatch has its own reason")
			code = max(code, done.code)
			for _, explained := range e.Constraints {
				seen[explained.Verdict]++
				require.Equal(t, explained.Verdict == audit.Fail || explained.Verdict == audit.Error, len(explained.Findings) > 0)
				for _, trace := range explained.Traces {
					require.True(t, explained.Verdict != audit.NoMatch || len(trace.Mismatches) > 0, "seed %d: %s", seed, done.stdout)
				}
				got = append(got, encodeEach(t, explained.Findings)...)
			}
		}
		require.ElementsMatch(t, slices.Collect(strings.Lines(audited.stdout)), got, "seed %d", seed)
		require.Equal(t, audited.code, code, "seed %d", seed)
	}
	require.Positive(t, min(seen[audit.Fail], seen[audit.Error], seen[audit.Pass], seen[audit.NoMatch]), "%v", seen)
}

func encodeEach(t *testing.T, findings []finding.Finding) (lines []string) {
	for _, found := range findings {
		var line strings.Builder
		encoder := json.NewEncoder(&line)
		encoder.SetEscapeHTML(false)
		require.NoError(t, encoder.Encode(found))
		lines = append(lines, line.String())
	}
	return lines
}
