package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var (
	overlayRounds = flag.Int("overlay-rounds", 6, "how many random changes to lay over a cluster, and then apply")
	overlaySeed   = flag.Uint64("overlay-seed", 1, "the seed of those changes")
)

const onDeployments = `kinds: [{apiGroups: [apps], kinds: [Deployment]}]`

// manifests writes a file with one document on each line after a separator, so that the nth begins at line 2n.
func (e *environment) manifests(documents ...string) (path string) {
	e.t.Helper()
	var text strings.Builder
	for _, o := range e.parse(documents...) {
		encoded, err := o.MarshalJSON()
		require.NoError(e.t, err)
		fmt.Fprintf(&text, "---\n%s", encoded)
	}
	path, err := e.sandbox.Write("manifests.yaml", []byte(text.String()))
	require.NoError(e.t, err)
	return path
}

// auditJSON runs an audit that must be complete.
func (e *environment) auditJSON(args ...string) (findings []finding.Finding, exitCode int) {
	e.t.Helper()
	result := runCommand(e.t, e.build, append([]string{"audit", e.kubeconfig(), "-o=json"}, args...)...)
	require.Less(e.t, result.ExitCode(), 2, result.stderr)
	var page struct{ Items []finding.Finding }
	require.NoError(e.t, json.Unmarshal([]byte(result.stdout), &page))
	return page.Items, result.ExitCode()
}

// randomChange makes objects and policies of every language, each in one of a few variants.
type randomChange struct{ *rand.Rand }

func (r randomChange) pick(choices ...string) string { return choices[r.IntN(len(choices))] }

func (r randomChange) namespace(name string) string {
	return namespace(name, r.pick("tier: gold", "tier: gold, pod-security.kubernetes.io/audit: baseline", "tier: tin", good))
}

func (r randomChange) objectsIn(name string) []string {
	container := fmt.Sprintf("{name: app, image: %s, %s %s}", r.pick("app:1", "app:latest", "app"),
		r.pick("", "", "securityContext: {privileged: true},"), r.pick("", "resources: {limits: {cpu: 0.5}}", "imagePullPolicy: Never"))
	return []string{
		configMap(name+"/cm", r.pick(good, bad)),
		objectYAML("v1", "ConfigMap", name+"/limits", good, `data: {replicas: "`+r.pick("0", "1", "3")+`"}`),
		ingress(name+"/web", r.pick("a", "b", "c")+".example.com"),
		objectYAML("apps/v1", "Deployment", name+"/"+r.pick("app", "other"), r.pick(good, bad), "spec: {"+r.pick("", "replicas: 2,")+
			"selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: ["+container+"]}}}"),
	}
}

func (r randomChange) policies() []string {
	const admission = "admissionregistration.k8s.io/v1"
	cel := fmt.Sprintf(`{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: pulled},
		spec: {crd: {spec: {names: {kind: Pulled}}}, targets: [{target: admission.k8s.gatekeeper.sh, code: [{engine: K8sNativeValidation,
		source: {validations: [{expression: "object.spec.template.spec.containers.all(c, c.imagePullPolicy == '%s')",
			message: pull}]}}]}]}}`,
		r.pick("Always", "IfNotPresent"))
	return []string{
		template("Marked", markedRego), template("Unique", uniqueRego), cel,
		template("Limited", `violation[{"msg": cpu}] { cpu := input.review.object.spec.template.spec.containers[_].resources.limits.cpu }`),
		constraint("Marked", "marked", r.pick(onConfigMaps, onDeployments)+r.pick("", ", namespaceSelector: {matchLabels: {tier: gold}}")),
		constraint("Unique", "unique", onIngresses), constraint("Pulled", "pulled", onDeployments),
		constraint("Limited", "cpu", onDeployments),
		config("match: [{processes: [audit], excludedNamespaces: [" + r.pick("none", "none", "team-0") + "]}]"),
		objectYAML(admission, "ValidatingAdmissionPolicy", "replicas", good, `spec: {paramKind: {apiVersion: v1, kind: ConfigMap},
			matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE],
				resources: [deployments]}]},
			validations: [{expression: "object.spec.replicas `+r.pick("<=", "<")+` int(params.data.replicas)", message: many}]}`),
		objectYAML(admission, "ValidatingAdmissionPolicyBinding", "replicas", good,
			"spec: {policyName: replicas, validationActions: [Audit], paramRef: {name: limits, parameterNotFoundAction: Allow}}"),
	}
}

