package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Config holds a worker's identity and connections.
type Config struct {
	ID      string
	Cluster *kube.Client
	// Probe says whether the API server answers. While it does not, no slice is reported as current.
	Probe  *kube.Probe
	Ledger *ledger.Ledger
	// Compiler may be shared with a coordinator in the same process.
	Compiler *policy.Compiler
	Log      *slog.Logger
	Metrics  prometheus.Registerer
	// CPUTarget is how many cores a worker is meant to use. Zero means DefaultCPUTarget.
	CPUTarget float64
}

// Worker is one member of a pool.
//
//	joining ──► serving ──► leaving (on shutdown; the leader reassigns its shards at once)
//	   ▲           │
//	   └───────────┘ expired, displaced by a worker with the same ID, or the ledger has a new incarnation
type Worker struct {
	config   Config
	observer *pool.Observer
	executor *tracker.Executor
	metrics  shardMetrics
	// resolver outlives sessions, so that joining again does not compile the policies and load the feeds again.
	resolver *ruleResolver

	// lastError is the result of the latest attempt to join or poll.
	lastError loop.ErrorTracker
	// slices is nil while the worker is joining.
	slices atomic.Pointer[sliceSet]
}

// New returns a worker that has not joined yet.
func New(config Config) *Worker {
	w := &Worker{
		config:   config,
		observer: pool.NewObserver(config.Ledger, ledger.ReadOptions{Policies: true}),
		executor: tracker.NewExecutor(),
		metrics:  newShardMetrics(config.Metrics),
		resolver: newRuleResolver(config.Ledger, config.Compiler),
	}
	config.Metrics.MustRegister(newShardCollector(&w.slices), newConstraintCollector(config.Compiler),
		newProviderCollector(config.Compiler))
	return w
}

// Check returns nil if the worker has joined the pool and can read the ledger.
func (w *Worker) Check() error {
	if err := w.lastError.Err(); err != nil || w.slices.Load() != nil {
		return err
	}
	return errors.New("it has not joined the pool")
}

// Run works until ctx ends, and then leaves the pool. It retries every failure, and so always returns nil.
func (w *Worker) Run(ctx context.Context) error {
	ledgerChanged := loop.NewNotifier()
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() {
		w.config.Ledger.Listen(ctx, ledgerChanged, ledger.TopicPlan, ledger.TopicFeeds, ledger.TopicPreviews)
	})
	listening.Go(func() { w.config.Ledger.ListenForPartitions(ctx, w.config.ID, w.wakePartitions) })

	// A restarted worker replaces its earlier process at once. A displaced one waits until the other has gone silent,
	// or two processes with one ID would keep displacing each other.
	var takeoverDelay time.Duration
	for ctx.Err() == nil {
		s, err := w.join(ctx, takeoverDelay)
		if ctx.Err() == nil {
			w.setError(err)
		}
		if err != nil {
			loop.Sleep(ctx, pool.HeartbeatInterval)
			continue
		}
		takeoverDelay = pool.LivenessTimeout
		w.config.Log.Info("joined the pool", "id", w.config.ID)
		w.slices.Store(s.slices)
		err = s.Run(ctx, ledgerChanged)
		w.slices.Store(nil)
		if ctx.Err() == nil {
			w.config.Log.Warn("joining again", "reason", err)
		}
	}
	return nil
}

func (w *Worker) wakePartitions(stream string, partitions []shard.ID) {
	slices := w.slices.Load()
	for i := 0; slices != nil && i < len(partitions); i++ {
		if inbox := slices.partitionInbox(stream, partitions[i]); inbox != nil {
			inbox.wake(time.Now())
		}
	}
}

func (w *Worker) setError(err error) { w.lastError.Set(w.config.Log, "the worker", err) }

func (w *Worker) join(ctx context.Context, takeoverDelay time.Duration) (*session, error) {
	view, err := w.observer.Read(ctx)
	if err != nil {
		return nil, err
	}
	// Shards move here as soon as the worker has joined, so compile first. The first poll repeats and reports a failure.
	if view.Plan != nil {
		_ = w.resolver.compile(ctx, view)
	}
	membership, err := w.config.Ledger.Join(ctx, view.Incarnation, w.config.ID, takeoverDelay)
	if err != nil {
		return nil, err
	}
	return w.newSession(membership, view.Incarnation), nil
}

func (w *Worker) newSession(membership *ledger.Session, incarnation string) *session {
	c := w.config
	slices := &sliceSet{metrics: w.metrics, env: sliceEnv{
		cluster: kubeCluster{c.Cluster}, ledger: membership, executor: w.executor, log: c.Log,
		limiters: newListLimiters(), statusChanged: loop.NewNotifier(),
	}}
	return &session{
		workerID: c.ID, incarnation: incarnation, membership: membership,
		observer: w.observer, resolver: w.resolver, onPoll: w.setError, slices: slices,
		partitions: &partitionPoller{membership: membership, slices: slices},
		costs:      &costReporter{membership: membership, executor: w.executor},
		previews: &previewSet{
			membership: membership, log: c.Log, running: map[string]context.CancelFunc{},
			runner: preview.Runner{
				Worker: c.ID, Ledger: c.Ledger, Incarnation: incarnation, Compiler: c.Compiler, List: previewLister(c.Cluster),
			},
		},
		heartbeater: &heartbeater{
			workerID: c.ID, membership: membership, slices: slices, log: c.Log,
			checks: []func() error{c.Probe.Err, w.lastError.Err},
			demand: demandMeter{target: cmp.Or(c.CPUTarget, DefaultCPUTarget)},
		},
	}
}
