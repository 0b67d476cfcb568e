package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	admissionAPI = "admissionregistration.k8s.io/v1"
	createPods   = `apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]`
	refuses      = `validations: [{expression: "false", message: refused}]`
	aPod         = `{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}`
)

func admissionPolicy(rule, fields string) string {
	return named(admissionAPI, "ValidatingAdmissionPolicy", "name: policy",
		fmt.Sprintf("spec: {matchConstraints: {resourceRules: [{%s}]}, %s}", rule, fields))
}

func binding(actions, fields string) string {
	return named(admissionAPI, "ValidatingAdmissionPolicyBinding", "name: binding",
		fmt.Sprintf("spec: {policyName: policy, validationActions: [%s], %s}", actions, fields))
}

func auditUnder(t *testing.T, objects string, policies ...string) commandResult {
	return auditStdin(t, file(t, "policies.yaml", documents(policies...)), objects, "-o", "json")
}

func TestABindingsFindingHasItsStrongestAction(t *testing.T) {
	for actions, want := range map[string]string{"Audit, Deny": "deny", "Audit, Warn": "warn", "Audit": "dryrun"} {
		got := auditUnder(t, aPod, admissionPolicy(createPods, refuses), binding(actions, ""))
		require.JSONEq(t, `["`+want+`"]`, got.column("enforcementAction"))
		require.JSONEq(t, `[{"kind": "ValidatingAdmissionPolicyBinding", "name": "binding"}]`, got.column("constraint"))
		require.JSONEq(t, `[{"policy": "policy"}]`, got.column("details"))
	}
}

func TestAdmissionPoliciesAreTakenFromTheAuditedFilesUnlessTurnedOff(t *testing.T) {
	all := documents(aPod, admissionPolicy(createPods, refuses), binding("Deny", ""))
	runWith(t, all, "audit", "-f", "-").is(t, 1, "1 violation")
	runWith(t, all, "audit", "-f", "-", "--admission-policies=false").is(t, 2, "--pod-security=restricted")
}

func TestABindingThatStoredObjectsCannotAnswerIsANote(t *testing.T) {
	never := func(expression string) string {
		return fmt.Sprintf("validations: [{expression: %q}]", expression+" && false")
	}
	for _, c := range []struct{ rule, fields, binding, note string }{
		{fields: never("request.userInfo.username != 'x'"), note: "validations[0] reads request.userInfo"},
		{fields: never("request.?userInfo.hasValue()"), note: "reads request.userInfo"},
		{fields: never("dyn(request)['user' + 'Info'] != null"), note: "reads the whole request"},
		{fields: never("[1].all(request, request > 0) && [request].size() > 0"), note: "reads the whole request"},
		{fields: never("authorizer.group('').resource('pods').check('get').allowed()"), note: "reads the authorizer"},
		{fields: never("authorizer.requestResource.check('get').allowed()"), note: "reads the authorizer"},
		{
			fields: `variables: [{name: a, expression: request.userInfo.groups}, {name: b, expression: "'x' in variables.a"}],
				matchConditions: [{name: c, expression: variables.b}], ` + refuses,
			note: "matchConditions[0] reads request.userInfo",
		},
		{rule: strings.Replace(createPods, "CREATE", "UPDATE, DELETE", 1), fields: refuses,
			note: "no rule in its policy's matchConstraints"},
		{rule: strings.Replace(createPods, "pods", "pods/exec", 1), fields: refuses, note: "matches the CREATE of an object"},
		{
			fields: refuses, note: "no rule in its matchResources",
			binding: "matchResources: {resourceRules: [{" + strings.Replace(createPods, "CREATE", "UPDATE", 1) + "}]}",
		},
	} {
		if c.rule == "" {
			c.rule = createPods
		}
		got := auditUnder(t, aPod, admissionPolicy(c.rule, c.fields), binding("Deny", c.binding)).is(t, 0, c.note)
		require.Equal(t, "[]", got.column("message"), c.note)
	}
}

func TestAUserInAMessageOrAnAnnotationDoesNotStopAVerdict(t *testing.T) {
	got := auditUnder(t, aPod, binding("Deny", ""), admissionPolicy(createPods, `variables: [{name: unused, expression: request.userInfo}],
		auditAnnotations: [{key: by, valueExpression: string(request.userInfo.username)}], validations: [
		{expression: "false", message: plain, messageExpression: "'by ' + request.userInfo.username"},
		{expression: "false", messageExpression: "'of ' + request.name"}]`)).is(t, 1, "validations[0].messageExpression needs a user")
	require.JSONEq(t, `["of p", "plain"]`, got.column("message"))
}

