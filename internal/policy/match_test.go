package policy_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func TestEveryMatchField(t *testing.T) {
	objects := map[string]string{
		"pod":       pod,
		"namespace": shop,
		"role":      `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:view", labels: {app: cart, unset: null}}}`,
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
		matched := slices.DeleteFunc(slices.Sorted(maps.Keys(objects)), func(name string) bool { return len(judge(t, c, objects[name]).Results) == 0 })
		require.Equal(t, want, strings.Join(matched, " "), match)
	}
}

func TestAMissingNamespaceIsAFailedEvaluation(t *testing.T) {
	c := constraint(t, policies(rego(always), "", "match: {namespaceSelector: {}}"))
	verdict := judge(t, c, `{apiVersion: v1, kind: Pod, metadata: {namespace: gone, name: a}}`)
	require.Equal(t, []string{"error: unable to match constraints: error matching the requested object: a :failed to run Match criteria: " +
		"namespace selector for namespace-scoped object but missing Namespace"}, messages(verdict))
	require.True(t, verdict.Reads.Namespace)
}

func TestConfigExcludesByProcess(t *testing.T) {
	set := compile(t, `{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: gatekeeper-system}, spec: {match: [
		{excludedNamespaces: [a], processes: [audit]}, {excludedNamespaces: ["*"], processes: [sync]}, {excludedNamespaces: [w], processes: [webhook]}]}}
---
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: other}, spec: {match: [{excludedNamespaces: [o], processes: ["*"]}]}}`)
	require.EqualValues(t, []string{"a"}, []string{string(set.AuditExcluded[0])})
	require.Len(t, set.AuditExcluded, 1)
	require.Contains(t, set.Problems[0].String(), "note: Config/config: in.yaml:5: ignored")

	namespaces, nodes := object.NamespaceKind().GroupKind(), object.Kind{Kind: "Node"}.GroupKind()
	require.True(t, set.SyncExcluded.MatchNamespaceOf(namespaces, object.Key{Name: "any"}))
	require.False(t, set.SyncExcluded.MatchNamespaceOf(nodes, object.Key{Name: "any"}), "a star must not hide cluster-scoped objects")
}
