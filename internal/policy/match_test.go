package policy_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryMatchField(t *testing.T) {
	objects := map[string]string{
		"pod":       pod,
		"namespace": shop,
		"role": `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
			metadata: {name: "system:view", labels: {app: cart, unset: null}}}`,
	}
	for match, want := range map[string]string{
		``:                           "namespace pod role",
		`kinds: [{kinds: [Pod]}]`:    "pod",
		`kinds: [{kinds: [pod]}]`:    "",
		`kinds: [{apiGroups: [""]}]`: "namespace pod",
		`kinds: [{apiGroups: [apps], kinds: [Pod]}, {apiGroups: ["*"], kinds: [ClusterRole]}]`: "role",
		`scope: Cluster`:                            "namespace role",
		`scope: Namespaced`:                         "pod",
		`scope: "*"`:                                "namespace pod role",
		`namespaces: [other]`:                       "role",
		`namespaces: [other, "sh*"]`:                "namespace pod role",
		`excludedNamespaces: ["*ho*"]`:              "role",
		`excludedNamespaces: ["*"]`:                 "role",
		`excludedNamespaces: ["*sho"]`:              "namespace pod role",
		`labelSelector: {}`:                         "namespace pod role",
		`labelSelector: {matchLabels: {app: cart}}`: "pod role",
		`labelSelector: {matchExpressions: [{key: app, operator: DoesNotExist}]}`: "namespace",
		`namespaceSelector: {matchLabels: {tier: gold}}`:                          "namespace pod role",
		`namespaceSelector: {matchLabels: {tier: tin}}`:                           "role",
		`name: cart-0`:      "pod",
		`name: "*:view"`:    "role",
		`name: "gen*"`:      "pod",
		`name: "gen-"`:      "",
		`source: Original`:  "namespace pod role",
		`source: Generated`: "",
		`scope: Cluster, labelSelector: {matchLabels: {app: cart}}`: "role",
	} {
		c := constraint(t, policies(rego(always), "", "match: {"+match+"}"))
		matched := slices.DeleteFunc(slices.Sorted(maps.Keys(objects)), func(name string) bool {
			return len(evaluate(t, c, objects[name]).Results) == 0
		})
		require.Equal(t, want, strings.Join(matched, " "), match)
	}
}

func TestAMissingNamespaceIsAFailedEvaluation(t *testing.T) {
	c := constraint(t, policies(rego(always), "", "match: {namespaceSelector: {}}"))
	verdict := evaluate(t, c, `{apiVersion: v1, kind: Pod, metadata: {namespace: gone, name: a}}`)
	require.Equal(t, []string{"error: unable to match constraints: error matching the requested object: a :failed to run Match criteria: " +
		"namespace selector for namespace-scoped object but missing Namespace"}, messages(verdict))
	require.True(t, verdict.Dependencies.Namespace)
}
