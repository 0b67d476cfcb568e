package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestWhichConfigCounts(t *testing.T) {
	for name, c := range map[string]struct {
		given, homes, want string
		gap                bool
	}{
		"a single one, anywhere":             {homes: "cattle", want: "[cattle]"},
		"the one in the usual namespace":     {homes: "cattle gatekeeper-system", want: "[gatekeeper-system]"},
		"the one in the given namespace":     {given: "cattle", homes: "cattle gatekeeper-system", want: "[cattle]"},
		"none outside the given namespace":   {given: "other", homes: "cattle", want: "[]"},
		"none of several that could be ours": {homes: "cattle other", want: "[]", gap: true},
	} {
		t.Run(name, func(t *testing.T) {
			var text strings.Builder
			for namespace := range strings.FieldsSeq(c.homes) {
				fmt.Fprintf(&text, `---
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: %[1]s},
  spec: {match: [{excludedNamespaces: [%[1]s], processes: [audit]}]}}
`, namespace)
			}
			options := policy.DefaultOptions()
			options.GatekeeperNamespace = c.given
			set, err := new(policy.Compiler).Compile(t.Context(), manifest.Read("in.yaml", strings.NewReader(text.String())).Documents, options)
			require.NoError(t, err)
			require.Equal(t, c.want, fmt.Sprint(set.AuditExcluded))
			require.Equal(t, c.gap, finding.HasGap(set.Problems))
		})
	}
}