func describeChanges(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		lines = append(lines,
			fmt.Sprint(f.Change, " ", f.Constraint, " ", f.Object.Kind, " ", f.Object.Path(), " ", f.Action(), " ", f.Message))
	}
	return lines
}

func TestFilesAgainstAClusterChangeWhatApplyingThemDoes(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	r := randomChange{rand.New(rand.NewPCG(*overlaySeed, 0))}
	everything := func(teams int) (all []string) {
		for i := range teams {
			name := fmt.Sprintf("team-%d", i)
			all = append(append(all, r.namespace(name)), r.objectsIn(name)...)
		}
		return append(all, r.policies()...)
	}
	env.apply(policyCRDs("Marked", "Unique", "Pulled", "Limited")...)
	env.apply(everything(3)...)
	flags := []string{"--pod-security=labels", "--expand-workloads"}
	before, _ := env.auditJSON(flags...)
	seen := map[finding.Change]bool{}
	for round := range *overlayRounds {
		// Half of the rounds leave the policies alone, so that only objects decide what is read. One brings a new namespace.
		files := slices.DeleteFunc(everything(3), func(document string) bool {
			isPolicy := strings.Contains(document, "gatekeeper") || strings.Contains(document, "admissionregistration")
			return r.IntN(4) > 0 || (isPolicy && round%2 == 0)
		})
		if name := fmt.Sprintf("new-%d", round); round%4 == 1 || len(files) == 0 {
			files = append(append(files, r.namespace(name)), r.objectsIn(name)...)
		}
		path := env.manifests(files...)
		predicted, code := env.auditJSON(append(flags, "--against-cluster", "-f", path)...)
		env.apply(files...)
		after, _ := env.auditJSON(flags...)

		want := finding.Changes(before, after)
		require.NoError(t, sameLines(describeChanges(want), describeChanges(predicted)), "round %d:\n%s", round, strings.Join(files, "\n"))
		require.Equal(t, slices.ContainsFunc(want, func(f finding.Finding) bool { return f.Change == finding.Added && f.Denies() }),
			code == 1)
		for _, found := range predicted {
			require.Equal(t, path, found.Source.File, describeChanges([]finding.Finding{found}))
			seen[found.Change] = true
		}
		before = after
	}
	require.Len(t, seen, 2, "the rounds must both add and fix findings")
	for _, verb := range []string{"create", "update", "patch", "delete"} {
		for _, resource := range []string{"namespaces", "configmaps", "deployments", "ingresses"} {
			require.Empty(t, env.requests(verb, resource))
		}
	}
}

// expectAgainstCluster lays documents over the cluster, and returns all that the audit prints, with single spaces.
func (e *environment) expectAgainstCluster(code int, documents []string, args ...string) string {
	e.t.Helper()
	path := e.manifests(documents...)
	result := runCommand(e.t, e.build, append([]string{"audit", e.kubeconfig(), "--against-cluster", "-f", path}, args...)...)
	require.Equal(e.t, code, result.ExitCode(), result.stdout+result.stderr)
	return strings.Join(strings.Fields(strings.ReplaceAll(result.stdout+result.stderr, e.sandbox.Dir+"/", "")), " ")
}

func exemptionOf(name, match string) string {
	return objectYAML("shardkeeper.io/v1alpha1", "Exemption", name, good,
		`spec: {constraints: [{kind: Marked}], reason: later, expiresAt: "2100-01-01T00:00:00Z", match: {`+match+`}}`)
}

