package limiter_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
)

// wallClock returns a Limiter that goes by the clock of a synctest bubble.
func wallClock() *limiter.Limiter {
	return limiter.New(limiter.Config{Heap: &limiter.HeapGuard{}, Timeout: time.Second, WallClock: true})
}

func untilStopped(ctx context.Context) bool {
	<-ctx.Done()
	return true
}

func TestRepeatedOverrunsShortenTheTimeoutForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const full = "it passed the time limit of 1s"
		l := wallClock()
		for range 4 {
			require.ErrorContains(t, l.Run(t.Context(), untilStopped), full)
		}
		require.ErrorContains(t, l.Run(t.Context(), untilStopped), "it was given only 10ms")
		time.Sleep(20 * time.Second)
		require.ErrorContains(t, l.Run(t.Context(), untilStopped), full)
	})
}

func TestOnlyAnInterruptionOrAPanicIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := wallClock()
		require.NoError(t, l.Run(t.Context(), func(ctx context.Context) bool { return !untilStopped(ctx) }), "it has finished, though late")
		require.EqualError(t, l.Run(t.Context(), func(context.Context) bool { panic("oh no") }), "the evaluation crashed: oh no")

		cause := errors.New("refused")
		require.Equal(t, cause, l.Run(t.Context(), func(ctx context.Context) bool {
			limiter.FromContext(ctx).Stop(cause)
			return untilStopped(ctx)
		}))

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.NoError(t, l.Run(ctx, untilStopped), "the caller has given up")
	})
}

func TestAStuckEvaluationIsAbandonedUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, unstick := wallClock(), make(chan struct{})
		var errs []error
		limiter.Supervise(t.Context(), func(ctx context.Context) {
			err := l.Run(ctx, func(context.Context) bool {
				<-unstick
				return true
			})
			errs = append(errs, err)
		})
		<-l.EverStuck()
		close(unstick)
		synctest.Wait()
		require.Len(t, errs, 1, "the abandoned goroutine must not return into its caller")
		require.ErrorContains(t, errs[0], "in a step that cannot be interrupted")
		require.NoError(t, l.Run(t.Context(), func(context.Context) bool { return false }))
	})
}

func TestMemoryFailsOnlyTheEvaluationThatHoldsIt(t *testing.T) {
	const budget = 8 << 20
	for _, holdsIt := range []bool{true, false} {
		l := limiter.New(limiter.Config{Heap: &limiter.HeapGuard{MinBudget: budget}, Timeout: time.Hour})
		var others [][]byte
		attempts := 0
		runtime.GC()
		err := l.Run(t.Context(), func(ctx context.Context) bool {
			attempts++
			var own [][]byte
			// The memory of others grows during two attempts, which would be enough to fail the evaluation if it were blamed.
			for ctx.Err() == nil && (holdsIt || attempts <= 2) {
				if holdsIt {
					own = append(own, make([]byte, budget/8))
				} else {
					others = append(others, make([]byte, budget/8))
				}
				runtime.GC()
				limiter.FromContext(ctx).Checkpoint()
			}
			runtime.KeepAlive(own)
			return ctx.Err() != nil
		})
		runtime.KeepAlive(others)
		require.GreaterOrEqual(t, attempts, 2, "one measurement must not fail an evaluation")
		if holdsIt {
			require.ErrorContains(t, err, "it took too much memory")
		} else {
			require.NoError(t, err)
		}
	}
}
