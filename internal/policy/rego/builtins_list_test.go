package rego

import (
	"slices"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/stretchr/testify/require"
)

func TestEveryBuiltinOfOPAIsOnAList(t *testing.T) {
	names := func(c *ast.Capabilities) (all []string) {
		for _, builtin := range c.Builtins {
			all = append(all, builtin.Name)
		}
		return all
	}
	require.Equal(t, names(ast.CapabilitiesForThisVersion()), names(capabilities(true)),
		"read the source of each new builtin for files, environment, network and unbounded steps, and then list it")
	require.True(t, slices.IsSorted(strings.Fields(allowedBuiltins)))
	require.Equal(t, strings.Fields(allowedBuiltins), names(capabilities(false)))
}
