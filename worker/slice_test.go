package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// sliceTest runs one slice on a real ledger, and plays the API server and the leader.
// Its one constraint gives each Thing a finding with its value, and reads the Namespace.
type sliceTest struct {
	t      *testing.T
	ledger *ledger.Ledger
	term   *ledger.Term
	plan   pool.Plan
	env    sliceEnv
	runner *sliceRunner

	handlers chan kube.Handler
	handler  kube.Handler
	// namespaces is locked to make the evaluation hang, in its request for the Namespace.
	namespaces sync.Mutex
	// loseReplies is how many commits to apply and then report as failed.
	loseReplies atomic.Int32
	*ledger.Session
}

func newSliceTest(t *testing.T, stream pool.Stream) *sliceTest {
	s := &sliceTest{t: t, ledger: ledger.NewEmbedded(), handlers: make(chan kube.Handler)}
	t.Cleanup(s.ledger.Close)
	state, err := s.ledger.Read(t.Context(), ledger.State{}, ledger.ReadOptions{})
	require.NoError(t, err)
	s.term, err = s.ledger.BeginTerm(t.Context(), state, "leader")
	require.NoError(t, err)
	s.Session, err = s.ledger.Join(t.Context(), state.Incarnation, "worker", 0)
	require.NoError(t, err)
	stream.Resource, stream.Epoch, stream.FeedState = audittest.Things(), "stream epoch", pool.FeedSynced
	s.plan = pool.Plan{Incarnation: state.Incarnation, Streams: []pool.Stream{stream}}
	s.assign("first")
	s.env = sliceEnv{
		cluster: s, ledger: s, executor: tracker.NewExecutor(), limiters: newListLimiters(),
		log: slog.New(slog.DiscardHandler), statusChanged: loop.NewNotifier(),
	}
	return s
}

// assign publishes the plan with a new epoch for its one shard.
func (s *sliceTest) assign(epoch string) {
	s.plan.Shards = []pool.Shard{{Owner: "worker", Epoch: epoch}}
	publication, err := s.plan.Publication()
	require.NoError(s.t, err)
	state, err := s.ledger.Read(s.t.Context(), ledger.State{}, ledger.ReadOptions{})
	require.NoError(s.t, err)
	publication.Replaces, publication.PoliciesDigest, publication.Policies = state.Revision, "digest", []byte("{}")
	require.NoError(s.t, s.term.Publish(s.t.Context(), publication))
}

// start runs the reader under the current plan, and waits for it.
func (s *sliceTest) start() {
	s.runner, _ = s.run(s.plan.Slices()[0])
	s.handler = <-s.handlers
}

func (s *sliceTest) run(slice pool.Slice) (runner *sliceRunner, stop func()) {
	runner = newSliceRunner(s.env, slice, s.plan.Claim(slice), newShardMetrics(prometheus.NewRegistry()).forShard(0))
	update := ruleUpdate{inputsHash: "hash", pollInterval: time.Hour}
	if slice.Evaluates() {
		update = s.rules("value")
	}
	runner.rules.put(update)
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	running.Go(func() { assert.NoError(s.t, runner.Run(ctx)) })
	return runner, func() {
		cancel()
		running.Wait()
	}
}

// rules has one constraint, whose message is a term on the object.
func (s *sliceTest) rules(message string) ruleUpdate {
	rego := `violation[{"msg": sprintf("%v", [input.review.object.` + message + `])}] { input.review.namespaceObject }`
	set := audittest.Compile(s.t, &policy.Compiler{}, audittest.Policy("Value", rego, ""), false)
	update := ruleUpdate{inputsHash: "hash", pollInterval: time.Hour}
	update.Rules = []tracker.Rule{{Constraint: set.Constraints[0]}}
	return update
}

