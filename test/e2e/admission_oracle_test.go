package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var (
	oracleRounds = flag.Int("oracle-rounds", 3, "how many rounds of generated cases to compare with the API server's admission")
	oracleSeed   = flag.Uint64("oracle-seed", 1, "the seed of those cases")
)

// policiesPerRound keeps the warnings for one object below the size at which the API server cuts them short.
const policiesPerRound = 8

// agreesWithAdmission compares findings under bindings that warn with the API server's answers to creating the objects. A mistake
// in a binding denies a request instead, and only the first is named. It returns the number of the API server's messages.
func (d *dryRunner) agreesWithAdmission(t testing.TB, objects []*unstructured.Unstructured, findings []finding.Finding) (int, error) {
	warning := regexp.MustCompile(`(?s)^Validation failed for ValidatingAdmissionPolicy '(.*?)' with binding '(.*?)': (.*)`)
	denial := regexp.MustCompile(`(?s)ValidatingAdmissionPolicy '(.*?)' with binding '(.*?)' denied request: (.*)`)
	grouped, messages := byObject(findings), 0
	for _, o := range objects {
		warnings, refusal := d.create(t.Context(), o)
		var want, got, mayDeny []string
		for _, text := range warnings {
			if parts := warning.FindStringSubmatch(text); parts != nil {
				want = append(want, strings.Join(parts[1:], " "))
			}
		}
		for _, f := range grouped[idOf(o)] {
			line := strings.Join([]string{gjson.GetBytes(f.Details, "policy").Str, f.Constraint.Name, f.Message}, " ")
			if f.Error && (strings.HasPrefix(f.Message, "failed to configure") || strings.Contains(f.Message, "annotated")) {
				mayDeny = append(mayDeny, line)
			} else if !slices.Contains(got, line) { // the API server drops a repeated warning
				got = append(got, line)
			}
		}
		if err := sameLines(want, got); err != nil {
			return 0, fmt.Errorf("%s: %w", idOf(o), err)
		}
		parts := denial.FindStringSubmatch(fmt.Sprint(refusal))
		if (refusal != nil || len(mayDeny) > 0) && (parts == nil || !slices.Contains(mayDeny, strings.Join(parts[1:], " "))) {
			return 0, errors.Join(fmt.Errorf("%s: the findings are %q, and the API server's refusal is", idOf(o), mayDeny), refusal)
		}
		messages += len(want) + min(1, len(mayDeny))
	}
	return messages, nil
}

func rowsWithDetails(findings []finding.Finding) (rows []string) {
	for _, f := range findings {
		rows = append(rows, fmt.Sprint(f.Constraint, f.Object, f.EnforcementAction, f.Error, f.Stale, f.Message, string(f.Details)))
	}
	return rows
}

// awaitFindings waits until the pool is complete, with exactly these findings.
func (m *member) awaitFindings(want []finding.Finding) {
	m.t.Helper()
	testbed.Eventually(m.t, func() error {
		found, err := m.findingsWithoutGaps("")
		return errors.Join(err, sameLines(rowsWithDetails(want), rowsWithDetails(found)))
	})
}

