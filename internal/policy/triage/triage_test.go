package triage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

const validSpec = `constraints: [{kind: Labels, name: owner}], reason: moving, expiresAt: "2030-01-01T00:00:00Z"`

func parse(t testing.TB, name, spec string) *Exemption {
	text := fmt.Sprintf("---\n{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: %s}, spec: {%s}}", name, spec)
	content := manifest.Read("test", strings.NewReader(text))
	require.NoError(t, content.Err())
	return ParseExemption(content.Documents[0].Object)
}

func owner() finding.Constraint { return finding.Constraint{Kind: "Labels", Name: "owner"} }

func before() time.Time { return time.Date(2029, 1, 1, 0, 0, 0, 0, time.UTC) }

func TestAnExemptionThatMayCoverMoreThanMeantExcusesNothing(t *testing.T) {
	for spec, want := range map[string]string{
		validSpec + ", match: null":                                  "spec.match is empty",
		validSpec + ", match: {}":                                    "spec.match is empty",
		validSpec + ", match: {namespaces: []}":                      "spec.match.namespaces is empty",
		validSpec + `, match: {namespaces: [""]}`:                    "spec.match.namespaces[0] is empty",
		validSpec + `, match: {name: ""}`:                            "spec.match.name is empty",
		validSpec + ", match: {labelSelector: {matchLabels: {}}}":    "spec.match.labelSelector.matchLabels is empty",
		validSpec + `, match: {kinds: [{apiGroups: [""], kinds: }]}`: "spec.match.kinds[0].kinds is empty",
		validSpec + ", match: {namespace: shop}":                     `unknown field "spec.match.namespace"`,
		validSpec + ", namespaces: [shop]":                           `unknown field "spec.namespaces"`,
		validSpec + ", match: {namespaces: shop}":                    "cannot be a JSON string",
		validSpec + ", match: {scope: cluster}":                      "spec.match.scope",
		validSpec + `, match: {name: "a*b"}`:                         "only at either end",
		strings.Replace(validSpec, "name: owner", "name: ", 1):       "spec.constraints[0].name is empty",
		strings.Replace(validSpec, "kind: Labels, ", "", 1):          "spec.constraints[0].kind",
		strings.Replace(validSpec, "moving", `" "`, 1):               "spec.reason is missing",
		strings.Replace(validSpec, "T00:00:00Z", "", 1):              "must be a time with its zone",
		`constraints: [{kind: Labels}], reason: moving`:              "spec.expiresAt",
		`reason: moving, expiresAt: "2030-01-01T00:00:00Z"`:          "spec.constraints is missing",
	} {
		e := parse(t, "e", spec)
		require.ErrorContains(t, e.Err, want, spec)
		found := finding.Finding{Constraint: owner(), Object: finding.Object{Kind: "Pod", Namespace: "shop", Name: "a"}}
		rules := Rules{}.WithExemptions([]*Exemption{e})
		rules.Apply(&found, nil, before())
		require.False(t, found.Exempt(), spec)
	}
}

