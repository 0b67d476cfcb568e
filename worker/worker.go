// Package worker is the role that audits the slices which a pool's plan gives it.
//
// For each slice it lists, judges, commits the difference from what the ledger
// holds, and follows the watch. It deletes only after a finished, consistent list,
// and the ledger refuses its writes once a shard has passed to another. It needs
// only Redis and the API server: policies come with the plan.
//
//	joining ──► serving ──► leaving (on shutdown; the leader reassigns at once)
//	   ▲           │
//	   └───────────┘ expired, displaced, or the ledger has a new incarnation
package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// concurrentLists is how many slices are listed at once.
const concurrentLists = 4

// Config holds a worker's identity and connections.
type Config struct {
	ID      string
	Cluster *kube.Client
	// Probe says whether the API server answers.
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
type Worker struct {
	config   Config
	observer *pool.Observer
	bench    *audit.Executor
	// lists and recalls have separate places: a recall holds up its slice, whose stream may hold a place.
	lists, recalls chan struct{}
	metrics        metrics
	// briefer outlives sessions, so that joining again compiles and converts nothing twice.
	briefer *ruleResolver

	trouble loop.ErrorTracker
	// session is nil while the worker is joining.
	session atomic.Pointer[session]
}

// New returns a worker that has not joined yet.
func New(config Config) *Worker {
	w := &Worker{
		config:   config,
		observer: pool.NewObserver(config.Ledger, ledger.ReadOptions{Policies: true}),
		bench:    audit.NewExecutor(),
		lists:    make(chan struct{}, concurrentLists),
		recalls:  make(chan struct{}, concurrentLists),
		briefer:  newRuleResolver(config.Ledger, config.Compiler),
	}
	w.metrics = newMetrics(config.Metrics, w.shardStates)
	config.Metrics.MustRegister(newConstraintCollector(config.Compiler))
	return w
}

// Check returns why the worker is not at work, if it is not.
func (w *Worker) Check() error {
	if err := w.trouble.Err(); err != nil || w.session.Load() != nil {
		return err
	}
	return errors.New("it has not joined the pool")
}

// Run works until ctx ends, and then leaves the pool.
func (w *Worker) Run(ctx context.Context) {
	news := loop.NewNotifier()
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() { w.config.Ledger.Listen(ctx, news, ledger.TopicPlan, ledger.TopicFeeds, ledger.TopicPreviews) })

	// A restarted worker takes over from its former self at once. A displaced one
	// waits, so that two processes with one ID do not take turns.
	var patience time.Duration
	for ctx.Err() == nil {
		s, err := w.join(ctx, patience)
		if ctx.Err() == nil {
			w.trouble.Set(w.config.Log, "the worker", err)
		}
		if err != nil {
			loop.Sleep(ctx, pool.HeartbeatInterval)
			continue
		}
		patience = pool.LivenessTimeout
		w.config.Log.Info("joined the pool", "id", w.config.ID)
		w.session.Store(s)
		err = s.serve(ctx, news)
		w.session.Store(nil)
		if ctx.Err() == nil {
			w.config.Log.Warn("joining again", "reason", err)
		}
	}
}

func (w *Worker) join(ctx context.Context, patience time.Duration) (*session, error) {
	view, err := w.observer.Read(ctx)
	if err != nil {
		return nil, err
	}
	// Shards move as soon as it has joined, and must not then wait for the compiler.
	// A failure here comes again with the first poll, which reports it.
	if view.Plan != nil {
		_ = w.briefer.compile(ctx, view)
	}
	membership, err := w.config.Ledger.Join(ctx, view.Incarnation, w.config.ID, patience)
	if err != nil {
		return nil, err
	}
	return &session{Worker: w, membership: membership, incarnation: view.Incarnation, progressed: loop.NewNotifier(), previews: map[string]context.CancelFunc{}}, nil
}
