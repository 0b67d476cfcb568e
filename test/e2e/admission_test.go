package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	admissionGroup = "admissionregistration.k8s.io"
	notMarked      = `validations: [{expression: "!has(object.metadata.labels) || !('bad' in object.metadata.labels)",
		message: it is marked}]`
	// withinLimit is for Pods with a label size, and for ConfigMaps with a label max as parameters.
	withinLimit = `paramKind: {apiVersion: v1, kind: ConfigMap},
		validations: [{expression: "int(object.metadata.labels.size) <= int(params.metadata.labels.max)"}]`
)

// validatingPolicy matches the creation of Pods.
func validatingPolicy(name, fields string) string {
	return objectYAML(admissionGroup+"/v1", "ValidatingAdmissionPolicy", name, good, fmt.Sprintf(
		`spec: {matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}, %s}`,
		fields))
}

// binding has the name of its policy.
func binding(name, action, fields string) string {
	return objectYAML(admissionGroup+"/v1", "ValidatingAdmissionPolicyBinding", name, good,
		fmt.Sprintf("spec: {policyName: %s, validationActions: [%s], %s}", name, action, fields))
}

func TestAChangedParameterEvaluatesOnlyWhatItAffects(t *testing.T) {
	env := newEnvironment(t)
	for _, name := range []string{"a", "b"} {
		env.apply(namespace(name, good), configMap(name+"/limit", `max: "5"`))
		for size := range 4 {
			env.apply(plainPod(fmt.Sprintf("%s/p%d", name, size), fmt.Sprintf(`size: "%d"`, size)))
		}
	}
	env.apply(validatingPolicy("size", withinLimit),
		binding("size", "Audit", "paramRef: {name: limit, parameterNotFoundAction: Deny}"))
	pool, workers := env.pool(2)
	pool.awaitWorkers("w1", "w2")
	pool.expect()
	evaluations := func() float64 { return metric("shardkeeper_constraint_evaluations_total", workers...) }
	before := evaluations()

	env.apply(configMap("a/other", `max: "0"`), objectYAML("v1", "ConfigMap", "b/limit", `max: "5"`, "data: {unread: x}"))
	env.apply(configMap("a/limit", `max: "2"`))
	pool.expect("size a/p3")
	require.LessOrEqual(t, evaluations()-before, 4.0, "only the Pods of one namespace are evaluated")

	env.delete(configMap("a/limit", good))
	pool.expect("size a/p0 error", "size a/p1 error", "size a/p2 error", "size a/p3 error")
	env.delete(binding("size", "Audit", ""))
	pool.expect()
	pool.awaitNote("no ValidatingAdmissionPolicyBinding names it")
}

func TestGatekeepersConfigHidesNothingFromKubernetesOwnPolicies(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("a", good), plainPod("a/p", `size: "3", bad: x`), configMap("a/limit", `max: "1"`))
	policies := []string{
		marked(onPods), validatingPolicy("size", withinLimit),
		binding("size", "Deny", "paramRef: {name: limit, parameterNotFoundAction: Allow}"),
	}
	pool := env.run(env.policies(policies...))
	pool.expect("marked a/p", "size a/p")

	flag := env.policies(append(policies, config(`match: [{excludedNamespaces: [a], processes: ["*"]}]`))...)
	pool.expect("size a/p")
	require.Equal(t, []string{"size a/p"}, summarize(env.auditComplete(flag)))
	env.policies(policies...)
	pool.expect("marked a/p", "size a/p")
}

func TestUnreadableAdmissionPoliciesAndParametersAreGaps(t *testing.T) {
	env := newEnvironment(t)
	env.apply(plainPod("default/p", `size: "3"`), configMap("default/limit", `max: "1"`), validatingPolicy("size", withinLimit),
		binding("size", "Audit", "paramRef: {name: limit, parameterNotFoundAction: Allow}"))
	rules := []string{allow("get, list, watch", "", "pods, namespaces")}
	env.apply(grant(rules...))
	env.user = testbed.Limited
	pool := env.run()
	pool.expectGap("validatingadmissionpolicies")
	require.Empty(t, env.auditComplete("--admission-policies=false", "--pod-security=labels",
		"--exclude-kinds=deployments,replicasets,statefulsets,daemonsets,jobs,cronjobs,podtemplates,replicationcontrollers"))

	rules = append(rules, allow("list, watch", admissionGroup, `"*"`))
	env.apply(grant(rules...))
	pool.expectGap("configmaps")
	env.apply(grant(append(rules, allow("list, watch", "", "configmaps"))...))
	pool.expect("size default/p")
}