func TestWhatAnExemptionExcuses(t *testing.T) {
	pod := finding.Object{Kind: "Pod", Namespace: "shop", Name: "web.v1"}
	role, shop := finding.Object{Kind: "ClusterRole", Name: "admin"}, finding.Object{Kind: "Namespace", Name: "shop"}
	const selector = "namespaceSelector: {matchExpressions: [{key: prod, operator: DoesNotExist}]}"
	for _, c := range []struct {
		match     string
		object    finding.Object
		result    finding.Result
		namespace *Namespace
		want      bool
	}{
		{match: "name: web.v1", object: pod, want: true},
		{match: "namespaces: [shop]", object: shop, want: true},
		{match: "namespaces: [shop]", object: role},
		{match: selector, object: role},
		{match: selector, object: pod},
		{match: selector, object: pod, namespace: &Namespace{}, want: true},
		{match: "scope: Cluster", object: role, want: true},
		{match: "namespaces: [shop]", object: pod, result: finding.Result{Error: true}},
		{match: "source: Generated", object: pod},
		{match: "source: Generated", object: pod, result: finding.Result{Generated: true}, want: true},
		{match: `labelSelector: {matchLabels: {a: ""}}`, object: pod, want: true, result: finding.Result{
			Metadata: finding.NewMetadata(map[string]string{"a": ""}, ""),
		}},
	} {
		e := parse(t, "e", validSpec+", match: {"+c.match+"}")
		require.NoError(t, e.Err)
		rules, found := Rules{}.WithExemptions([]*Exemption{e}), finding.Finding{Constraint: owner(), Object: c.object, Result: c.result}
		rules.Apply(&found, c.namespace, e.ExpiresAt.Add(-time.Nanosecond))
		require.Equal(t, c.want, found.Exempt(), "%+v", c)
		rules.Apply(&found, c.namespace, e.ExpiresAt)
		require.False(t, found.Exempt(), "it has expired")
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func TestTheIndexFindsWhatAConstraintsMatchWould(t *testing.T) {
	random := rand.New(rand.NewPCG(19, 1))
	var exemptions []*Exemption
	for i := range 200 {
		fields := slices.DeleteFunc([]string{
			pick(random, "", "", "name: a", "name: b", `name: "a*"`),
			pick(random, "", "namespaces: [x]", "namespaces: [x, xy]", `namespaces: ["x*"]`),
			pick(random, "", "", "labelSelector: {matchLabels: {k: v}}", "labelSelector: {matchLabels: {k: w, l: v}}"),
			pick(random, "", "", "namespaceSelector: {matchLabels: {k: v}}"), pick(random, "scope: Namespaced", "excludedNamespaces: [xy]"),
		}, func(field string) bool { return field == "" })
		constraint := pick(random, "{kind: Labels, name: owner}", "{kind: Labels}", `{kind: "*"}`,
			"{kind: Labels, name: other}, {kind: Other}")
		e := parse(t, fmt.Sprint("e", i), fmt.Sprintf(`constraints: [%s], reason: r, expiresAt: "20%d-01-01T00:00:00Z", match: {%s}`,
			constraint, 28+random.IntN(4), strings.Join(fields, ", ")))
		require.NoError(t, e.Err)
		exemptions = append(exemptions, e)
	}
	rules, matched := Rules{}.WithExemptions(exemptions), 0
	marker := rules.MarkerFor(owner())
	someLabels := func() map[string]string {
		return pick(random, nil, map[string]string{"k": "v"}, map[string]string{"k": "w", "l": "v"})
	}
	for range 500 {
		o := finding.Object{Kind: "Pod", Namespace: pick(random, "x", "xy", "z"), Name: pick(random, "a", "ab", "b")}
		labels, namespace := someLabels(), &Namespace{Namespace: engine.Namespace{Labels: someLabels()}}
		input := &engine.Input{Namespace: &namespace.Namespace, Metadata: []engine.Metadata{{
			Key: object.Key{Namespace: o.Namespace, Name: o.Name}, Kind: schema.GroupKind{Kind: o.Kind}, Labels: labels,
		}}}
		var want []string
		var latest time.Time
		for _, e := range exemptions {
			if matches, _, _ := e.matcher.Matches(input); matches && Names(e.Constraints[0], owner()) {
				want, latest = append(want, e.Name), slices.MaxFunc([]time.Time{latest, e.ExpiresAt}, time.Time.Compare)
			}
		}
		marks := marker.Mark(o, finding.NewMetadata(labels, ""), &finding.Result{}, namespace)
		require.ElementsMatch(t, want, marks.Names())
		require.Equal(t, latest.After(before()), marks.ExemptionAt(before()) != nil)
		matched += len(want)
	}
	require.Greater(t, matched, 500)
}

func TestGuidanceComesFromOurAnnotationsOrFromPeers(t *testing.T) {
	got, err := GuidanceOf(map[string]string{
		"policy.open-cluster-management.io/severity": "low", "policies.kyverno.io/severity": " High",
		"policies.kyverno.io/category": "Pods",
		CategoryAnnotation:             "Ours", RemediationAnnotation: strings.Repeat("é", maxRemediationBytes),
	})
	require.NoError(t, err)
	require.Equal(t, []string{"high", "Ours"}, []string{string(got.Severity), got.Category})
	require.LessOrEqual(t, len(got.Remediation), maxRemediationBytes)

	got, err = GuidanceOf(map[string]string{SeverityAnnotation: "urgent"})
	require.ErrorContains(t, err, `shardkeeper.io/severity is ignored: "urgent" is not one of`)
	require.Empty(t, got.Severity)
	_, err = GuidanceOf(map[string]string{"shardkeeper.io/severty": "high"})
	require.ErrorContains(t, err, "unknown annotation")
}

func FuzzParseExemption(f *testing.F) {
	f.Add(validSpec + `, match: {namespaces: ["a*"], kinds: [{apiGroups: [""], kinds: [Pod]}], labelSelector: {matchLabels: {a: b}}}`)
	f.Fuzz(func(t *testing.T, spec string) {
		text := "---\n{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: e}, spec: {" + spec + "}}"
		for _, document := range manifest.Read("test", strings.NewReader(text)).Documents {
			e := ParseExemption(document.Object)
			rules, found := Rules{}.WithExemptions([]*Exemption{e}), finding.Finding{Constraint: owner(), Object: finding.Object{Name: "a"}}
			rules.Apply(&found, nil, before())
			require.True(t, !found.Exempt() || (e.Err == nil && found.Exemption.Reason != ""))
			require.Len(t, rules.NewUsageCounter(before()).Report(finding.Coverage{}).Items, 1)
		}
	})
}
