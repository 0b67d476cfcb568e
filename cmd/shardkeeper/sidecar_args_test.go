package main

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSidecarHonoursOldFlagsOrRefusesToStart(t *testing.T) {
	for given, want := range map[string]string{
		"--policies=opa,shop --require-policy-label":              "--namespaces=opa,shop",
		"--require-policy-label=true --policies opa --colour=red": "--namespaces=opa",
		"--namespaces * --policies=opa --replicate-resync=60s":    "--namespaces *",
	} {
		root := newRoot()
		kept, _ := withoutUnknown(root, strings.Fields(given))
		require.Equal(t, want, strings.Join(kept, " "))
		require.Nil(t, root.Args, given)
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
		var stderr bytes.Buffer
		require.EqualValues(t, errUnknown, execute(t.Context(), args, strings.NewReader(""), io.Discard, &stderr))
		require.Contains(t, stderr.String(), want)
	}
}