func TestAPullRequestsAuthorSeesWhatItChanges(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("shop", "tier: gold, team: carts"), namespace("lab", good), namespace("old", "tier: gold, excused: x"),
		configMap("shop/cm", bad), configMap("lab/cm", bad), configMap("old/cm", bad),
		ingress("shop/web", "shop.example.com"), ingress("lab/web", "lab.example.com"))
	rated := strings.Replace(constraint("Marked", "marked", onConfigMaps+", namespaceSelector: {matchLabels: {tier: gold}}"),
		"name: marked", "name: marked, annotations: {shardkeeper.io/severity: low}", 1)
	policies := env.policies(template("Marked", markedRego), rated, rule("Unique", uniqueRego, onIngresses),
		exemptionOf("old", "namespaceSelector: {matchLabels: {excused: x}}"))

	t.Log("only what can be affected is read, and only added findings fail")
	output := env.expectAgainstCluster(0, []string{configMap("shop/cm", good), ingress("shop/web", "shop.example.com")}, policies,
		"--owner-key=team")
	require.Contains(t, output, "fixed low deny Marked/marked ConfigMap shop cm carts manifests.yaml:2 it is marked")
	require.Contains(t, output, "would add 0 violations and fix 1, in 1 object under 1 affected constraint; complete")
	require.Len(t, env.requests("list", "configmaps"), 1)
	require.Len(t, env.requests("list", "ingresses"), 1)

	t.Log("a finding on another object points at the change that causes it")
	files := []string{ingress("lab/new", "new.example.com"), namespace("lab", "tier: gold"), ingress("lab/web", "shop.example.com")}
	output = env.expectAgainstCluster(1, files, policies)
	require.Contains(t, output, "added low deny Marked/marked ConfigMap lab cm manifests.yaml:4 it is marked")
	require.Contains(t, output, "added - deny Unique/unique Ingress shop web manifests.yaml:6 shop.example.com is also in lab")
	env.expectAgainstCluster(0, files[:2], policies, "--fail-on-severity=medium")
	env.expectAgainstCluster(1, files[:2], policies, "--fail-on-severity=low")

	t.Log("every format tells added from fixed")
	files = []string{configMap("shop/cm", good), configMap("shop/new", bad)}
	for format, want := range map[string][]string{
		"-o=jsonl": {`"line":2},"change":"fixed"`, `"line":4},"change":"added"`},
		"-o=csv":   {",change ", "manifests.yaml,2,false,low,,,,,,fixed", ",added"},
		"-o=sarif": {`"kind":"pass","level":"none","message":{"text":"Fixed: `, `"baselineState":"absent"`,
			`"baselineState":"new"`},
		"-o=junit": {`failures="1"`,
			`name="ConfigMap shop/cm (fixed)" file="manifests.yaml" line="2"> <system-out>fixed: it is marked`},
		"--group-by=constraint": {"fixed low Marked/marked deny 1 1", "added low Marked/marked deny 1 1"},
	} {
		output = env.expectAgainstCluster(1, files, policies, format)
		for _, text := range want {
			require.Contains(t, output, text)
		}
	}

	t.Log("the current Exemptions count, and those in the files do not")
	output = env.expectAgainstCluster(0, []string{configMap("old/new", bad)}, policies)
	require.Equal(t, "would add 0 violations and fix 0, besides 1 exempt change, in 1 object under 1 affected constraint; complete", output)
	output = env.expectAgainstCluster(1, []string{configMap("shop/new", bad), exemptionOf("mine", "namespaces: [shop]")}, policies)
	require.Contains(t, output, "manifests.yaml:4: it excuses nothing")
	output = env.expectAgainstCluster(1, []string{namespace("old", "tier: gold"), namespace("shop", "tier: gold, excused: x")}, policies)
	require.Contains(t, output, "added low deny Marked/marked ConfigMap old cm manifests.yaml:2")
	require.Contains(t, output, "exempted low deny Marked/marked ConfigMap shop cm manifests.yaml:4 [exempt by old]")

	require.Contains(t, output, "2 of the objects that policies read, and are judged by the result: Namespace/old, Namespace/shop")

	t.Log("an edited Exemption excuses only what both versions do")
	current := exemptionOf("old", "namespaceSelector: {matchLabels: {excused: x}}")
	require.NotContains(t, env.expectAgainstCluster(0, []string{current}, policies), "note")
	for _, edit := range [][2]string{{"excused: x", "excused: z"}, {"2100", "2000"}, {"kind: Marked", "kind: Unique"}} {
		output = env.expectAgainstCluster(1, []string{strings.Replace(current, edit[0], edit[1], 1)}, policies)
		require.Contains(t, output, "added low deny Marked/marked ConfigMap old cm manifests.yaml:2")
	}
	wider := exemptionOf("old", "namespaces: [old, shop]")
	require.Contains(t, env.expectAgainstCluster(0, []string{wider}, policies), "would add 0 violations and fix 0, in")
	output = env.expectAgainstCluster(1, []string{wider, configMap("shop/new", bad), configMap("old/new", bad)}, policies)
	require.Contains(t, output, "it excuses only what its current version does too")
	require.Contains(t, output, "would add 1 violation (1 deny) and fix 0, besides 1 exempt change")

	t.Log("a Config counts only in Gatekeeper's namespace")
	own := config("match: [{processes: [audit], excludedNamespaces: [shop]}]")
	env.expectAgainstCluster(1, []string{configMap("shop/new", bad), strings.Replace(own, "gatekeeper-system", "shop", 1)}, policies)
	output = env.expectAgainstCluster(0, []string{configMap("shop/new", bad), own}, policies)
	require.Contains(t, output, "fixed low deny Marked/marked ConfigMap shop cm manifests.yaml:4")
	require.Contains(t, output, "the files add or change 1, and are judged by the result: Config/config")
}

