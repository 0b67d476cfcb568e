package worker

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// partitionTest has a reader and its one partition. The embedded ledger sends no notifications, so only polls wake the evaluator.
type partitionTest struct {
	*sliceTest
	slices *sliceSet
	poller *partitionPoller
}

func (s *sliceTest) setPartitions(epoch string, state pool.FeedState) {
	s.plan.Streams[0].Epoch, s.plan.Streams[0].Partitions = epoch, state
	s.assign(s.plan.Shards[0].Epoch)
}

// evaluate starts an evaluator, whose state await then checks.
func (p *partitionTest) evaluate() (stop func()) {
	slice := p.plan.Slices()[1]
	p.runner, stop = p.run(slice)
	p.slices = &sliceSet{runners: map[string]runningSlice{slice.ID: {p.runner, stop}}, assignment: assignment{inputsHash: "hash"}}
	p.poller = &partitionPoller{membership: p.Session, slices: p.slices}
	p.poller.setSlices([]pool.Slice{slice})
	return stop
}

// pollUntil polls as a session does, until the ledger's last change is at head.
func (p *partitionTest) pollUntil(head int64) {
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		state, err := p.ledger.Read(p.t.Context(), ledger.State{}, ledger.ReadOptions{})
		require.NoError(t, err)
		positions := map[string]int64{}
		require.NoError(t, p.poller.poll(p.t.Context(), state.Feeds, positions))
		p.slices.updateRules(nil, positions)
		p.slices.setPolledAt(time.Now())
		require.Equal(t, map[string]int64{"partitioned": head}, positions)
	}, waitLimit, 5*time.Millisecond)
}

// newPartitionTest lets the kind turn heavy when a and b have findings, and b has been deleted meanwhile.
func newPartitionTest(t *testing.T, stream pool.Stream, listed ...object.Raw) *partitionTest {
	p := &partitionTest{sliceTest: newSliceTest(t, pool.Stream{Audited: true})}
	p.start()
	p.list(thing("a", 0), thing("b", 0))
	p.await(stateEvaluated, 2, "", "a=0 b=0")

	p.plan.Streams[0].Feed = stream.Feed
	p.setPartitions("partitioned", pool.FeedPending)
	p.start()
	p.list(listed...)
	hasListed := func() bool { return p.runner.status.snapshot(time.Now(), "").state == stateEvaluated }
	require.Eventually(t, hasListed, waitLimit, time.Millisecond)
	require.EqualValues(t, len(listed)+1, p.runner.status.snapshot(time.Now(), "").partitionsCaughtUpAt)
	p.setPartitions("partitioned", pool.FeedSynced)
	return p
}

func TestAPartitionIsEvaluatedAndHandedOverWithoutAList(t *testing.T) {
	for name, feed := range map[string]string{"alone": "", "beside a feed": "token"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPartitionTest(t, pool.Stream{Feed: feed}, thing("a", 1), thing("c", 1))
			await := func(objects int, want string) {
				t.Helper()
				p.await(stateEvaluated, objects, map[bool]string{true: want}[feed != ""], want)
			}
			stop := p.evaluate()
			await(2, "a=1 c=1")
			p.change(thing("a", 2))
			p.pollUntil(4)
			await(2, "a=2 c=1")

			stop()
			p.change(deletion("c"))
			p.change(thing("d", 2))
			p.evaluate()
			p.pollUntil(6)
			await(2, "a=2 d=2")
		})
	}
}

func TestAnObjectThatIsNotCachedIsReadFromItsPartitionAgain(t *testing.T) {
	var large []object.Raw
	for _, name := range []string{"a", "c", "d"} {
		raw := thing(name, 1)
		large = append(large, object.NewRaw(raw.Key, append(raw.Body, strings.Repeat(" ", 200<<10)...)))
	}
	p := newPartitionTest(t, pool.Stream{}, large...)
	p.evaluate()
	p.await(stateEvaluated, 3, "", "a=1 c=1 d=1")
	p.runner.rules.put(p.rules("value + 1"))
	p.await(stateEvaluated, 3, "", "a=2 c=2 d=2")
}

func TestAWorkerReportsAPositionOnlyOnceItHasEvaluatedIt(t *testing.T) {
	p := newPartitionTest(t, pool.Stream{}, thing("a", 1))
	p.evaluate()
	awaitReported := func(want int64) {
		require.Eventually(t, func() bool {
			p.slices.setPolledAt(time.Now())
			report := p.slices.report(time.Now(), nil)
			return report.FeedPositions["partitioned"] == want && report.Slices[p.runner.slice.ID].Current
		}, waitLimit, time.Millisecond)
	}
	p.pollUntil(2)
	p.await(stateEvaluated, 1, "", "a=1")
	awaitReported(2)

	resume := p.hangEvaluation()
	p.change(thing("a", 2))
	p.pollUntil(3)
	report := p.slices.report(time.Now(), nil)
	require.False(t, report.FeedPositions["partitioned"] == 3 && report.Slices[p.runner.slice.ID].Current)
	resume()
	awaitReported(3)
	_, findings, err := p.stored()
	require.NoError(t, err)
	require.Equal(t, []string{"a=2"}, findings)
}
