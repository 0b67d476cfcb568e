package dynamic

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func TestOnlyWhatTheEntrypointCanReachIsFound(t *testing.T) {
	compiler := ast.MustCompileModules(map[string]string{
		"main": `package main
			main := data.kubernetes.admission.deny if data.kubernetes.pods.a else := computed
			computed := data.kubernetes[input.resource]
			unused := data.kubernetes.secrets`,
		"admission": "package kubernetes.admission\ndeny := data.kubernetes.nodes",
	})
	data := refOf([]string{"kubernetes"})
	result := findReferences(compiler, refOf([]string{"main", "main"}), data)
	require.True(t, result.Resolved)
	require.Equal(t, []string{"nodes", "pods"}, result.Plurals)
	require.Contains(t, result.Problems[0].Message, "under a name that it computes")
	require.False(t, findReferences(compiler, refOf([]string{"main", "absent"}), data).Resolved)
}

func TestAResourceGoesOnlyAfterEveryOPAHasHadTimeToLoadTheNewBundle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const config = "bundles: {policies: {polling: {max_delay_seconds: 30}}, kubernetes: {}}"
		a, err := New("opa.yaml", []byte(config), "main/main", nil, []string{"kubernetes"}, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		require.True(t, finding.HasGap(a.Result().Problems))
		a.applyResult(Result{Resolved: true, Plurals: []string{"nodes"}}, true)

		a.applyResult(Result{Resolved: true, Plurals: []string{"pods"}}, false)
		time.Sleep(time.Hour)
		require.Equal(t, []string{"nodes", "pods"}, a.Result().Plurals, "a bundle that has not loaded may read it")

		a.applyResult(Result{Resolved: true, Plurals: []string{"pods"}}, true)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"nodes", "pods"}, a.Result().Plurals)
		time.Sleep(time.Second)
		require.Equal(t, []string{"pods"}, a.Result().Plurals)
	})
}
