package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// explain returns each constraint's verdict by its name.
func (e *environment) explain(args ...string) (explanation audit.Explanation, verdicts map[string]audit.Verdict, done commandResult) {
	e.t.Helper()
	done = runCommand(e.t, plainBuild, testbed.WithDefaults(append([]string{"explain"}, args...), "--output=json", e.kubeconfig())...)
	verdicts = map[string]audit.Verdict{}
	if done.stdout != "" {
		require.NoError(e.t, json.Unmarshal([]byte(done.stdout), &explanation), done.stderr)
	}
	for _, explained := range explanation.Constraints {
		verdicts[explained.Constraint.Name] = explained.Verdict
	}
	return explanation, verdicts, done
}

func TestExplainReadsWhatItNeedsWithTheCallersPermissions(t *testing.T) {
	env := newEnvironment(t)
	const neighbours = `violation[{"msg": name}] { data.inventory.namespace[input.review.namespace].v1.ServiceAccount[name] }`
	env.apply(namespace("a", bad), namespace("b", good), plainPod("a/p", `size: "7", `+bad), plainPod("b/p", `size: "1"`),
		configMap("a/limit", `max: "5"`), configMap("b/limit", `max: "5"`), objectYAML("v1", "ServiceAccount", "a/robot", good),
		ingress("a/i", "same.example.com"), ingress("b/i", "same.example.com"),
		objectYAML("autoscaling/v2", "HorizontalPodAutoscaler", "a/h", good,
			"spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}}"))
	older := strings.NewReplacer(`[""]`, "[autoscaling]", "[pods]", "[horizontalpodautoscalers]").Replace(
		validatingPolicy("older", `validations: [{expression: "object.apiVersion != 'autoscaling/v1'"}]`))
	policies := env.policies(marked(onPods), rule("Unique", uniqueRego, onIngresses), rule("Neighbours", neighbours, onPods),
		constraint("Marked", "selected", onPods+", namespaceSelector: {matchExpressions: [{key: bad, operator: Exists}]}"),
		validatingPolicy("size", withinLimit), binding("size", "Deny", "paramRef: {name: limit}"), older, binding("older", "Deny", ""))

	_, verdicts, done := env.explain("po/p", "-n", "a", policies)
	require.Equal(t, 1, done.ExitCode(), done.stderr)
	require.Equal(t, map[string]audit.Verdict{
		"marked": audit.Fail, "selected": audit.Fail, "neighbours": audit.Fail, "size": audit.Fail,
		"unique": audit.NoMatch, "older": audit.NoMatch,
	}, verdicts)
	for _, resource := range []string{"pods", "namespaces", "configmaps", "ingresses"} {
		require.Empty(t, env.requests("list", resource), resource)
	}

	var explained []finding.Finding
	for _, name := range []string{"pod/p a", "Pod/p b", "ing/i a", "ingresses.v1.networking.k8s.io/i b", "hpa/h a", "cm/limit a",
		"ns/a b"} {
		name, in, _ := strings.Cut(name, " ")
		e, _, done := env.explain(name, "-n", in, policies)
		require.True(t, e.Complete, done.stderr)
		for _, c := range e.Constraints {
			explained = append(explained, c.Findings...)
		}
	}
	slices.SortFunc(explained, finding.Compare)
	audited := env.auditComplete(policies)
	slices.SortFunc(audited, finding.Compare)
	require.Len(t, audited, 7)
	require.Equal(t, messagesOf(audited), messagesOf(explained))

	for name, want := range map[string]string{"pod/none": "no Pod named none in the namespace default", "pood/p": "has no kind pood"} {
		_, _, done = env.explain(name, policies)
		require.Equal(t, 2, done.ExitCode())
		require.Contains(t, done.stderr, want)
	}

	// A team may get its Pods, and list its ServiceAccounts and Ingresses. Its context names its namespace.
	const rbac = "rbac.authorization.k8s.io"
	env.apply(objectYAML(rbac+"/v1", "Role", "a/team", good, "rules: ["+allow("get", "", "pods")+", "+allow("list", "", "serviceaccounts")+
		", "+allow("list", "networking.k8s.io", "ingresses")+"]"),
		objectYAML(rbac+"/v1", "RoleBinding", "a/team", good, "roleRef: {apiGroup: "+rbac+", kind: Role, name: team}",
			"subjects: [{apiGroup: "+rbac+", kind: User, name: limited}]"))
	config, err := clientcmd.LoadFromFile(env.kube.Kubeconfig(testbed.Limited))
	require.NoError(t, err)
	config.Contexts[config.CurrentContext].Namespace = "a"
	text, err := clientcmd.Write(*config)
	require.NoError(t, err)
	team := "--kubeconfig=" + env.file("team.kubeconfig", string(text))
	testbed.Eventually(t, func() error {
		if _, verdicts, done = env.explain("pod/p", policies, team); len(verdicts) == 0 {
			return errors.New(done.stderr)
		}
		return nil
	})
	require.Equal(t, 2, done.ExitCode())
	require.Equal(t, map[string]audit.Verdict{
		"marked": audit.Fail, "selected": audit.Unknown, "neighbours": audit.Fail, "size": audit.Unknown,
		"unique": audit.NoMatch, "older": audit.NoMatch,
	}, verdicts)
	require.Contains(t, done.stderr, "cannot get namespaces a: forbidden")
	require.Contains(t, done.stderr, "cannot get configmaps a/limit: forbidden")
	_, verdicts, done = env.explain("ing/i", policies, team)
	require.Equal(t, audit.Unknown, verdicts["unique"])
	require.Contains(t, done.stderr, "Ingress in other namespaces: cannot list ingresses.networking.k8s.io: forbidden")
	_, _, done = env.explain("pod/p", "-n", "b", policies, team)
	require.Equal(t, 2, done.ExitCode())
	require.Contains(t, done.stderr, "cannot get pods b/p: forbidden")
	_, _, done = env.explain("pod/p", team)
	require.Equal(t, 2, done.ExitCode())
	require.Contains(t, done.stderr, "policies may be missing")
}

