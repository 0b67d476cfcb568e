package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/api/server"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// process is what the roles in one process share, and what they have asked it to run.
type process struct {
	ledger       *ledger.Ledger
	cluster      *kube.Client
	probe        *kube.Probe
	log          *slog.Logger
	metrics      *prometheus.Registry
	reviewErrors loop.ErrorTracker

	loops     []func(context.Context)
	checks    []server.Check
	listeners map[net.Listener]server.Options
}

func newProcess(store *ledger.Ledger, client *kube.Client, log *slog.Logger) *process {
	p := &process{
		ledger: store, cluster: client, probe: kube.NewProbe(client), log: log, metrics: prometheus.NewRegistry(),
		listeners: map[net.Listener]server.Options{},
	}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	p.loops, p.checks = append(p.loops, p.probe.Run), append(p.checks, server.Check{Name: "API server", Err: p.probe.Err})
	return p
}

func (p *process) listen(ctx context.Context, flag, address, purpose string, options server.Options) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	p.log.Info(purpose, "address", listener.Addr().String())
	options.Log = p.log
	p.listeners[listener] = options
	return nil
}

func (p *process) close() {
	for listener := range p.listeners {
		_ = listener.Close()
	}
}

// run returns once ctx has ended, or a listener has failed, and everything has stopped.
func (p *process) run(ctx context.Context) error {
	p.ledger.SetGuard(pool.ClusterGuard(func(ctx context.Context) (pool.ClusterIdentity, error) {
		uid, err := p.probe.Identity(ctx)
		return pool.ClusterIdentity{Cluster: uid, Endpoint: p.cluster.Endpoint()}, err
	}))
	group, ctx := errgroup.WithContext(ctx)
	for listener, options := range p.listeners {
		group.Go(func() error { return server.Serve(ctx, listener, options) })
	}
	for _, loop := range p.loops {
		group.Go(func() error {
			loop(ctx)
			return nil
		})
	}
	return group.Wait()
}
