package worker

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func version(name string, size int) []object.Raw {
	return []object.Raw{object.NewRaw(object.Key{Name: name}, make([]byte, size))}
}

func TestAHotObjectKeepsOnePlaceInTheMailButNeverCrossesAList(t *testing.T) {
	d := newEventQueue()
	for size := 1; size <= 100; size++ {
		require.NoError(t, d.deliver(t.Context(), version("hot", size)))
		require.NoError(t, d.deliver(t.Context(), version("calm", 1)))
	}
	d.mark(listBegins)
	require.NoError(t, d.deliver(t.Context(), version("hot", 7)))

	var got []string
	for _, letter := range d.takeMail() {
		got = append(got, fmt.Sprint(letter.Name, len(letter.Body)))
	}
	require.Equal(t, []string{"hot100", "calm1", "0", "hot7"}, got)
}

func TestAStreamThatIsHeldUpShowsAsLagUntilItCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newEventQueue()
		go func() {
			for i := range 5 {
				_ = d.deliver(t.Context(), version(fmt.Sprint(i), maxQueuedBytes))
			}
		}()
		digest := func() {
			d.takeMail()
			d.edit(func() { d.progress.oldest = time.Time{} })
		}
		for second := 1; second <= 5; second++ {
			time.Sleep(time.Second)
			require.Equal(t, time.Duration(second)*time.Second, d.state().lag(time.Now()))
			digest()
		}
		require.True(t, d.hasMail(), "the runner must look once more, to see that it has caught up")
		digest()
		require.Zero(t, d.state().lag(time.Now()))
	})
}

func TestAListThatGetsNoAnswerGivesUpItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		places := make(chan struct{}, 1)
		hung, working, waiting := &listPermit{places: places}, &listPermit{places: places}, &listPermit{places: places}
		start := time.Now()
		require.NoError(t, hung.take(t.Context()))
		require.NoError(t, working.take(t.Context()))
		require.Equal(t, listStallTimeout, time.Since(start))

		working.answered()
		hung.give()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, waiting.take(ctx), context.DeadlineExceeded)
	})
}
