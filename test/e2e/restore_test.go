package e2e

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAClusterThatIsRestoredFromABackupIsListedAgain(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/old", bad))
	backup := filepath.Join(env.sandbox.Dir, "backup")
	require.NoError(t, env.kube.SaveSnapshot(backup))
	require.NoError(t, env.kube.RestoreSnapshot(t.Context(), backup))

	// One pool sees the outage. The other is paused, so its next watch opens as if nothing had happened.
	policies := env.policies(marked(onConfigMaps))
	awake := env.start("run", "awake", policies)
	paused := env.start("run", "paused", policies)
	env.createMany(env.parse(configMap("default/filler", good))[0], 100)
	env.apply(configMap("default/lost", bad))
	for _, pool := range []*member{awake, paused} {
		pool.expect("marked default/old", "marked default/lost")
	}

	paused.Signal(syscall.SIGSTOP)
	require.NoError(t, env.kube.RestoreSnapshot(t.Context(), backup))
	env.apply(configMap("default/new", bad))
	paused.Signal(syscall.SIGCONT)
	for _, pool := range []*member{awake, paused} {
		pool.expect("marked default/old", "marked default/new")
	}
}
