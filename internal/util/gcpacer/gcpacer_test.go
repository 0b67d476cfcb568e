package gcpacer

import (
	"context"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func currentPercent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func awaitPercent(t *testing.T, want uint64) {
	t.Helper()
	require.Eventually(t, func() bool {
		runtime.GC()
		return currentPercent() == want
	}, time.Minute, time.Millisecond)
}

func TestThePaceFollowsTheHeap(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	t.Setenv("GOGC", "100")
	before := currentPercent()
	Start(ctx, SmallGoal)
	require.Equal(t, before, currentPercent(), "the user's setting stays")

	t.Setenv("GOGC", "")
	Start(ctx, SmallGoal)
	awaitPercent(t, maxPercent)
	large := make([]byte, SmallGoal)
	awaitPercent(t, defaultPercent)
	runtime.KeepAlive(large)
	awaitPercent(t, maxPercent)
	stop()
	awaitPercent(t, defaultPercent)
}

func TestASmallHeapMayGrowToTheMinimumGoal(t *testing.T) {
	for live, want := range map[uint64]uint64{0: 400, 20 << 20: 300, 32 << 20: 150, 40 << 20: 100, 1 << 30: 100} {
		require.Equal(t, want, percentFor(live, 80<<20), live)
	}
}
