package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func TestOnlyWhatIsReadCostsWorkAndReadingMoreListsAgain(t *testing.T) {
	env := newEnvironment(t)
	const (
		evaluations = "shardkeeper_constraint_evaluations_total"
		writes      = "shardkeeper_shard_writes_total"
	)
	settings := func(name, labels, colour, size string) string {
		return objectYAML("v1", "ConfigMap", "shop/"+name, labels, fmt.Sprintf("data: {colour: %s, size: %s}", colour, size))
	}
	red := func(colour string) string {
		return rule("Colour", `violation[{"msg": "wrong"}] { input.review.object.data.colour == "`+colour+`" }`, onConfigMaps)
	}
	env.apply(policyCRDs("Marked", "Colour", "Twin")...)
	env.apply(namespace("shop", good), settings("a", bad, "red", "small"), settings("b", good, "blue", "small"), marked(onConfigMaps))
	solo := env.run("--write-status=false")
	solo.expect("marked shop/a")

	env.apply(red("red"))
	solo.expect("marked shop/a", "colour shop/a")
	lists := len(env.requests("list", "configmaps"))
	before := solo.series(evaluations)
	env.apply(red("blue"))
	solo.expect("marked shop/a", "colour shop/b")
	require.Len(t, env.requests("list", "configmaps"), lists, "the edit reads nothing new")
	require.Equal(t, before[`{kind="Marked",name="marked"}`], solo.series(evaluations)[`{kind="Marked",name="marked"}`])
	require.Contains(t, before, `{kind="Marked",name="marked"}`)

	// The last object can use a cached verdict. Its finding shows that the earlier changes have arrived.
	evaluated := metric(evaluations, solo)
	written := metric(writes, solo)
	env.apply(settings("a", bad, "red", "large"), settings("b", good, "blue", "medium"), settings("c", good, "blue", "large"))
	solo.expect("marked shop/a", "colour shop/b", "colour shop/c")
	require.Equal(t, evaluated, metric(evaluations, solo))
	require.Equal(t, written+1, metric(writes, solo))

	twin := func(field string) string {
		return rule("Twin", `violation[{"msg": "twin"}] {
			data.inventory.namespace.shop.v1.ConfigMap[name].data.`+field+` == input.review.object.data.`+field+`;
				name != input.review.name }`, onConfigMaps)
	}
	env.apply(twin("colour"))
	solo.expect("marked shop/a", "colour shop/b", "colour shop/c", "twin shop/b", "twin shop/c")
	env.apply(twin("size"))
	solo.expect("marked shop/a", "colour shop/b", "colour shop/c", "twin shop/a", "twin shop/c")
}

func TestAWorkloadWithNoReplicasIsEvaluatedByThePodsItWouldMake(t *testing.T) {
	env := newEnvironment(t)
	expansion := `{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: pods},
		spec: {enforcementAction: warn,
		applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}], templateSource: spec.template,
		generatedGVK: {version: v1, kind: Pod}}}`
	mutator := `{apiVersion: mutations.gatekeeper.sh/v1, kind: AssignMetadata, metadata: {name: owner},
		spec: {location: metadata.labels.owner}}`
	env.apply(append(policyCRDs("Named"),
		crd("expansion.gatekeeper.sh", "v1beta1", "ExpansionTemplate", "expansiontemplate", "Cluster"),
		crd("mutations.gatekeeper.sh", "v1", "AssignMetadata", "assignmetadata", "Cluster"))...)
	env.apply(namespace("shop", good), mutator,
		objectYAML("apps/v1", "Deployment", "shop/web", good,
			"spec: {replicas: 0, selector: {matchLabels: {"+bad+"}}, "+
				"template: {metadata: {labels: {"+bad+"}}, spec: {containers: [{name: c, image: web}]}}}"),
		rule("Named", `violation[{"msg": input.review.name}] { input.review.object.metadata.labels.bad }`, onPods),
		constraint("Named", "originals", onPods+", source: Original"))
	solo := env.run("--write-status=false")
	solo.expect()

	env.apply(expansion)
	solo.expectGap("not applied: spec.parameters is missing", "named shop/web")
	env.delete(mutator)
	solo.expect("named shop/web")
	found, _, err := solo.findings(api.Filter{})
	require.NoError(t, err)
	require.Equal(t, []string{"Deployment", finding.Warn, "[Implied by pods] web-pod"},
		[]string{found[0].Object.Kind, found[0].EnforcementAction, found[0].Message})
	env.apply(strings.Replace(expansion, "kinds: [Deployment]", `kinds: ["*"]`, 1))
	solo.expectGap("an ExpansionTemplate is broken", "named shop/web stale")
	env.apply(expansion)
	solo.expect("named shop/web")
	env.delete(expansion)
	solo.expect()
}