func TestNotesSayWhatAPullRequestIsJudgedBy(t *testing.T) {
	env := newEnvironment(t)
	const judged = "that policies read, and are judged by the result: "
	settings := func(name, data string) string { return objectYAML("v1", "ConfigMap", name, good, "data: {"+data+"}") }
	widgets := crd("example.com", "v1", "Widget", "widgets", "Cluster")
	env.apply(widgets, namespace("shop", "tier: gold"), settings("default/repos", "repo: good/"), configMap("shop/cm", bad))
	pod := objectYAML("v1", "Pod", "shop/web", good, "spec: {containers: [{name: a, image: evil/a}]}")
	repos := env.policies(
		validatingPolicy("repos", `paramKind: {apiVersion: v1, kind: ConfigMap},
			validations: [{expression: "object.spec.containers.all(c, c.image.startsWith(params.data.repo))"}]`),
		binding("repos", "Deny",
			"paramRef: {name: repos, namespace: default}, matchResources: {namespaceSelector: {matchLabels: {tier: gold}}}"))

	t.Log("a parameter object or a Namespace is named if what is read of it changes")
	require.Contains(t, env.expectAgainstCluster(0, []string{pod, settings("default/repos", `repo: ""`)}, repos),
		judged+"ConfigMap/repos")
	require.Contains(t, env.expectAgainstCluster(0, []string{pod, namespace("shop", "tier: tin")}, repos), judged+"Namespace/shop")
	require.NotContains(t, env.expectAgainstCluster(1, []string{pod, namespace("shop", "tier: gold"), settings("shop/repos", "repo: a"),
		settings("default/other", "repo: a"), settings("default/repos", "repo: good/, unread: a")}, repos), "note")

	t.Log("a binding on Pods does not see a workload")
	deployment := objectYAML("apps/v1", "Deployment", "shop/web", good, "spec: {template: {spec: {containers: [{name: a, image: a}]}}}")
	require.Contains(t, env.expectAgainstCluster(0, []string{deployment}, repos, "--expand-workloads"),
		"admission policies on Pods have not")

	t.Log("a mistake in an unchanged policy is named if that judges a changed object")
	mistaken := env.policies(rule("Typo", `violation[{"msg": "x"}] { input.review.objcet.spec }`, onPods),
		rule("Widgets", markedRego, "kinds: [{apiGroups: [example.com], kinds: [Widget]}]"))
	require.Contains(t, env.expectAgainstCluster(0, []string{pod}, mistaken), "it reads input.review.objcet")
	require.NotContains(t, env.expectAgainstCluster(0, []string{widgets, settings("shop/other", "a: b")}, mistaken), "note")

	t.Log("a changed CRD may change the objects that the cluster has")
	defaulted := strings.Replace(widgets, "type: object", "type: object, properties: {public: {type: boolean, default: true}}", 1)
	require.Contains(t, env.expectAgainstCluster(0, []string{defaulted}, mistaken), "manifests.yaml:2 changes its CRD")

	t.Log("an Exemption's selector is obeyed although no constraint reads Namespaces")
	exempted := env.policies(marked(onConfigMaps), exemptionOf("gold", "namespaceSelector: {matchLabels: {tier: gold}}"))
	env.expectAgainstCluster(0, []string{exemptionOf("gold", "namespaces: [shop]")}, exempted)
	output := env.expectAgainstCluster(0, []string{namespace("lab", "tier: gold"), configMap("lab/cm", bad)}, exempted)
	require.Contains(t, output, judged+"Namespace/lab")
}

