package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	names      = `violation[{"msg": sprintf("%s %s/%s", [input.review.kind.kind, input.review.namespace, input.review.name])}] { true }`
	deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: Web},
		spec: {template: {metadata: {labels: {app: web}}, spec: {}}}}`
	cronJob = `{apiVersion: batch/v1, kind: CronJob, metadata: {namespace: shop, name: nightly},
		spec: {jobTemplate: {spec: {template: {}}}}}`
)

// expander returns an ExpansionTemplate. It takes kinds as GROUP/KIND.
func expander(name, from, source, to, more string) string {
	fromGroup, fromKind, _ := strings.Cut(from, "/")
	toGroup, toKind, _ := strings.Cut(to, "/")
	return fmt.Sprintf("\n---\n{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: %s}, spec: {"+
		"applyTo: [{groups: [%q], versions: [v1], kinds: [%q]}], templateSource: %q, "+
		"generatedGVK: {group: %q, version: v1, kind: %s}, %s}}",
		name, fromGroup, fromKind, source, toGroup, toKind, more)
}

func TestGeneratedObjectsAreEvaluatedAsPartOfTheirParent(t *testing.T) {
	expanders := expander("pods", "apps/Deployment", "spec.template", "/Pod", "") +
		expander("jobs", "batch/CronJob", "spec.jobTemplate", "batch/Job", "") +
		expander("job-pods", "batch/Job", "spec.template", "/Pod", "")
	const child, parent = "[Implied by pods] Pod shop/web-pod", "Deployment shop/Web"
	for _, c := range []struct {
		match, object string
		want          []string
	}{
		{"", deployment, []string{parent, child}},
		{"source: Original", deployment, []string{parent}},
		{"source: Generated", deployment, []string{child}},
		{"source: Generated", pod, nil},
		{"labelSelector: {matchLabels: {app: web}}, namespaceSelector: {matchLabels: {tier: gold}}", deployment, []string{child}},
		{"source: Generated", cronJob,
			[]string{"[Implied by job-pods] Pod shop/nightly-job-pod", "[Implied by jobs] Job shop/nightly-job"}},
		{"", strings.Replace(deployment, "template", "other", 1),
			[]string{parent, "error: [Implied by pods] no Pod could be generated: Deployment Web has no map at spec.template"}},
		{"kinds: [{kinds: [Deployment]}]", strings.Replace(deployment, "template", "other", 1), []string{parent}},
	} {
		text := policies(rego(names), "", "match: {"+c.match+"}") + expanders
		require.Equal(t, c.want, messages(evaluate(t, constraint(t, text), c.object)), c.match)
	}

	owners := rego(`violation[{"msg": json.marshal(input.review.object.metadata.ownerReferences)}] { true }`)
	warning := expander("pods", "apps/Deployment", "spec.template", "/Pod", "enforcementAction: warn")
	verdict := evaluate(t, constraint(t, policies(owners, "", "")+warning), deployment)
	require.Equal(t, []string{`[Implied by pods] [{"apiVersion":"apps/v1","kind":"Deployment","name":"Web","uid":""}]`}, messages(verdict))
	require.Equal(t, finding.Warn, verdict.Results[0].EnforcementAction)
}

func TestAnExpansionThatCannotBeTrustedIsAGap(t *testing.T) {
	pods := expander("pods", "apps/Deployment", "spec.template", "/Pod", "")
	many := "[" + strings.Repeat("a, ", 2000) + "a]"
	billions := fmt.Sprintf("applyTo: [{groups: %s, versions: %[1]s, kinds: %[1]s}]", many)
	const huge = "{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: e}, spec: {%s}}"
	for text, want := range map[string]string{
		fmt.Sprintf(huge, billions):                                                "more than the limit of 1000 kinds",
		expander("e", "apps/Deployment", "", "/Pod", ""):                           "spec.templateSource is missing",
		expander("e", "apps/*", "spec", "/Pod", ""):                                "no wildcards",
		expander("e", "apps/Deployment", "spec", "/Pod", "enforcementAction: no1"): "spec.enforcementAction",
		expander("e", "apps/Deployment", "spec", "/Pod", "colour: red"):            "colour",
		pods + expander("back", "/Pod", "spec", "apps/Deployment", ""):             "cycle",
	} {
		problems := compile(t, strings.TrimPrefix(text, "\n---\n")).Problems
		require.Equal(t, want != "", finding.HasGap(problems), text)
		require.Contains(t, fmt.Sprint(problems), want)
	}
}

func TestAnExpansionGapConcernsOnlyTheConstraintsThatMightMatch(t *testing.T) {
	const mutator = "\n---\n{apiVersion: mutations.gatekeeper.sh/v1, kind: AssignMetadata, metadata: {name: m}, spec: {}}"
	for _, c := range []struct {
		more, kind string
		want       []string
		misses     bool
	}{
		{expander("e", "apps/Deployment", "spec.template", "/Pod", "") + mutator, "Pod", []string{"AssignMetadata/m"}, false},
		{expander("e", "apps/Deployment", "spec.template", "/Pod", "") + mutator, "Ingress", nil, false},
		{expander("e", "apps/*", "spec.template", "/Pod", ""), "Pod", []string{"ExpansionTemplate/e"}, true},
		{expander("e", "apps/*", "spec.template", "/Pod", ""), "Ingress", nil, false},
		{expander("e", "apps/Deployment", "spec.template", `/""`, ""), "Ingress", []string{"ExpansionTemplate/e"}, true},
	} {
		got := compile(t, policies(rego(names), "", "match: {kinds: [{kinds: ["+c.kind+"]}]}")+c.more).Constraints[0]
		var subjects []string
		for _, gap := range got.ExpansionGaps {
			subjects = append(subjects, gap.Subject.String())
		}
		require.Equal(t, c.want, subjects, c)
		require.Equal(t, c.misses, got.MissesGenerated(), c)
	}
}
