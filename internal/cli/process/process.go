// Package process runs the long-lived parts of a coordinator, a worker or a sidecar, and its HTTP servers, under a
// controller-runtime manager.
//
// Everything starts at once, even while the API server or Redis is unreachable, and everything is told to stop at once.
// Run waits without a limit, so each runnable must limit its own drain.
package process

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"k8s.io/client-go/rest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Process has what the roles in one process share, and collects what they want to run.
type Process struct {
	Ledger  *ledger.Ledger
	Cluster *kube.Client
	Probe   *kube.Probe
	Log     *slog.Logger
	Metrics *prometheus.Registry

	runnables []manager.RunnableFunc
	checks    []readinessCheck
	listeners []net.Listener
}

// New returns a Process that monitors the API server. The caller must Close it.
func New(store *ledger.Ledger, cluster *kube.Client, log *slog.Logger) *Process {
	// certwatcher and manager.Server can only use controller-runtime's global logger.
	ctrllog.SetLogger(logr.FromSlogHandler(libraryLogs{log.Handler()}))
	p := &Process{Ledger: store, Cluster: cluster, Probe: kube.NewProbe(cluster), Log: log, Metrics: prometheus.NewRegistry()}
	p.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	p.AddLoop(p.Probe.Run)
	p.AddReadinessCheck("API server", p.Probe.Err)
	return p
}

// Add adds a function that blocks until its context ends. If it returns an error, the whole process stops.
func (p *Process) Add(run manager.RunnableFunc) { p.runnables = append(p.runnables, run) }

// AddLoop is Add for a function that cannot fail.
func (p *Process) AddLoop(run func(context.Context)) {
	p.Add(func(ctx context.Context) error {
		run(ctx)
		return nil
	})
}

// Run returns once ctx has ended or a runnable has failed, and all runnables have stopped.
func (p *Process) Run(ctx context.Context) error {
	p.Ledger.SetGuard(pool.ClusterGuard(func(ctx context.Context) (pool.ClusterIdentity, error) {
		uid, err := p.Probe.Identity(ctx)
		return pool.ClusterIdentity{Cluster: uid, Endpoint: p.Cluster.Endpoint()}, err
	}))
	// The manager's client and cache are not used, so it needs no real cluster and sends no requests.
	mgr, err := manager.New(&rest.Config{}, manager.Options{
		// The manager would exit on losing the Lease. Our coordinator keeps serving, and competes for the Lease again.
		LeaderElection: false,
		// /metrics is on our own listeners.
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		GracefulShutdownTimeout: new(time.Duration(-1)),
	})
	if err != nil {
		return err
	}
	// The manager puts all RunnableFuncs in one group, so it stops them together.
	for _, run := range p.runnables {
		if err := mgr.Add(run); err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}

// Close releases the ports of a process that has not run.
func (p *Process) Close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
}

// libraryLogs lowers controller-runtime's log levels. Its info lines only narrate start-up and shutdown, and it recovers
// from the errors that it logs.
type libraryLogs struct{ slog.Handler }

func lowered(level slog.Level) slog.Level { return level - (slog.LevelInfo - slog.LevelDebug) }

func (h libraryLogs) Enabled(ctx context.Context, level slog.Level) bool {
	return h.Handler.Enabled(ctx, lowered(level))
}

func (h libraryLogs) Handle(ctx context.Context, record slog.Record) error {
	// logr does not ask Enabled about errors.
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	record.Level = lowered(record.Level)
	return h.Handler.Handle(ctx, record)
}

func (h libraryLogs) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryLogs{h.Handler.WithAttrs(attrs)}
}