func TestSecretParametersStayOutOfRedis(t *testing.T) {
	env := newEnvironment(t)
	secret := objectYAML("v1", "Secret", "default/s", good, "stringData: {a: b}")
	env.apply(secret, plainPod("default/p", good))
	flag := env.policies(validatingPolicy("secret", `paramKind: {apiVersion: v1, kind: Secret},
		validations: [{expression: "params.data.a == ''"}]`), binding("secret", "Deny", "paramRef: {name: s}"), secret)
	pool, _ := env.pool(1, flag)
	pool.expectGap("--allow-secrets-in-redis")
	require.Empty(t, env.requests("list", "secrets"))
	require.Equal(t, []string{"secret default/p"}, summarize(env.auditComplete(flag)))
}

func TestAnUnknownParameterKindFailsAsInTheAPIServer(t *testing.T) {
	env := newEnvironment(t)
	pod := plainPod("default/x", good)
	env.apply(pod, validatingPolicy("p", `paramKind: {apiVersion: example.com/v1, kind: Limit}, `+notMarked),
		binding("p", "Deny", "paramRef: {name: x, parameterNotFoundAction: Allow}"))
	pool := env.run()
	pool.expect("p default/x error")
	found := byObject(env.auditComplete())["Pod default/x"]
	testbed.Eventually(t, func() error {
		_, refusal := env.dryRunner().create(t.Context(), env.parse(pod)[0])
		return sameLines([]string{fmt.Sprint(refusal)},
			[]string{`pods "x" is forbidden: ValidatingAdmissionPolicy 'p' denied request: ` + found[0].Message})
	})
	env.apply(crd("example.com", "v1", "Limit", "limits", "Cluster"))
	pool.expect()
}

func TestPreviewOfAdmissionPolicies(t *testing.T) {
	env := newEnvironment(t)
	env.apply(plainPod("default/small", `size: "1", bad: x`), plainPod("default/large", `size: "9"`),
		configMap("default/limit", `max: "5"`))
	pool, _ := env.pool(2, env.policies(marked(onPods)))
	pool.expect("marked default/small")

	size := []string{validatingPolicy("size", withinLimit), binding("size", "Deny", "paramRef: {name: limit}")}
	result, done := pool.preview(env.proposal(size...))
	require.Equal(t, 1, done.ExitCode(), done.stderr)
	require.Equal(t, []string{"size default/large"}, summarize(result.Added))

	env.policies(append(size, marked(onPods))...)
	pool.expect("marked default/small", "size default/large")
	result, _ = pool.preview(env.proposal(size[0], configMap("default/limit", `max: "0"`)))
	require.Equal(t, []string{"size default/small"}, summarize(result.Added))
	result, _ = pool.preview(env.proposal(validatingPolicy("size", notMarked)))
	require.Equal(t, []string{"size default/small"}, summarize(result.Added))
	require.Equal(t, []string{"size default/large"}, summarize(result.Removed))
}

func TestKubernetesOwnPoliciesReachReportsHistoryMetricsAndDoctor(t *testing.T) {
	env := newEnvironment(t)
	reports, name := openReports(), strings.Repeat("long.", 20)+"name"
	env.apply(append(reports.crds(env), plainPod("default/p", bad), validatingPolicy(name, notMarked),
		binding(name, "Deny", ""))...)
	pool := env.run("--reports=openreports", "--pod-security=baseline")
	pool.expect(name + " default/p")
	env.apply(workloadOf("Deployment", "default/d", privilegedPod))
	reports.expect(env, "default/shardkeeper fail "+name+" p", "default/shardkeeper warn baseline d")
	pool.awaitRoute(api.HistoryPath, http.StatusOK, `"check":"hostPathVolumes"`)
	pool.awaitRoute("/metrics", http.StatusOK, `{kind="PodSecurity",name="baseline"} 1`)
	pool.awaitRoute(api.ConstraintsPath+"ValidatingAdmissionPolicyBinding/"+name, http.StatusOK, `"policySpec":{"failurePolicy"`)

	env.apply(grant(allow("list, watch", admissionGroup, `"*"`)))
	env.user = testbed.Limited
	done := runCommand(t, plainBuild, "doctor", env.kubeconfig())
	require.Contains(t, done.stdout, "bindings of ValidatingAdmissionPolicies among them: 1")
	require.Regexp(t, `pods.*to audit them`, done.stdout)
}