func messagesOf(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		lines = append(lines, fmt.Sprint(f.Constraint, f.Object, f.Action(), f.Message, f.Error))
	}
	return lines
}

func TestAnAuthorsNotesAppearWhereverPoliciesAreCompiled(t *testing.T) {
	env := newEnvironment(t)
	env.apply(strings.Replace(crd("example.com", "v1", "Widget", "widgets", "Cluster"), "x-kubernetes-preserve-unknown-fields: true",
		"properties: {spec: {type: object, properties: {colour: {type: string}}}}", 1))
	env.apply(objectYAML("example.com/v1", "Widget", "w", bad, "spec: {colour: red}"))
	const (
		onWidgets = "kinds: [{apiGroups: [example.com], kinds: [Widget]}]"
		note      = "template:2: it reads input.review.object.spec.color, which does not exist in Widget; the nearest valid name is"
	)
	misspelt := rule("Red", `violation[{"msg": "red"}] { print("printed by the policy"); input.review.object.spec.color == "red" }`,
		onWidgets)
	policies := env.policies(misspelt, marked(onWidgets))
	// The API server publishes a CRD's schema a moment after it serves the kind.
	testbed.Eventually(t, func() error {
		if done := runCommand(t, plainBuild, "audit", policies, env.kubeconfig()); !strings.Contains(done.stderr,
			"policies.yaml:3: "+note) {
			return errors.New(done.stderr)
		}
		return nil
	})
	require.Contains(t, runCommand(t, plainBuild, "doctor", policies, env.kubeconfig()).stdout, note)
	_, _, done := env.explain("widget/w", policies)
	require.Contains(t, done.stderr, note)
	require.Contains(t, done.stdout, "printed by the policy")

	env.build = plainBuild
	pool := env.run(policies)
	pool.expect("marked w")
	pool.awaitNote(note)
	result, _ := pool.preview(env.proposal(strings.NewReplacer("Red", "Rose", "name: red", "name: rose").Replace(misspelt)))
	require.Contains(t, fmt.Sprint(result.Problems), "proposal.yaml:3: "+note)
	require.NotContains(t, pool.Log(), "printed by the policy")
}
