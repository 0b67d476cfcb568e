package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAClusterWithoutGatekeeperGetsItsCRDs(t *testing.T) {
	env := newEnvironment(t)
	theirs := crd("config.gatekeeper.sh", "v1alpha1", "Config", "configs", "Namespaced")
	env.apply(theirs, withStatus(constraintCRD("Foreign")), configMap("default/a", bad), configMap("default/b", "worse: x"))
	pool := env.run("--manage-crds", "--audit-interval=1")

	labelled := func(label, rego string) string {
		schema := fmt.Sprintf(`, shortNames: [lab]},
			validation: {openAPIV3Schema: {type: object, properties: {label: {type: string, default: %s}}}}`, label)
		return strings.Replace(template("Labelled", rego), "kind: Labelled}", "kind: Labelled"+schema, 1)
	}
	const rego = `violation[{"msg": "labelled"}] { input.review.object.metadata.labels[input.parameters.label] }`
	withParameters := func(kind, name, parameters string) string {
		return strings.Replace(constraint(kind, name, onConfigMaps), "spec: {", "spec: {parameters: {"+parameters+"}, ", 1)
	}
	legacy := strings.Replace(template("Legacy", rego), "gatekeeper.sh/v1,", "gatekeeper.sh/v1beta1,", 1)
	env.apply(labelled("bad", rego), legacy, template("Foreign", markedRego),
		withParameters("Labelled", "defaulted", ""), withParameters("Legacy", "loose", "label: worse"),
		constraint("Foreign", "foreign", onConfigMaps))
	pool.expect("defaulted default/a", "loose default/b", "foreign default/a")
	require.ErrorContains(t, env.kube.Apply(t.Context(), env.parse(withParameters("Labelled", "wrong", "label: 7"))...), "label")

	c := env.client(constraint("Labelled", "defaulted", ""))
	source := env.client(template("Labelled", ""))
	require.Equal(t, "[{shardkeeper 1 true []}]", fmt.Sprint(c.expect("1: default/a").ByPod))
	require.Equal(t, "[{shardkeeper 1 false []}]", fmt.Sprint(source.await(func(p policyStatus) bool { return p.Created }).ByPod))
	definitions := func() map[string]apiextensionsv1.CustomResourceDefinition {
		all := map[string]apiextensionsv1.CustomResourceDefinition{}
		for _, d := range listAll[apiextensionsv1.CustomResourceDefinition](env, theirs) {
			all[d.Spec.Names.Kind] = d
		}
		return all
	}
	made := definitions()["Labelled"]
	require.Equal(t, "[lab] [constraint constraints] yes labelled",
		fmt.Sprint(made.Spec.Names.ShortNames, made.Spec.Names.Categories, " ", made.Labels["gatekeeper.sh/constraint"],
			" ", made.OwnerReferences[0].Name))
	require.Equal(t, 7, env.writes("customresourcedefinitions"), "five policy kinds and two templates")

	// A new process finds no CRD to change, and keeps a single byPod entry of its own.
	terminate(pool)
	c.patchAs("gatekeeper", `{"status": {"byPod": [{"id": "webhook"}, {"id": "shardkeeper"}]}}`, "status")
	pool = env.run("--manage-crds", "--audit-interval=1", "--id=successor")
	c.await(func(p policyStatus) bool {
		return fmt.Sprint(p.ByPod) == "[{webhook 0 false []} {shardkeeper 1 true []}]"
	})
	c.awaitNextTimestamp()
	c.awaitNextTimestamp()
	require.Empty(t, env.requests("patch", "customresourcedefinitions"))

	env.apply(labelled("worse", "broken"))
	broken := source.await(func(p policyStatus) bool { return p.ByPod[0].ObservedGeneration == 2 })
	require.Len(t, broken.ByPod, 1)
	require.Contains(t, fmt.Sprint(broken.ByPod[0].Errors), "rego_parse_error")
	c.await(func(p policyStatus) bool { return !p.ByPod[1].Enforced })
	testbed.Eventually(t, func() error {
		parameters := definitions()["Labelled"].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["parameters"]
		return sameLines([]string{`"worse"`}, []string{string(parameters.Properties["label"].Default.Raw)})
	})

	// The CRD preserves a misspelt field, so that the pool can report it.
	env.apply(constraint("Legacy", "misspelt", "knids: []"))
	pool.expectGap(`unknown field "spec.match.knids"`, "defaulted default/a stale", "loose default/b", "foreign default/a")
	for _, kind := range []string{"Config", "Foreign"} {
		require.EqualValues(t, 1, definitions()[kind].Generation)
		require.Empty(t, definitions()[kind].Labels)
	}
}
