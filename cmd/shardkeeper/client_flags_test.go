package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
)

func TestTheWaysToAPoolThatContradictEachOtherAreRefused(t *testing.T) {
	kubeconfig := "--kubeconfig=" + unreachableCluster(t)
	const server = "--server=http://127.0.0.1:1"
	for want, args := range map[string][]string{
		"give --server or --service, not both":    {server, "--service=a/b"},
		"--ca-file needs --server":                {"--service=a/b", "--ca-file=x"},
		"--use-kube-token or --token-file, not":   {server, "--use-kube-token", "--token-file=x"},
		`"a/../b" is not of the form`:             {"--service=a/../b"},
		"would send your Kubernetes token in the": {"--server=http://pool.invalid", "--use-kube-token"},
		`context "absent" does not exist`:         {"--context=absent"},
	} {
		run(t, append([]string{"status", kubeconfig}, args...)...).is(t, 2, want)
	}
	run(t, "status", "--use-kube-token").is(t, 2, "--use-kube-token needs --server")
}

func TestTheCommandLineChoosesBetweenAServerAndAService(t *testing.T) {
	pool := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"complete": true}`) }))
	defer pool.Close()
	t.Setenv("SHARDKEEPER_KUBECONFIG", unreachableCluster(t))
	run(t, "status", "--config", file(t, "config.yaml", "service: a/b"), "--server", pool.URL).is(t, 0, "")
	run(t, "status", "--config", file(t, "config.yaml", "server: "+pool.URL), "--service=auto").is(t, 2, "cannot find the cluster's pool")

	// A kubeconfig that is not on the command line leaves the default address in force.
	status := newStatusCommand()
	require.NoError(t, status.Flags().Lookup("kubeconfig").Value.Set("for-run"))
	throughCluster, err := (&clientFlags{flags: status.Flags(), client: &client.Client{}}).throughCluster()
	require.NoError(t, err)
	require.False(t, throughCluster)
}

func TestTheFilesNameDecidesWhetherItIsAPlugin(t *testing.T) {
	for path, want := range map[string]string{
		"/opt/kubectl-tools/shardkeeper":    "shardkeeper [status]",
		"/bin/kubectl-shardkeeper":          "kubectl shardkeeper [status]",
		"KUBECTL-SHARDKEEPER.EXE":           "kubectl shardkeeper [status]",
		"kubectl-policy-audit_pool":         "kubectl policy audit-pool [status]",
		"/bin/kubectl_complete-shardkeeper": "kubectl shardkeeper [__complete status]",
	} {
		program, args := calledAs(path, []string{"status"})
		require.Equal(t, want, fmt.Sprintf("%s %s", program, args))
	}
}
