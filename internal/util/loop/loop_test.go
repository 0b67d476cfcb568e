package loop_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

func TestABurstOfNotificationsCausesOneRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const debounce, timeout = 2 * time.Second, 10 * time.Second
		notifier := loop.NewNotifier()
		waitNotifiedAt := func(times ...time.Duration) time.Duration {
			began := time.Now()
			for _, at := range times {
				time.AfterFunc(at, notifier.Notify)
			}
			require.True(t, notifier.WaitDebounced(t.Context(), debounce, timeout))
			return time.Since(began)
		}
		require.Equal(t, debounce, waitNotifiedAt(0, time.Second))
		require.Equal(t, timeout, waitNotifiedAt(), "the burst has left no notification pending")
		require.Equal(t, 3*time.Second, waitNotifiedAt(3*time.Second))

		ended, end := context.WithCancel(t.Context())
		end()
		require.False(t, notifier.WaitDebounced(ended, debounce, timeout))
	})
}
