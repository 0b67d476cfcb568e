package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
)

func TestTheSidecarHonoursOldFlagsOrRefusesToStart(t *testing.T) {
	for given, want := range map[string]string{
		"--policies=opa,shop --require-policy-label":              "namespaces=[opa,shop]",
		"--require-policy-label=true --policies opa --colour=red": "namespaces=[opa]",
		"--namespaces * --policies=opa --replicate-resync=60s":    "namespaces=[*]",
	} {
		root, _ := settings.Prepare(func() *cobra.Command { return newRoot(standalone, nil) }, strings.Fields(given))
		root.RunE = func(*cobra.Command, []string) error { return nil }
		require.NoError(t, root.ExecuteContext(t.Context()), given)
		var kept []string
		root.Flags().Visit(func(flag *pflag.Flag) { kept = append(kept, flag.Name+"="+flag.Value.String()) })
		require.Equal(t, []string{want}, kept)
	}
	for want, args := range map[string][]string{
		"loads unlabelled ConfigMaps":             {"--policies=opa"},
		"--require-policy-label is not supported": {"--policies=opa", "--require-policy-label=false"},
		"old default namespaces":                  {"--require-policy-label"},
		"name different namespaces":               {"--policies=opa", "--namespaces=shop"},
		"write --replicate-cluster instead":       {"-cluster", "v1/nodes"},
		"write --enable-policies instead":         {"--enable-policy=false"},
		"nearest known one is --replicate":        {"--replciate=v1/pods"},
		"argument 3 is no flag":                   {"--replicate", "v1/pods", "v1/services"},
		"argument 1 holds a space":                {"--replicate v1/pods"},
	} {
		run(t, args...).is(t, 2, want)
	}
}
