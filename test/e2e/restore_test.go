package e2e

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAClusterThatIsRestoredFromABackupIsListedAgain(t *testing.T) {
	s := newEnvironment(t)
	s.apply(configMap("default/old", bad))
	backup := filepath.Join(s.sandbox.Dir, "backup")
	require.NoError(t, s.kube.SaveSnapshot(backup))
	require.NoError(t, s.kube.RestoreSnapshot(t.Context(), backup))

	// One pool sees the outage. The other is paused, so its next watch opens as if nothing had happened.
	policies := s.policies(marked(onConfigMaps))
	awake, paused := s.start("run", "awake", policies), s.start("run", "paused", policies)
	s.createMany(s.parse(configMap("default/filler", good))[0], 100)
	s.apply(configMap("default/lost", bad))
	for _, pool := range []*member{awake, paused} {
		pool.expect("marked default/old", "marked default/lost")
	}

	paused.Signal(syscall.SIGSTOP)
	require.NoError(t, s.kube.RestoreSnapshot(t.Context(), backup))
	s.apply(configMap("default/new", bad))
	paused.Signal(syscall.SIGCONT)
	for _, pool := range []*member{awake, paused} {
		pool.expect("marked default/old", "marked default/new")
	}
}
