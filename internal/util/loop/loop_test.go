package loop_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

func TestWaitBetweenMakesOneRoundOfABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const least, limit = 2 * time.Second, 10 * time.Second
		bell := loop.NewNotifier()
		waitWithRingsAt := func(rings ...time.Duration) time.Duration {
			began := time.Now()
			for _, at := range rings {
				time.AfterFunc(at, bell.Notify)
			}
			require.True(t, bell.WaitDebounced(t.Context(), least, limit))
			return time.Since(began)
		}
		require.Equal(t, least, waitWithRingsAt(0, time.Second))
		require.Equal(t, limit, waitWithRingsAt(), "the burst has left no ring behind")
		require.Equal(t, 3*time.Second, waitWithRingsAt(3*time.Second))

		ended, end := context.WithCancel(t.Context())
		end()
		require.False(t, bell.WaitDebounced(ended, least, limit))
	})
}