func TestAMistakeInAnAdmissionPolicyIsAGapThatNamesIt(t *testing.T) {
	valid, deny := admissionPolicy(createPods, refuses), binding("Deny", "")
	withParameters := admissionPolicy(createPods, "paramKind: {apiVersion: v1, kind: ConfigMap}, "+refuses)
	for want, policies := range map[string][]string{
		`unknown field "spec.validation"`:            {strings.Replace(valid, "validations", "validation", 1), deny},
		"spec.matchConstraints.resourceRules[0].ope": {strings.Replace(valid, "CREATE", "create", 1), deny},
		"needs apiGroups, apiVersions":               {strings.Replace(valid, `apiGroups: [""],`, "", 1), deny},
		"undeclared reference to 'objcet'":           {strings.Replace(valid, `"false"`, "objcet.a", 1), deny},
		"spec.validationActions is missing":          {valid, binding("", "")},
		`spec.validationActions is "deny"`:           {valid, binding("deny", "")},
		"spec.matchResources.objectSelector": {valid,
			binding("Deny", "matchResources: {objectSelector: {matchExpressions: [{key: a}]}}")},
		"there is no such ValidatingAdmissionPolicy":   {deny},
		"no ValidatingAdmissionPolicyBinding names it": {valid},
		"is one of them misspelt":                      {strings.Replace(valid, admissionAPI, "admission.k8s.io/v1", 1), deny},
		"more than the limit of 200 rules":             {admissionPolicy(strings.Repeat(createPods+"}, {", 200)+createPods, refuses), deny},
		"either a name or a selector":                  {withParameters, binding("Deny", "paramRef: {}")},
		"and the files hold none": {withParameters,
			binding("Deny", "paramRef: {name: x, parameterNotFoundAction: Allow}")},
		"only an API server can convert": {strings.Replace(valid, "apiVersions: [v1]", "apiVersions: [v2]", 1), deny},
	} {
		auditUnder(t, aPod, policies...).is(t, 2, want)
	}
	auditUnder(t, aPod, strings.Replace(valid, "[pods]", "[Pod]", 1), deny).is(t, 0, `did you mean pods in ""`)
}

func TestParametersComeFromThePolicyFilesAndFromTheObjects(t *testing.T) {
	limit := func(name, text string) string {
		return named("v1", "ConfigMap", "name: "+name, "data: {text: "+text+"}")
	}
	got := auditUnder(t, documents(aPod, limit("a", "hidden"), limit("b", "audited")), limit("a", "given"),
		admissionPolicy(createPods, `paramKind: {apiVersion: v1, kind: ConfigMap},
			validations: [{expression: "false", messageExpression: string(params.data.text)}]`),
		binding("Deny", "paramRef: {selector: {}}")).is(t, 1, "; complete")
	require.JSONEq(t, `["audited", "given"]`, got.column("message"))
	require.JSONEq(t, `["default/b", "default/a"]`, got.column("details.parameter"))
}

func TestAPolicyThatGatekeeperHasGeneratedIsSkipped(t *testing.T) {
	rename := strings.NewReplacer("name: policy", "name: gatekeeper-k8sx", "policyName: policy", "policyName: gatekeeper-k8sx")
	own := rename.Replace(documents(admissionPolicy(createPods, refuses), binding("Deny", "")))
	auditUnder(t, aPod, own).is(t, 1, "1 violation")
	owner := "name: gatekeeper-k8sx, ownerReferences: [{apiVersion: templates.gatekeeper.sh/v1beta1, kind: ConstraintTemplate, name: k8sx}]"
	auditUnder(t, aPod, strings.Replace(own, "name: gatekeeper-k8sx", owner, 1)).is(t, 0, "generated it from the template k8sx")
}

func TestACustomKindInAFileIsMatchedByItsPlural(t *testing.T) {
	under := func(plural string, objects ...string) commandResult {
		rule := `apiGroups: [example.com], apiVersions: [v1], operations: ["*"], resources: [` + plural + `]`
		return auditUnder(t, documents(objects...), admissionPolicy(rule, refuses), binding("Deny", ""))
	}
	under("gateways", named("example.com/v1", "Gateway", "name: g, namespace: a")).is(t, 1, "1 violation")
	index := named("example.com/v1", "Index", "name: i, namespace: a")
	under("indices", index).is(t, 0, "whose plural is not known")
	under("indices", index, named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: indices.example.com",
		"spec: {group: example.com, names: {kind: Index, plural: indices}}")).is(t, 1, "1 violation")
}

func TestPodSecurityOnFiles(t *testing.T) {
	got := runWith(t, aPod, "audit", "-f", "-", "--pod-security=restricted", "-o", "json").is(t, 0, "4 violations")
	require.JSONEq(t, `["allowPrivilegeEscalation", "runAsNonRoot", "seccompProfile_restricted", "capabilities_restricted"]`,
		got.column("details.check"))
	runWith(t, aPod, "audit", "-f", "-", "--pod-security=labels").is(t, 2, "the files lack some, such as default")
	enforced := named("v1", "Namespace", "name: default, labels: {pod-security.kubernetes.io/enforce: restricted}")
	runWith(t, documents(aPod, enforced), "audit", "-f", "-", "--pod-security=labels").is(t, 1, "; complete")

	// The API server makes this volume an emptyDir, and on the host's network gives each port a hostPort.
	defaulted := named("v1", "Pod", "name: p",
		"spec: {hostNetwork: true, volumes: [{name: v}], containers: [{ports: [{containerPort: 80}]}]}")
	got = runWith(t, defaulted, "pod-security", "-f", "-").is(t, 0, "0 baseline, and 1 neither")
	require.Regexp(t, `default +baseline +Pod/p +hostNamespaces, hostPorts\n`, got.stdout)
	runWith(t, named("v1", "Pod", "name: p", "spec: {hostPID: maybe}"), "audit", "-f", "-", "--pod-security=baseline").is(t, 0,
		"1 failed evaluation")
}

func TestAComparisonWithGatekeeperLeavesOutKubernetesOwnPolicies(t *testing.T) {
	server, _ := fakePool(t, `{"complete": true, "constraints": [
		{"kind": "K", "name": "a", "violations": 1, "inStatus": {"totalViolations": 1, "manager": "gatekeeper"}},
		{"kind": "PodSecurity", "name": "baseline"}, {"kind": "ValidatingAdmissionPolicyBinding", "name": "b"}]}`)
	require.Contains(t, run(t, "status", "--compare", server).is(t, 0, "").stdout, "1 the same, 0 different, 0 not compared")
}
