package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestWhichConfigCounts(t *testing.T) {
	for name, c := range map[string]struct {
		given, namespaces, want string
		gap                     bool
	}{
		"a single one, anywhere":             {namespaces: "cattle", want: "[cattle]"},
		"the one in the usual namespace":     {namespaces: "cattle gatekeeper-system", want: "[gatekeeper-system]"},
		"the one in the given namespace":     {given: "cattle", namespaces: "cattle gatekeeper-system", want: "[cattle]"},
		"none outside the given namespace":   {given: "other", namespaces: "cattle", want: "[]"},
		"none of several that could be ours": {namespaces: "cattle other", want: "[]", gap: true},
	} {
		t.Run(name, func(t *testing.T) {
			var text strings.Builder
			for namespace := range strings.FieldsSeq(c.namespaces) {
				fmt.Fprintf(&text, `---
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: %[1]s},
  spec: {match: [{excludedNamespaces: [%[1]s], processes: [audit]}]}}
`, namespace)
			}
			options := policy.DefaultOptions()
			options.GatekeeperNamespace = c.given
			set, err := base.Fork().Compile(t.Context(), manifest.Read("in.yaml", strings.NewReader(text.String())).Documents, options)
			require.NoError(t, err)
			require.Equal(t, c.want, fmt.Sprint(set.AuditExcluded))
			require.Equal(t, c.gap, finding.HasGap(set.Problems))
		})
	}
}

func TestConfigExcludesByProcess(t *testing.T) {
	set := compile(t, `{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config,
		metadata: {name: config, namespace: gatekeeper-system}, spec: {match: [{excludedNamespaces: [a], processes: [audit]},
		{excludedNamespaces: ["*"], processes: [sync]}, {excludedNamespaces: [w], processes: [webhook]}]}}
---
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: other},
		spec: {match: [{excludedNamespaces: [o], processes: ["*"]}]}}`)
	require.EqualValues(t, []string{"a"}, []string{string(set.AuditExcluded[0])})
	require.Len(t, set.AuditExcluded, 1)
	require.Contains(t, set.Problems[0].String(), "note: Config/config: in.yaml:6: ignored")

	namespaces, nodes := object.NamespaceKind().GroupKind(), object.Kind{Kind: "Node"}.GroupKind()
	require.True(t, set.SyncExcluded.MatchNamespaceOf(namespaces, object.Key{Name: "any"}))
	require.False(t, set.SyncExcluded.MatchNamespaceOf(nodes, object.Key{Name: "any"}), "a star must not hide cluster-scoped objects")
}