func (s *sliceTest) Reflect(ctx context.Context, reflector *kube.Reflector) {
	select {
	case s.handlers <- reflector.Handler:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

func (s *sliceTest) Get(_ context.Context, _ object.Resource, key object.Key) (object.Raw, error) {
	s.namespaces.Lock()
	defer s.namespaces.Unlock()
	return object.NewRaw(key, []byte(`{"apiVersion":"v1","kind":"Namespace"}`)), nil
}

func (s *sliceTest) List(context.Context, kube.Target, func([]object.Raw) error) error {
	s.t.Error("only the reader should list")
	return nil
}

func (s *sliceTest) Commit(ctx context.Context, claim ledger.Claim, writes []ledger.Write) error {
	err := s.Session.Commit(ctx, claim, writes)
	if err == nil && s.loseReplies.Add(-1) >= 0 {
		return errors.New("the reply was lost")
	}
	return err
}

// hangEvaluation lasts until resume is called, or the test ends.
func (s *sliceTest) hangEvaluation() (resume func()) {
	s.namespaces.Lock()
	resume = sync.OnceFunc(s.namespaces.Unlock)
	s.t.Cleanup(resume)
	return resume
}

// waitLimit only ends a test that would otherwise hang.
const waitLimit = 30 * time.Second

// list sends each object as a page.
func (s *sliceTest) list(objects ...object.Raw) {
	ctx, cancel := context.WithTimeout(s.t.Context(), waitLimit)
	defer cancel()
	require.NoError(s.t, s.handler.BeginList(ctx))
	for _, raw := range objects {
		require.NoError(s.t, s.handler.Page(ctx, []object.Raw{raw}))
	}
	s.handler.EndList()
	s.handler.Health(kube.Health{Synced: true})
}

func (s *sliceTest) change(raw object.Raw) {
	require.NoError(s.t, s.handler.Event(s.t.Context(), watch.Modified, raw))
}

// stored describes the feed and the findings, each as NAME=VALUE.
func (s *sliceTest) stored() (feed, findings []string, err error) {
	stream := s.plan.Streams[0]
	if stream.Feed != "" {
		id := ledger.Feed{Incarnation: s.plan.Incarnation, Stream: stream.ID(), Token: stream.Feed}
		_, err = s.ledger.FeedSnapshot(s.t.Context(), id, func(raw object.Raw) {
			_, value, _ := strings.Cut(string(raw.Body), `"value":`)
			feed = append(feed, raw.Name+"="+strings.TrimRight(value, "} "))
		})
	}
	query := ledger.FindingsQuery{Incarnation: s.plan.Incarnation, Kind: stream.GroupKind(), PageSize: 100}
	return feed, findings, errors.Join(err, s.ledger.Findings(s.t.Context(), query, func(record ledger.StoredRecord) bool {
		for _, found := range record.Findings {
			findings = append(findings, found.Object.Name+"="+found.Message)
		}
		return true
	}))
}

// await waits for a state, with an object count and the content of the ledger.
func (s *sliceTest) await(state sliceState, objects int, wantFeed, wantFindings string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		snapshot := s.runner.status.snapshot(time.Now(), "hash")
		require.Equal(t, state, snapshot.state)
		require.Equal(t, objects, snapshot.objects)
		require.NoError(t, snapshot.err)
		feed, findings, err := s.stored()
		require.NoError(t, err)
		require.ElementsMatch(t, strings.Fields(wantFeed), feed)
		require.ElementsMatch(t, strings.Fields(wantFindings), findings)
	}, waitLimit, 5*time.Millisecond)
}

func thing(name string, value int) object.Raw { return audittest.Thing("n", name, value) }

func deletion(name string) object.Raw { return object.Raw{Key: object.Key{Namespace: "n", Name: name}} }