func TestAdmissionPoliciesGiveTheAPIServersAnswers(t *testing.T) {
	env := newEnvironment(t)
	c := chooser{rand.New(rand.NewPCG(*oracleSeed, 0))}
	env.apply(crd("example.com", "v1", "Limit", "limits", "Cluster"), strings.Replace(
		crd("example.com", "v2", "Widget", "widgets", "Namespaced"), "versions: [",
		`versions: [{name: v1, served: true, storage: false,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}},`, 1))
	// This policy matches nothing, and keeps the API server's informer for ConfigMaps running between rounds.
	env.apply(validatingPolicy("keep", withinLimit),
		binding("keep", "Warn", "matchResources: {objectSelector: {matchLabels: {absent: label}}}"))
	pool, _ := env.pool(2)
	server, messages := env.dryRunner(), 0
	objects := c.admissionObjects()
	compare := func() {
		findings := env.auditComplete()
		require.NoError(t, sameLines(rowsWithDetails(env.auditComplete("--no-shortcuts")), rowsWithDetails(findings)))
		// The API server takes a moment to load policies and parameters.
		testbed.Eventually(t, func() error {
			n, err := server.agreesWithAdmission(t, env.parse(objects...), findings)
			messages += n
			return err
		})
		pool.awaitFindings(findings)
	}
	env.apply(objects...)
	var last string
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(last)
		}
	})
	for round := range *oracleRounds {
		var policies []string
		for i := range policiesPerRound {
			policies = append(policies, c.admissionPolicy(fmt.Sprint("p", i)))
		}
		last = fmt.Sprintf("round %d:\n%s", round, strings.Join(policies, "\n---\n"))
		env.apply(policies...)
		compare()
		// Some of the same objects, Namespaces and parameters get other labels and values.
		for i, next := range c.admissionObjects() {
			if c.IntN(3) == 0 {
				objects[i] = next
				env.apply(next)
			}
		}
		compare()
	}
	t.Logf("%d messages agree", messages)
	require.Greater(t, messages, 20**oracleRounds)
}

// admissionObjects always returns the same objects, with other labels and values.
func (c chooser) admissionObjects() (objects []string) {
	labels := func() string { return c.of("", "tier: a", "tier: b", "tier: a, owner: x", "owner: z") }
	number := func() string { return c.of("1", "2", "3", "5") }
	for _, name := range []string{"red", "green", "blue"} {
		objects = append(objects, namespace(name, labels()),
			objectYAML("example.com/v1", "Limit", name, labels(), fmt.Sprintf(`data: {max: "%s"}`, number())),
			objectYAML("rbac.authorization.k8s.io/v1", "ClusterRole", name, labels()))
	}
	for _, key := range []string{"red/one", "red/two", "green/one", "green/three", "blue/two"} {
		pod := `{containers: [{name: c, image: "nginx:1"}]}`
		objects = append(objects,
			objectYAML("v1", "ConfigMap", key, labels(), fmt.Sprintf(`data: {max: "%s"}`, number())),
			objectYAML("v1", "Pod", key, labels(), "spec: "+pod),
			objectYAML("example.com/v2", "Widget", key, labels(), "spec: {replicas: "+number()+"}"),
			objectYAML("apps/v1", "Deployment", key, labels(), fmt.Sprintf(
				"spec: {replicas: %s, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: %s}}", number(), pod)),
			objectYAML("autoscaling/v2", "HorizontalPodAutoscaler", key, labels(), fmt.Sprintf(
				`spec: {maxReplicas: %s, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x},
				metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: %s0}}}]}`,
				number(), number())))
	}
	return objects
}

func (c chooser) admissionRules() string {
	rules := make([]string, 1+c.IntN(3))
	for i := range rules {
		rules[i] = fmt.Sprintf("{%s, operations: [%s], %s %s}", c.of(
			`apiGroups: [""], apiVersions: [v1], resources: [pods, configmaps]`,
			`apiGroups: [""], apiVersions: ["*"], resources: [namespaces, pods/status]`,
			`apiGroups: [apps], apiVersions: [v1], resources: ["deployments/*"]`,
			`apiGroups: [apps, example.com], apiVersions: [v1], resources: ["*"]`,
			`apiGroups: [autoscaling], apiVersions: [v1], resources: [horizontalpodautoscalers]`,
			`apiGroups: [autoscaling, example.com], apiVersions: [v2], resources: ["*/*"]`,
			`apiGroups: ["*"], apiVersions: ["*"], resources: [limits, widgets, deployments, namespaces]`,
		), c.of("CREATE", "CREATE", "CREATE, DELETE", "CREATE", "DELETE"),
			c.rarely("scope: Cluster,", "scope: Namespaced,", `scope: "*",`), c.rarely("resourceNames: [one, red]", "resourceNames: [two]"))
	}
	return strings.Join(rules, ", ")
}

