package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const expandDeployments = `{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: pods}, spec: {
	applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}], templateSource: spec.template,
	generatedGVK: {version: v1, kind: Pod}}}`

// markPods is a mutator that gives the label bad to the Pods in the Namespaces of a stage.
func markPods(stage string) string {
	return objectYAML("mutations.gatekeeper.sh/v1", "AssignMetadata", "mark", good, `spec: {location: metadata.labels.bad,
		match: {namespaceSelector: {matchLabels: {stage: `+stage+`}}}, parameters: {assign: {value: x}}}`)
}

// applyMutatedWorkloads adds a Deployment in each of two stages, and a constraint that only a mutator can make them violate.
func (e *environment) applyMutatedWorkloads() {
	const spec = `spec: {selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}`
	e.apply(append(policyCRDs("Marked"),
		crd("expansion.gatekeeper.sh", "v1beta1", "ExpansionTemplate", "expansiontemplate", "Cluster"),
		crd("mutations.gatekeeper.sh", "v1", "AssignMetadata", "assignmetadata", "Cluster"))...)
	e.apply(namespace("shop", "stage: live"), namespace("lab", "stage: test"), marked(onPods), markPods("live"),
		objectYAML("apps/v1", "Deployment", "shop/web", good, spec), objectYAML("apps/v1", "Deployment", "lab/web", good, spec))
}

func TestFindingsFollowMutatorsAndTheNamespacesThatTheySelect(t *testing.T) {
	env := newEnvironment(t)
	env.applyMutatedWorkloads()
	leader, _ := env.pool(2, "--write-status=false")
	leader.expect()
	requirePreview := func(change string, want preview.Counts) {
		result, done := leader.preview(env.proposal(change))
		require.True(t, result.Complete, done.stderr)
		require.Equal(t, want, result.Totals, done.stdout)
	}

	requirePreview(expandDeployments, preview.Counts{Added: 1, AddedDeny: 1})
	env.apply(expandDeployments)
	leader.expect("marked shop/web")
	env.apply(namespace("lab", "stage: live"))
	leader.expect("marked shop/web", "marked lab/web")
	env.apply(namespace("shop", "stage: test"))
	leader.expect("marked lab/web")

	requirePreview(markPods("test"), preview.Counts{Added: 1, AddedDeny: 1, Removed: 1})
	env.apply(markPods("test"))
	leader.expect("marked shop/web")

	env.apply(strings.Replace(markPods("live"), "labels.bad", "name", 1))
	leader.expectGap("its last valid version is applied instead: spec.location", "marked shop/web")
	env.apply(namespace("lab", "stage: test"))
	leader.expectGap("its last valid version", "marked shop/web", "marked lab/web")
	env.delete(markPods("test"))
	leader.expect()
}

func TestMutatorsMustBeReadableOnlyIfObjectsAreGenerated(t *testing.T) {
	env := newEnvironment(t)
	env.applyMutatedWorkloads()
	for _, flag := range []string{"--no-shortcuts=false", "--no-shortcuts"} {
		done := runCommand(t, plainBuild, "audit", env.kubeconfig(), "--expand-workloads", "--output=csv", flag)
		require.Equal(t, 1, done.ExitCode(), done.stderr)
		require.Contains(t, done.stdout, "Deployment,shop,web")
		require.NotContains(t, done.stdout, "Deployment,lab,web")
	}

	env.user = testbed.Limited
	env.apply(grant(`{apiGroups: ["", apps, batch, admissionregistration.k8s.io, templates.gatekeeper.sh, constraints.gatekeeper.sh,
		config.gatekeeper.sh, expansion.gatekeeper.sh], resources: ["*"], verbs: [get, list, watch]}`))
	testbed.Eventually(t, func() error {
		if done := runCommand(t, plainBuild, "audit", env.kubeconfig()); done.ExitCode() != 0 {
			return errors.New(done.stderr)
		}
		return nil
	})
	done := runCommand(t, plainBuild, "audit", env.kubeconfig(), "--expand-workloads")
	require.Equal(t, 2, done.ExitCode(), done.stderr)
	require.Contains(t, done.stderr, "mutators may be missing")
	done = runCommand(t, plainBuild, "doctor", env.kubeconfig(), "--expand-workloads", "--listen=127.0.0.1:0")
	require.Regexp(t, `assignmetadata.*to follow policies`, done.stdout)
}