func TestAHungEvaluationDoesNotDelayTheFeed(t *testing.T) {
	s := newSliceTest(t, pool.Stream{Audited: true, Feed: "token"})
	s.start()
	resume := s.hangEvaluation()
	// Other slices are evaluating their lists too, and hold every permit for that.
	for range concurrentLists - 1 {
		permit, err := s.env.limiters.audit.acquire(t.Context())
		require.NoError(t, err)
		permit.cancelStallTimeout()
	}

	var objects []object.Raw
	for i := range 8 {
		raw := thing(fmt.Sprint("o", i), 0)
		objects = append(objects, object.NewRaw(raw.Key, append(raw.Body, strings.Repeat(" ", maxQueuedBytes/2)...)))
	}
	s.list(objects...)
	s.await(stateEvaluating, 8, "o0=0 o1=0 o2=0 o3=0 o4=0 o5=0 o6=0 o7=0", "")
	queue := s.runner.status.stages[auditStage].queue
	queue.mu.Lock()
	require.NotEmpty(t, queue.events)
	require.False(t, slices.ContainsFunc(queue.events, func(e *event) bool { return e.Body != nil }), "only keys wait in memory")
	queue.mu.Unlock()

	s.list(thing("o0", 1), thing("o6", 1), thing("o7", 1))
	s.change(thing("o7", 2))
	s.change(deletion("o6"))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		feed, findings, err := s.stored()
		require.NoError(t, err)
		require.Equal(t, []string{"o0=1", "o7=2"}, feed)
		require.Empty(t, findings)
	}, waitLimit, 5*time.Millisecond)

	resume()
	s.await(stateEvaluated, 2, "o0=1 o7=2", "o0=1 o7=2")
}

func TestASliceWithAHungEvaluationIsNotCurrent(t *testing.T) {
	s := newSliceTest(t, pool.Stream{Audited: true, Feed: "token"})
	s.start()
	s.list(thing("a", 0))
	s.await(stateEvaluated, 1, "a=0", "a=0")
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		require.EqualValues(t, 1, s.runner.status.snapshot(time.Now(), "hash").feedCaughtUpAt, "the list is the log's first entry")
	}, waitLimit, 5*time.Millisecond)
	s.hangEvaluation()
	s.change(thing("a", 1))
	s.await(stateEvaluated, 1, "a=1", "a=0")
	require.False(t, s.runner.status.snapshot(time.Now().Add(pool.MaxBacklogAge), "hash").report(s.runner.claim, true).Current)
}

func TestASliceFollowsChangesAndIsFencedByAHandover(t *testing.T) {
	for name, stream := range map[string]pool.Stream{
		"audited": {Audited: true}, "fed": {Feed: "token"}, "both": {Audited: true, Feed: "token"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSliceTest(t, stream)
			await := func(state sliceState, objects int, feed, findings string) {
				t.Helper()
				if stream.Feed == "" {
					feed = ""
				}
				if !stream.Audited {
					findings = ""
				}
				s.await(state, objects, feed, findings)
			}
			s.start()
			s.loseReplies.Store(2)
			s.list(thing("a", 0), thing("b", 0), thing("c", 0))
			s.change(thing("a", 1))
			s.change(deletion("b"))
			await(stateEvaluated, 2, "a=1 c=0", "a=1 c=0")

			s.assign("second")
			s.change(thing("a", 2))
			await(stateStarting, 0, "a=1 c=0", "a=1 c=0")

			s.start()
			require.NoError(t, s.handler.BeginList(t.Context()))
			require.NoError(t, s.handler.Page(t.Context(), []object.Raw{thing("a", 3)}))
			await(stateListing, 2, "a=3 c=0", "a=3 c=0")
			s.handler.EndList()
			await(stateEvaluated, 1, "a=3", "a=3")

			// Objects with one name: the first list finds them, and the second merges them.
			require.NoError(t, s.handler.BeginList(t.Context()))
			require.ErrorIs(t, s.handler.Page(t.Context(), []object.Raw{thing("a", 4), thing("a", 5)}), errDuplicate)
			s.list(thing("a", 4), thing("a", 5))
			await(stateEvaluated, 2, "a=5", "a=4 a=5")
		})
	}
}