func TestWhatCannotBeLaidOverAClusterIsAGap(t *testing.T) {
	env := newEnvironment(t)
	const autoscaler = "spec: {maxReplicas: %d, scaleTargetRef: {kind: Deployment, name: web, apiVersion: apps/v1}}"
	oldAutoscaler := func(replicas int) string {
		return objectYAML("autoscaling/v1", "HorizontalPodAutoscaler", "default/web", good, fmt.Sprintf(autoscaler, replicas))
	}
	env.apply(configMap("default/cm", bad), oldAutoscaler(2), objectYAML("v1", "ServiceAccount", "default/odd", good))
	policies := env.policies(marked(onConfigMaps+", namespaceSelector: {}"),
		rule("Large", `violation[{"msg": "large"}] { input.review.object.spec.maxReplicas > 2 }`,
			"kinds: [{apiGroups: [autoscaling, example.com], kinds: [HorizontalPodAutoscaler, Widget]}]"),
		rule("Failing", "x = 1\nx = 2 { true }\nviolation[{\"msg\": \"never\"}] { x }",
			`kinds: [{apiGroups: [""], kinds: [ServiceAccount]}]`),
		rule("OnPods", markedRego, onPods))
	widget := objectYAML("example.com/v1", "Widget", "one", good, "spec: {maxReplicas: 3}")
	for want, files := range map[string][]string{
		"manifests.yaml:2: not examined: the cluster cannot list Widget": {widget},
		"only the API server can convert it":                             {oldAutoscaler(3)},
		"it is not a valid ConfigMap":                                    {objectYAML("v1", "ConfigMap", "cm", good, "data: [a]")},
		"manifests.yaml:4 defines the same object differently":           {configMap("cm", good), configMap("default/cm", bad)},
		"Failing/failing fails on it, as it does in the cluster":         {objectYAML("v1", "ServiceAccount", "odd", bad)},
		"Marked/marked: policies.yaml:5: not evaluated":                  {template("Marked", "broken {")},
	} {
		output := env.expectAgainstCluster(2, files, policies)
		require.Contains(t, output, want)
		require.Contains(t, output, "and fix 0")
	}
	env.expectAgainstCluster(0, []string{oldAutoscaler(2)}, policies)
	output := env.expectAgainstCluster(1, []string{widget, crd("example.com", "v1", "Widget", "widgets", "Cluster")}, policies)
	require.Contains(t, output, "added deny Large/large Widget - one manifests.yaml:2 large")
	deployment := objectYAML("apps/v1", "Deployment", "web", good, "spec: {template: {spec: {containers: [{name: a, image: a}]}}}")
	require.Contains(t, env.expectAgainstCluster(0, []string{deployment}, policies), "give --expand-workloads")

	env.user = testbed.Limited
	env.apply(grant(allow("list", "", "namespaces")))
	output = env.expectAgainstCluster(2, []string{configMap("cm", good)}, policies)
	require.Contains(t, output, "cannot list configmaps: forbidden")
	require.Contains(t, output, "and fix 0")
}
