package audit

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestScope(t *testing.T) {
	served := func(group, version, kind string, preferred bool) object.Resource {
		resource := object.GuessResource(object.Kind{Group: group, Version: version, Kind: kind})
		resource.Namespaced, resource.Preferred = true, preferred
		return resource
	}
	catalog := object.Catalog{
		Resources: []object.Resource{
			object.Namespaces(), served("", "v1", "Pod", true), served("", "v1", "Secret", true),
			served("scale", "v1", "Scaler", false), served("scale", "v2", "Scaler", true),
		},
		Failed: []object.DiscoveryFailure{{GroupVersion: schema.GroupVersion{Group: "dead", Version: "v1"}, Reason: "down"}},
	}
	const onPods = `match: {kinds: [{apiGroups: [""], kinds: [Pod]}]}`
	reading := func(reference string) string {
		return audittest.Policy("Rule", `violation[{"msg": "x"}] { `+reference+` }`, onPods)
	}
	sync := func(kind string) string {
		return "\n{apiVersion: syncset.gatekeeper.sh/v1alpha1, kind: SyncSet, metadata: {name: s}, spec: {gvks: [" + kind + "]}}"
	}
	// Forks share one child process for their trials.
	var compiler policy.Compiler
	for name, c := range map[string]struct {
		policies, audited, inventory, problem string
		excluded                              Exclusions
		gap                                   bool
	}{
		"only matched kinds are read": {
			policies: reading("true"),
			audited:  "[v1/Pod]", problem: "no constraint matches this API",
		},
		"a wildcard means preferred versions, and a dead API is then a gap": {
			policies: audittest.Policy("Rule", `violation[{"msg": "x"}] { true }`, "match: {scope: Namespaced}"),
			excluded: Exclusions{"secrets"},
			audited:  "[v1/Pod scale/v2/Scaler]", problem: "secrets: not audited, because --exclude-kinds names it", gap: true,
		},
		"a kind is synced for the constraint that names it, not for one that computes kinds": {
			policies: audittest.Policy("Computing", `violation[{"msg": "x"}] { data.inventory.namespace[_][_][input.review.name] }`,
				onPods) +
				"\n---\n" + reading("data.inventory.namespace[_][_].Scaler"),
			audited: "[v1/Pod]", inventory: "[scale/v2/Scaler]", problem: "Rule/rule reads scale/v2/Scaler",
		},
		"a mistyped exclusion": {
			policies: reading("true"),
			excluded: Exclusions{"secrts"}, audited: "[v1/Pod]", problem: "secrts: --exclude-kinds names it, but",
		},
		"a synced kind that none reads": {
			policies: reading("true") + sync("{version: v1, kind: Secret}"),
			audited:  "[v1/Pod]",
		},
		"a kind read without a version": {
			policies: reading("data.inventory.namespace[_][_].Scaler"),
			audited:  "[v1/Pod]", inventory: "[scale/v2/Scaler]", problem: "no Config or SyncSet names it",
		},
		"a synced version stands for it": {
			policies: reading("data.inventory.namespace[_][_].Scaler") + sync("{group: scale, version: v1, kind: Scaler}"),
			audited:  "[v1/Pod]", inventory: "[scale/v1/Scaler]",
		},
		"a computed kind": {
			policies: reading("data.inventory.cluster[_][input.review.name]"),
			audited:  "[v1/Pod]", problem: "a kind that it computes",
		},
		"an unserved kind": {
			policies: reading(`data.inventory.cluster["none/v1"].Thing`),
			audited:  "[v1/Pod]", problem: "which the cluster does not serve",
		},
		"an input that may be in a dead API": {
			policies: reading(`data.inventory.cluster[_].Thing`),
			audited:  "[v1/Pod]", problem: "Rule/rule: not evaluated", gap: true,
		},
		"a computed kind under a broken SyncSet": {
			policies: reading("data.inventory.cluster[_][_]") + sync("{knd: Pod}"),
			audited:  "[v1/Pod]", problem: "Rule/rule: not evaluated", gap: true,
		},
		"an input in a dead API": {
			policies: reading(`data.inventory.cluster["dead/v1"].Thing`),
			audited:  "[v1/Pod]", problem: "Rule/rule: not evaluated", gap: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			scope := NewScope(audittest.Compile(t, compiler.Fork(), c.policies, false), catalog, c.excluded)
			require.Equal(t, c.audited, fmt.Sprint(scope.Audited))
			require.Equal(t, cmp.Or(c.inventory, "[]"), fmt.Sprint(scope.Inventory))
			require.Contains(t, fmt.Sprint(scope.Problems), c.problem)
			require.Equal(t, c.gap, finding.HasGap(scope.Problems))
			require.False(t, scope.NeedsNamespaces())
		})
	}
}
