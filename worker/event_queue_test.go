package worker

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

func version(name string, size int) event {
	return eventsOf([]object.Raw{object.NewRaw(object.Key{Name: name}, make([]byte, size))})[0]
}

// batches empties a queue, and describes what each take returned.
func batches(q *eventQueue) (all []string) {
	for batch := q.take(); len(batch) > 0; batch = q.take() {
		var names []string
		for _, e := range batch {
			names = append(names, map[eventType]string{objectEvent: fmt.Sprint(e.Name, e.size), listBegin: "begin", listEnd: "end"}[e.typ])
		}
		all = append(all, fmt.Sprint(names))
	}
	return all
}

func TestAHotObjectKeepsOnePlaceInTheQueueButNeverCrossesAList(t *testing.T) {
	q := newEventQueue(loop.NewNotifier())
	for size := 1; size <= 100; size++ {
		q.put(version("hot", size), version("calm", 1))
	}
	q.put(event{typ: listBegin}, version("hot", 7))
	require.Equal(t, []string{"[hot100 calm1 begin]", "[hot7]"}, batches(q))
	require.Zero(t, q.bytes)
}

func TestAChangeOfATakenObjectIsQueuedAgain(t *testing.T) {
	q := newEventQueue(loop.NewNotifier())
	q.put(version("a", maxQueuedBytes), version("b", 1))
	require.Len(t, q.take(), 1, "a batch is bounded in bytes")
	q.put(version("a", 2), version("b", 3))
	require.Equal(t, []string{"[b3 a2]"}, batches(q))
}

func TestANewListReplacesOnlyOneThatHasNotBegun(t *testing.T) {
	q := newEventQueue(loop.NewNotifier())
	for size := 1; size <= 100; size++ {
		q.put(event{typ: listBegin}, version("a", size), event{typ: listEnd}, version("b", size))
		if size == 1 {
			q.take()
		}
	}
	require.Equal(t, []string{"[a1 end]", "[b1 begin]", "[a100 end]", "[b100]"}, batches(q))
	require.Zero(t, q.bytes)
}

func TestABlockedProducerShowsAsLagUntilTheConsumerCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := newEventQueue(loop.NewNotifier()), time.Now()
		go func() {
			for i := range 5 {
				_ = q.waitForRoom(t.Context())
				q.put(version(fmt.Sprint(i), maxQueuedBytes))
			}
		}()
		consume := func() {
			<-q.ready
			q.take()
			require.False(t, q.backlog().oldest.IsZero(), "what is taken is not committed yet")
			q.setTaken(backlog{})
		}
		for range 5 {
			time.Sleep(time.Second)
			require.Equal(t, backlog{objects: 1, oldest: start}, q.backlog())
			consume()
		}
		<-q.ready // the consumer is woken once more, to find that it has caught up
		require.Empty(t, q.take())
		require.Zero(t, q.backlog())
	})
}

func TestAListThatGetsNoAnswerLosesItsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, start := make(listLimiter, 1), time.Now()
		hung, err := limiter.acquire(t.Context())
		require.NoError(t, err)
		working, err := limiter.acquire(t.Context())
		require.NoError(t, err)
		require.Equal(t, listStallTimeout, time.Since(start))

		working.cancelStallTimeout()
		hung.release()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err = limiter.acquire(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestAReplacedListCountsAsLagUntilTheNextEnds(t *testing.T) {
	q, first, second := newEventQueue(loop.NewNotifier()), time.Unix(1, 0), time.Unix(2, 0)
	q.put(event{typ: listBegin, at: first}, event{typ: listEnd, at: first}, event{typ: listBegin, at: second})
	q.take()
	q.setTaken(backlog{})
	require.Equal(t, first, q.backlog().oldest)

	q.put(event{typ: listEnd, at: second})
	require.Equal(t, first, q.backlog().oldest)
	q.take()
	q.setTaken(backlog{})
	require.Zero(t, q.backlog())
}
