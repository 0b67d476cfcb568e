package vap

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

func TestAKindIsReadAtAnotherVersionIfSomeNameNeedsThat(t *testing.T) {
	old := object.Resource{Kind: object.Kind{Group: "g", Version: "v1", Kind: "K"}, Plural: "ks", Watchable: true}
	preferred := old
	preferred.Version, preferred.Preferred = "v2", true
	const rule = "apiGroups: [g], operations: [CREATE], resources: [ks], "
	for rules, want := range map[string]bool{
		"{@apiVersions: [v1]}":                                                               true,
		"{@apiVersions: [v1]}, {@apiVersions: [v2]}":                                         false,
		"{@apiVersions: [v1], resourceNames: [a]}, {@apiVersions: [v2]}":                     false,
		"{@apiVersions: [v2], resourceNames: [a]}, {@apiVersions: [v1]}":                     true,
		"{@apiVersions: [v2], resourceNames: [a]}, {@apiVersions: [v1], resourceNames: [b]}": true,
	} {
		objects := manifest.Read("test", strings.NewReader(`---
{apiVersion: v1, kind: Policy, metadata: {name: p},
 spec: {validations: [{expression: "false"}], matchConstraints: {resourceRules: [`+strings.ReplaceAll(rules, "@", rule)+`]}}}
---
{apiVersion: v1, kind: Binding, metadata: {name: b}, spec: {validationActions: [Deny]}}`)).Objects()
		policy, err := Compile(objects[0])
		require.NoError(t, err)
		binding, err := policy.Bind(objects[1], nil, engine.Environment{Resources: []object.Resource{old, preferred}})
		require.NoError(t, err)
		require.Equal(t, want, binding.Needs().LooksUp(old.Kind), rules)
	}
}
