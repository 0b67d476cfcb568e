package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCompletionOffersCommandsChoicesAndFiles(t *testing.T) {
	complete := func(words ...string) string {
		return run(t, append([]string{"__completeNoDesc"}, words...)...).is(t, 0, "").stdout
	}
	// The last line tells the shell whether to add file names: 0 does, 4 does not.
	require.Equal(t, "doctor\n:4\n", complete("doc"))
	require.Equal(t, "none\nopenreports\nwgpolicy\n:4\n", complete("run", "--reports", ""))
	require.Equal(t, ":4\n", complete("run", "--shards", ""))
	require.Equal(t, ":0\n", complete("audit", "--policies", ""))
	require.Equal(t, ":0\n", complete("worker", "--kubeconfig", ""))
	require.True(t, strings.HasPrefix(complete("worker", "--log-level", ""), "info\ndebug\n"))
	require.Contains(t, run(t, "completion", "zsh").is(t, 0, "").stdout, "#compdef shardkeeper")
}
