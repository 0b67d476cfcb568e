package policy_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	onPods      = `match: {kinds: [{apiGroups: [""], kinds: [Pod]}]}`
	onWorkloads = `match: {kinds: [{apiGroups: ["", apps], kinds: [Pod, Deployment]}]}`
	onWidgets   = `match: {kinds: [{apiGroups: [example.com], kinds: [Widget]}]}`
	rulesSchema = `{type: object, properties: {label: {type: string},
		rules: {type: array, items: {type: object, properties: {pattern: {type: string}}}}}}`
	openSchema = `{type: object, x-kubernetes-preserve-unknown-fields: true, properties: {labels: {type: string}}}`
	widgetCRD  = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
		spec: {group: example.com, names: {kind: Widget, plural: widgets}, versions: [{name: v1, schema: {openAPIV3Schema:
		{type: object, properties: {spec: {type: object, properties: {colour: {type: string},
		extra: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}]}}`
)

func when(condition string) string { return rego(`violation[{"msg": "x"}] { ` + condition + " }") }
func valid(expression string) string {
	return cel(fmt.Sprintf("validations: [{expression: %q}]", expression))
}

func admission(resource, expression string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p},
		spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: %q}],
		matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [%s]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b},
		spec: {policyName: p, validationActions: [Deny]}}`, expression, resource)
}

// lintNotes returns the notes that Lint adds to a Set whose constraints are all usable.
func lintNotes(t *testing.T, set *policy.Set, custom lint.SchemaSource) (notes []string) {
	t.Helper()
	require.Equal(t, len(set.Constraints), len(set.Usable()), "%v", set.Problems)
	before := len(set.Problems)
	set.Lint(custom)
	for _, note := range set.Problems[before:] {
		require.Equal(t, finding.PolicyWarning, note.Code)
		notes = append(notes, note.String())
	}
	return notes
}

func notesOn(t *testing.T, text string) []string {
	t.Helper()
	return lintNotes(t, compile(t, text), lint.SchemasAmong(manifest.Content{Documents: parse(t, widgetCRD)}.Objects()))
}

func TestEachSilentMistakeGetsOneNote(t *testing.T) {
	t.Parallel()
	const nearest = "; the nearest valid name is "
	for _, c := range [][2]string{
		{policies(when("input.review.objcet.spec.x"), "", ""),
			"input.review.objcet, which does not exist" + nearest + "input.review.object"},
		{policies(when("input.request.object.spec"), "", ""), "input.request, which does not exist" + nearest + "input.review"},
		{policies(when("input.object.spec"), "", ""), nearest + "input.review.object"},
		{policies(when("input.review.metadata.name"), "", ""), nearest + "input.review.object.metadata"},
		{policies(when(`r := input.review; not r.kind.knid == "Pod"`), "", ""), nearest + "input.review.kind.kind"},
		{policies(when("input.review.userInfo.userName"), "", ""), nearest + "input.review.userInfo.username"},
		{policies(when("input.review.namespaceObject.metadata.labbels.a"), "", ""),
			nearest + "input.review.namespaceObject.metadata.labels"},
		{policies(when("input.review.object.metadata.label.a"), "", ""), nearest + "input.review.object.metadata.labels"},
		{policies(when("input.review.object.metdata.name"), "", ""), nearest + "input.review.object.metadata"},
		{policies(when(`object.get(input, ["review", "objct"], 1) == 2`), "", ""), nearest + "input.review.object"},
		{policies(when("f(input.review) }\nf(r) { r.objcet"), "", ""), nearest + "input.review.object"},
		{policies(when("data.lib.a.f")+`, libs: ["package lib.a\nf { input.revview }"]`, "", ""), "libs[0]:2: it reads input.revview"},
		{policies(when("data.inventory.namespaces[_]"), "", ""), nearest + "data.inventory.namespace"},
		{policies(when("data.inventory.namespace[_].v1.Service[_].spec.selectr"), "", ""), ".v1.Service[*].spec.selector"},

		{policies(when("input.parameters.labbel"), rulesSchema, ""), "in the template's schema" + nearest + "input.parameters.label"},
		{policies(when("input.parameters.rules[_].regex"), rulesSchema, ""), nearest + "input.parameters.rules[*].pattern"},
		{policies(when(`object.get(input.parameters, "rule", [])[_]`), rulesSchema, ""), nearest + "input.parameters.rules"},
		{policies(when("input.parameters.rules.pattern"), rulesSchema, ""), "is a list" + nearest + "input.parameters.rules[*].pattern"},
		{policies(when("input.parameters.label[_]"), rulesSchema, ""), "iterates over input.parameters.label, which is neither"},
		{policies(when("input.parameters.a"), "", ""), "input.parameters.a, which does not exist in the template's schema"},
		{policies(when("input.parameters.labbels"), openSchema, ""), nearest + "input.parameters.labels"},
		{policies(when("input.parameters.images"), openSchema, "parameters: {image: a}"),
			"sets spec.parameters.image, which is never read"},

		{policies(when("input.review.object.spec.contaners[_]"), "", onPods), "in Pod" + nearest + "input.review.object.spec.containers"},
		{policies(when("input.review.object.spec.containers.image"), "", onPods), nearest + "input.review.object.spec.containers[*].image"},
		{policies(when("input.review.object.spec.securityContext.privileged"), "", onPods),
			"spec.containers[*].securityContext.privileged"},
		{policies(when("input.review.object.spec.hostPid"), "", "match: {kinds: [{kinds: [Pod]}]}"), "spec.hostPID"},
		{policies(when("f(\"hostNetwrk\") }\nf(name) { input.review.object.spec[name]"), "", onPods), "spec.hostNetwork"},
		{policies(when("input.review.object.spec.containers[_].image"), "", onWorkloads), "in Deployment" + nearest +
			"input.review.object.spec.template.spec.containers"},
		{policies(when("input.review.object.spec.template.spec.hostPID"), "", onPods), "spec.template, which does not exist in Pod"},
		{policies(when("byName.web.imag }\nbyName[c.name] = c { c := input.review.object.spec.containers[_]"), "", onPods), "[*].image"},
		{policies(when("input.review.object.spec.color"), "", onWidgets), "in Widget" + nearest + "input.review.object.spec.colour"},

		{policies(when(`regex.match("[a-", input.review.name)`), "", ""), `"[a-" is not a valid regular expression (missing closing ])`},
		{policies(when("regex.replace(input.review.name, p, \"\") }\np = \"(?=a)\" { true"), "", ""), `"(?=a)" is not a valid regular`},
		{policies(when(`glob.match("[a", [], input.review.name)`), "", ""), `"[a" is not a valid glob`},
		{policies(when(`net.cidr_contains("10.0.0.0", input.review.name)`), "", ""), `"10.0.0.0" is not a valid CIDR`},
		{policies(when("re_match(input.parameters.rules[_].pattern, input.review.name)"), rulesSchema,
			`parameters: {rules: [{pattern: a}, {pattern: "*.a"}]}`), `spec.parameters.rules[1].pattern: "*.a" is not a valid regular`},

		{policies(when(`input.review.object.spec.containers[_].image[_] == "x"`), "", onPods), "containers[*].image, which is neither"},
		{policies(valid(`!("hostPid" in object.spec)`), "", onPods), nearest + "object.spec.hostPID"},
		{policies(valid("!has(object.metadata.labbels)"), "", ""), nearest + "object.metadata.labels"},
		{policies(valid("variables.anyObject.spec.containers.all(c, !has(c.imag))"), "", onPods),
			nearest + "object.spec.containers[*].image"},
		{policies(valid("object.?spec.?hostNetwrk.orValue(false) == false"), "", onPods), nearest + "object.spec.hostNetwork"},
		{policies(valid("!has(variables.params.labbel)"), rulesSchema, ""), nearest + "variables.params.label"},
		{policies(cel(`variables: [{name: a, expression: "params.spec.parameters['rule']"}],
			validations: [{expression: "variables.a == 1"}]`),
			rulesSchema, ""), nearest + "params.spec.parameters.rules"},
		{policies(valid("request.name.matches(variables.params.label)"), rulesSchema, `parameters: {label: "("}`), "spec.parameters.label"},
		{admission("deployments", "!has(object.spec.replica)"), "in Deployment" + nearest + "object.spec.replicas"},
		{admission("deployments", "!has(params.date)"), "in a ConfigMap" + nearest + "params.data"},
	} {
		notes := notesOn(t, c[0])
		if assert.Len(t, notes, 1, c[0]) {
			assert.Contains(t, notes[0], c[1])
		}
	}
}

func TestSoundCodeGetsNoNote(t *testing.T) {
	t.Parallel()
	const eitherSpec = "specs[_].hostPID }\nspecs[input.review.object.spec] { true }\nspecs[input.review.object.spec.template.spec] { true"
	for _, text := range []string{
		policies(when("input.review.object.metadata.labels.anything; input.review.object.whatever.x"), "", ""),
		policies(when("input.review.object.spec.contaners"), "", `match: {kinds: [{apiGroups: [other.io], kinds: [Unknown]}]}`),
		policies(when("input.review.object.spec.contaners"), "", `match: {kinds: [{kinds: [Pod]}, {apiGroups: [apps], kinds: ["*"]}]}`),
		policies(when("input.review.object.spec.traffic"), "", "match: {kinds: [{kinds: [Service]}]}"),
		policies(when("input.review.object.spec.extra.anything"), "", onWidgets),
		policies(when("input.review.object.spec.containers[0].resources.limits.cpu"), "", onPods),
		policies(when(eitherSpec), "", onPods),
		policies(when("not input.review.object.metadata.labels.a; not input.review.object.spec.template.metadata.labels.a"), "", onPods),
		policies(when(eitherSpec), "", onWorkloads),
		policies(when("input.review.kind.kind == \"Rollout\"; input.review.object.spec.canary }\n"+
			`violation[{"msg": "y"}] { input.review.object.spec.hostPID`), "", onPods),
		policies(when("input.review.object.spec.targetCPUUtilizationPercentage"), "",
			"match: {kinds: [{apiGroups: [autoscaling], kinds: [HorizontalPodAutoscaler]}]}"),
		policies(when("o.metadata.name }\no = input.review.object { input.review }\no = input { not input.review"), "", onPods),
		policies(when("f with input as {\"a\": 1} }\nf { input.a"), "", ""),
		policies(when("f with input.a as 1 }\nf { input.a"), "", ""),
		policies(when("true }\nunused { input.request"), "", ""),
		policies(when("input.parameters.other"), openSchema, ""),
		policies(when("input.parameters.label; input.parameters.labels"), openSchema, ""),
		policies(when(`regex.match(input.parameters.label, "(")`), rulesSchema, `parameters: {label: "^a+$", rules: [{pattern: "("}]}`),
		policies(valid("(object.kind == 'Pod' ? object.spec : object.spec.template.spec).containers.all(c, has(c.image))"), "", onPods),
		policies(valid(`"a" in object.metadata.finalizers && "a" in object.metadata.labels && "hostPID" in object.spec`), "", onPods),
		policies(valid(`object.spec.containers.all(c, "ALL" in c.securityContext.capabilities.drop)`), "", onPods),
		policies(valid("object.metadata.labels.all(k, k.matches('^a'))"), "", ""),
		admission("deployments, deployments/scale", "has(object.status.selector) && has(params.data.anything)"),
	} {
		assert.Empty(t, notesOn(t, text), text)
	}
}

func TestTheLibraryAndTheReferencePoliciesGetNoNote(t *testing.T) {
	t.Parallel()
	library := testbed.SharedPath(t, "gatekeeper-library")
	templates, _ := filepath.Glob(filepath.Join(library, "*", "*", "template.yaml"))
	require.Len(t, templates, 49)
	samples, _ := filepath.Glob(filepath.Join(library, "*", "*", "samples", "*", "constraint.yaml"))
	require.NotEmpty(t, samples)
	reference := []string{testbed.SharedPath(t, "refcluster", "constraints.yaml"),
		testbed.SharedPath(t, "refcluster", "hard-templates.yaml")}
	documents := manifest.ReadPaths(append(append(templates, reference...), samples...), nil).Documents
	for _, enableCEL := range []bool{true, false} {
		options := policy.DefaultOptions()
		options.EnableCEL = enableCEL
		set, err := base.Fork().Compile(t.Context(), documents, options)
		require.NoError(t, err)
		// Without CEL, one template has no code.
		set.Constraints = set.Usable()
		require.Greater(t, len(set.Constraints), 100)
		require.Empty(t, lintNotes(t, set, nil))
	}
}

const templateHead = `apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: rule}
spec:
  crd: {spec: {names: {kind: Rule}}}
  targets:
  - target: admission.k8s.gatekeeper.sh
`

// In each text, the line that the message must name has the word HERE.
func TestMessagesNameTheLineOfTheFile(t *testing.T) {
	t.Parallel()
	const source = "    code:\n    - engine: %s\n      source:\n"
	inRego, inCEL := templateHead+fmt.Sprintf(source, "Rego"), templateHead+fmt.Sprintf(source, "K8sNativeValidation")
	list := "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod}\n- " + strings.ReplaceAll(templateHead, "\n", "\n  ")
	for _, c := range [][2]string{
		{templateHead + "    rego: |\n\n      package a\n      violation[{\"msg\": HERE}] { true }", "rego_unsafe_var_error"},
		{list + "    rego: |\n        package a\n        violation[{\"msg\": HERE}] { true }", "rego_unsafe_var_error"},
		{templateHead + "    rego: |\n      package a\n      violation[1] {\n        data.HERE\n      }", "data.HERE is not allowed"},
		{templateHead + "    rego: |-\n      package a\n      violation[1] {\n        input.HERE\n      }", "it reads input.HERE"},
		{inRego + "        rego: \"package a\\nviolation[1] { true }\"\n        libs:\n        - |\n          package lib.a\n" +
			"          f { HERE(1) }", "rego_type_error"},
		{inRego + "        rego: \"package a\\nviolation[1] { HERE(1) }\"", "template:2: rego_type_error"},
		{inCEL + "        validations:\n        - expression: 'true'\n        - expression: |\n            true &&\n            HERE",
			"CEL expression"},
		{inCEL + "        validations: [{expression: variables.a}]\n        variables:\n        - name: a\n          expression: >-\n" +
			"            has(object.metadata.HERE)", "it reads object.metadata.HERE"},
		{strings.Replace(admission("deployments", "HERE"), "validations:", "\n  validations:", 1), "CEL expression"},
	} {
		for _, text := range []string{c[0], strings.ReplaceAll(c[0], "\n", "\r\n")} {
			set := compile(t, text)
			set.Lint(nil)
			before, _, _ := strings.Cut(text, "HERE")
			line := 2 + strings.Count(before, "\n")
			assert.Contains(t, fmt.Sprint(set.Problems), fmt.Sprintf(": in.yaml:%d: %s", line, c[1]))
		}
	}
}

func TestAMissingVersionIsNamed(t *testing.T) {
	t.Parallel()
	const missing, v1 = "version: v1 is missing", `violation contains {"msg": "x"} if { true }`
	source := func(version, code string) string {
		return "code: [{engine: Rego, source: {" + version + rego(code) + "}}]"
	}
	for _, c := range [][2]string{
		{source("", v1), missing + " from its source"},
		{source("version: V1, ", v1), `where version is "V1"`},
		{source("", v1+"\nbroken {"), missing},
		{source("", "import rego.v1\n"+v1), missing},
		{source("", `violation[{"msg": m}] if { m := "x" }`), missing},
		{"version: v1, " + rego(v1), "write code: [{engine: Rego"},
		{rego(always + "\nallowed(x) if { false }"), "if is taken for the name of a rule"},
		{source("version: v1, ", always), "leave out version: v1"},
	} {
		assert.Contains(t, fmt.Sprint(compile(t, policies(c[0], "", "")).Problems), c[1], c[0])
	}
	for _, code := range []string{rego(`violation[{"msg": "ask if unsure"}] { g }`), rego("import future.keywords\n" + v1 + "\nf if g"),
		source("version: v1, ", "f if g")} {
		problems := compile(t, policies(code, "", "")).Problems
		require.True(t, finding.HasGap(problems))
		assert.NotContains(t, fmt.Sprint(problems), "version")
	}
}
