package coordinator

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// leaderTest runs a leader on an embedded ledger, in a synctest bubble. The pool has no work, so it is complete once sealed.
type leaderTest struct {
	*testing.T
	ledger   *ledger.Ledger
	observer *pool.Observer
	stop     context.CancelFunc
	leader   *leader
	term     atomic.Pointer[ledger.Term]
	// delay is how long each round takes to decide. A round that finds a channel in stuck first waits for it to close.
	delay atomic.Int64
	stuck chan chan struct{}
}

func runLeaderTest(t *testing.T, test func(*leaderTest)) {
	synctest.Test(t, func(t *testing.T) {
		store, log, registry := ledger.NewEmbedded(), slog.New(slog.DiscardHandler), prometheus.NewRegistry()
		defer store.Close()
		publisher, err := publish.New(publish.Config{
			Settings: publish.Settings{Writing: writer.Settings{QPS: 1, Burst: 1}},
			Cluster:  &kube.Client{}, Ledger: store, Logger: log, Metrics: registry,
		})
		require.NoError(t, err)
		c, err := New(Config{
			ID: "leader", Ledger: store, Log: log, Metrics: registry, Publisher: publisher,
			Shards: 1, WorkerTimeout: 10 * time.Second, Interval: time.Minute,
		})
		require.NoError(t, err)

		ctx, stop := context.WithCancel(t.Context())
		lt := &leaderTest{
			T: t, ledger: store, observer: pool.NewObserver(store, ledger.ReadOptions{Pool: true}),
			stop: stop, stuck: make(chan chan struct{}, 1),
		}
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		lt.leader = &leader{Coordinator: c, decide: lt.decide}
		running.Go(func() { lt.leader.run(ctx, loop.NewNotifier()) })
		lt.sleep(2 * time.Second)
		require.Empty(t, lt.gaps())
		test(lt)
	})
}

func (t *leaderTest) decide(_ context.Context, in planner.Input) (d decision, err error) {
	t.term.Store(t.leader.term)
	select {
	case release := <-t.stuck:
		<-release
	default:
	}
	time.Sleep(time.Duration(t.delay.Load()))
	in.Desired = &planner.Desired{}
	config := planner.Config{Shards: 1, WorkerTimeout: 10 * time.Second, NewToken: ledger.NewToken}
	d.Output, err = planner.Plan(config, planner.State{}, in)
	if err == nil {
		d.publication, err = d.Plan.Publication()
	}
	return d, err
}

// blockPlanner returns at the moment when the next round gets stuck.
func (t *leaderTest) blockPlanner() (release func()) {
	released := make(chan struct{})
	t.stuck <- released
	for len(t.stuck) > 0 {
		t.sleep(10 * time.Millisecond)
	}
	return sync.OnceFunc(func() { close(released) })
}

func (t *leaderTest) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (t *leaderTest) view() pool.View {
	view, err := t.observer.Read(t.Context())
	require.NoError(t, err)
	return view
}

func (t *leaderTest) gaps() (codes []finding.Code) {
	for _, problem := range pool.Assess(t.view()).Problems {
		codes = append(codes, problem.Code)
	}
	return codes
}

func TestAStuckPlannerLeavesTheLeaderAliveAndThePoolIncomplete(t *testing.T) {
	runLeaderTest(t, func(t *leaderTest) {
		release, term := t.blockPlanner(), t.view().Term
		defer release()
		for began := time.Now(); time.Since(began) < 4*takeoverDelay; t.sleep(pool.HeartbeatInterval / 2) {
			require.Less(t, t.view().LeaderHeartbeatAge, 2*pool.HeartbeatInterval)
			if time.Since(began) >= pool.LivenessTimeout {
				require.Equal(t, []finding.Code{finding.OutOfDate}, t.gaps())
			}
		}

		releaseNext := make(chan struct{})
		defer close(releaseNext)
		t.stuck <- releaseNext
		release()
		t.sleep(time.Second)
		require.Equal(t, []finding.Code{finding.OutOfDate}, t.gaps(), "the late plan was made from old input")

		releaseNext <- struct{}{}
		t.sleep(time.Second)
		require.Empty(t, t.gaps())
		require.Equal(t, term, t.view().Term)
	})
}

func TestALeaderThatCannotPublishTheGapStopsItsHeartbeats(t *testing.T) {
	runLeaderTest(t, func(t *leaderTest) {
		defer t.blockPlanner()()
		// A publication of an earlier round arrives late, so the gap's publication no longer replaces the current revision.
		view := t.view()
		late := ledger.Publication{Replaces: view.Revision, Plan: view.State.Plan}
		require.NoError(t, t.term.Load().Publish(t.Context(), late))
		t.sleep(2 * pool.LivenessTimeout)
		require.Equal(t, []finding.Code{finding.NoLeader}, t.gaps())
	})
}

func TestASlowPlannerStillPublishesAndExpiresWorkers(t *testing.T) {
	runLeaderTest(t, func(t *leaderTest) {
		t.delay.Store(int64(2 * slowPlanning))
		_, err := t.ledger.Join(t.Context(), t.view().Incarnation, "silent", 0)
		require.NoError(t, err)
		t.sleep(3 * slowPlanning)
		require.Equal(t, "silent", t.view().Plan.Shards[0].Owner)
		t.sleep(20 * time.Second)
		require.Empty(t, t.view().Members, "a slow round is not an outage of the ledger, so it gives workers no grace")
	})
}

func TestALeaderThatHasLostTheLeaseStopsItsHeartbeatsThoughThePlannerIsStuck(t *testing.T) {
	runLeaderTest(t, func(t *leaderTest) {
		release := t.blockPlanner()
		defer release()
		t.stop()
		t.sleep(takeoverDelay)
		require.GreaterOrEqual(t, t.view().LeaderHeartbeatAge, takeoverDelay)
		release()
		t.sleep(time.Second)
		require.Empty(t, t.view().Leader)
	})
}