func (c chooser) admissionMatch() string {
	selector := func() string {
		return c.of("{matchLabels: {tier: a}}", "{matchExpressions: [{key: owner, operator: DoesNotExist}]}", "{}",
			"{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [red]}]}")
	}
	return c.rarely("namespaceSelector: "+selector()+",") + c.rarely("objectSelector: "+selector()+",") +
		c.rarely("excludeResourceRules: ["+c.admissionRules()+"],") + c.rarely("matchPolicy: Exact,")
}

func (c chooser) admissionPolicy(name string) string {
	checks := []string{
		`has(object.metadata.labels) && 'owner' in object.metadata.labels`,
		`object.metadata.labels.tier == 'a'`,
		`!has(object.spec) || !has(object.spec.replicas) || object.spec.replicas < 3`,
		`object.?spec.?targetCPUUtilizationPercentage.orValue(0) < 25`,
		`object.apiVersion.endsWith('v2') || request.name == 'one'`,
		`request.kind == request.requestKind && request.resource.resource != 'pods'`,
		`request.?namespace.orValue('') != 'red'`,
		`request.operation == 'UPDATE' || variables.anyObject`,
		`oldObject == null && variables.params != 'two'`,
		`namespaceObject == null || namespaceObject.metadata.labels.?tier.orValue('') != 'b'`,
		`['red', 'one'].all(request, request != object.metadata.name)`,
	}
	messages := []string{`'name ' + object.metadata.name`, `'tier ' + object.metadata.labels.tier`, `' '`, `request.resource.version`}
	parameterKind := c.of("", "", "{apiVersion: v1, kind: ConfigMap}", "{apiVersion: example.com/v1, kind: Limit}")
	var reference string
	if parameterKind != "" {
		parameterKind = "paramKind: " + parameterKind + ","
		for range 3 {
			checks = append(checks, `params == null || int(params.data.max) > object.?spec.?replicas.orValue(2)`)
			messages = append(messages, `params.kind + ' ' + params.metadata.name + ' allows ' + params.data.max`)
		}
		reference = fmt.Sprintf("paramRef: {%s, %s parameterNotFoundAction: %s},",
			c.of("name: one", "name: red", "name: two", "selector: {}", "selector: {matchLabels: {tier: a}}"),
			c.rarely("namespace: red,", "namespace: blue,"), c.of("Allow", "Deny"))
		reference = c.of(reference, reference, reference, "")
	}
	validations := make([]string, 1+c.IntN(2))
	for i := range validations {
		validations[i] = fmt.Sprintf("{expression: %q, %s %s}", c.of(checks...), c.of("", fmt.Sprintf("message: check %d,", i)),
			c.of("", fmt.Sprintf("messageExpression: %q", c.of(messages...))))
	}
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s},
  spec: {failurePolicy: %[2]s, %[3]s matchConstraints: {%[4]s resourceRules: [%[5]s]}, %[6]s %[7]s validations: [%[8]s],
  variables: [{name: params, expression: object.metadata.name}, {name: anyObject, expression: "variables.params.size() > 3"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s.example.com},
  spec: {policyName: %[1]s, validationActions: [Warn], %[9]s matchResources: {%[10]s %[11]s}}}`,
		name, c.of("Fail", "Fail", "Ignore"), parameterKind, c.admissionMatch(), c.admissionRules(),
		c.rarely(`matchConditions: [{name: c, expression: "object.metadata.labels.tier != 'b'"}],`,
			`matchConditions: [{name: c, expression: "request.name.size() > 3"}, {name: d, expression: "object.kind != 'Pod'"}],`),
		c.rarely(`auditAnnotations: [{key: k, valueExpression: "'annotated ' + object.metadata.labels.owner"}],`),
		strings.Join(validations, ", "), reference, c.admissionMatch(), c.rarely("resourceRules: ["+c.admissionRules()+"]"))
}
