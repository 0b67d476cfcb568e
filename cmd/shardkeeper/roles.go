package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/shardkeeper/shardkeeper/coordinator"
	"github.com/shardkeeper/shardkeeper/internal/cluster"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/server"
	"github.com/shardkeeper/shardkeeper/internal/source"
	"github.com/shardkeeper/shardkeeper/shard"
	"github.com/shardkeeper/shardkeeper/worker"
)

const (
	defaultAddress   = "127.0.0.1:8080"
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	// gathering lets workers that are started together get their first shards together.
	gathering = time.Second
)

// roles is a process of a pool, with its settings.
type roles struct {
	coordinates, works bool

	id, listen string
	cluster    clusterFlags
	redis      redisFlags
	log        logFlags

	policies policyFlags
	planning coordinator.Config
	elect    bool
	election coordinator.Election
}

func newRunCommand() *cobra.Command {
	return newRolesCommand(&roles{coordinates: true, works: true}, "run", "Keep a cluster audited, in one process",
		"Runs a coordinator, a worker and the API in one process, on an embedded ledger unless --redis-url is given.")
}

func newCoordinatorCommand() *cobra.Command {
	return newRolesCommand(&roles{coordinates: true}, "coordinator", "Plan a pool's work, and serve its API",
		"The elected coordinator follows policies and assigns shards to workers. Every replica serves the API.")
}

func newWorkerCommand() *cobra.Command {
	return newRolesCommand(&roles{works: true}, "worker", "Audit a share of a cluster",
		"A worker audits the shards that the leader gives it. Policies and all other settings of the audit come from the leader.")
}

func newRolesCommand(r *roles, name, short, long string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Long: long, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd) }}
	flags := cmd.Flags()
	flags.StringVar(&r.id, "id", "", "this process's name in the pool (default: the host name and a random suffix)")
	flags.StringVar(&r.listen, "listen", defaultAddress, "the `address` to serve on")
	r.cluster.register(flags)
	r.log.register(flags)
	if r.coordinates && r.works {
		r.redis.register(flags, "(default: an embedded ledger)")
	} else {
		r.redis.register(flags, "(required)")
	}
	if !r.coordinates {
		return cmd
	}
	r.policies.register(cmd, "(default: the cluster's)")
	addPeriod(flags, &r.planning.Interval, "audit-interval", time.Minute, "time between looks at kinds that cannot be watched, and at templates that read the clock")
	flags.IntVar(&r.planning.Shards, "shards", shard.DefaultCount, "how many shards the cluster is hashed into")
	addPeriod(flags, &r.planning.WorkerTimeout, "worker-timeout", 8*time.Second, "how long a silent worker keeps its shards")
	flags.BoolVar(&r.elect, "leader-elect", !r.works, "compete for a Lease, so that replicas can run side by side")
	flags.StringVar(&r.election.Namespace, "leader-election-namespace", "", "the Lease's namespace (default: the Pod's)")
	flags.StringVar(&r.election.Name, "leader-election-id", "shardkeeper", "the Lease's name")
	addPeriod(flags, &r.election.LeaseDuration, "leader-elect-lease-duration", 10*time.Second, "how long others wait for a leader that has stopped renewing")
	addPeriod(flags, &r.election.RenewDeadline, "leader-elect-renew-deadline", 7*time.Second, "how long a leader tries to renew before it steps down")
	addPeriod(flags, &r.election.RetryPeriod, "leader-elect-retry-period", time.Second, "time between attempts")
	return cmd
}

func (r *roles) run(cmd *cobra.Command) error {
	if r.id == "" {
		host, _ := os.Hostname()
		r.id = host + "-" + rand.String(5)
	}
	store, err := r.openLedger()
	if err != nil {
		return err
	}
	defer store.Close()
	client, err := r.cluster.connect()
	if err != nil {
		return err
	}
	log, probe, metrics := r.log.logger(cmd.ErrOrStderr()), cluster.NewProbe(client), prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	loops, checks := []func(context.Context){probe.Run}, []server.Check{{Name: "API server", Err: probe.Err}}

	var api *server.API
	if r.coordinates {
		r.planning.ID, r.planning.Cluster, r.planning.Ledger, r.planning.Log, r.planning.Metrics = r.id, client, store, log, metrics
		planner, err := r.newCoordinator(cmd)
		if err != nil {
			return err
		}
		api = server.NewAPI(store, probe.LastIdentity, log)
		metrics.MustRegister(api.Collector())
		loops = append(loops, planner.Run, api.Run)
		checks = append(checks, server.Check{Name: "ledger", Err: api.Check}, server.Check{Name: "election", Err: planner.Check})
	}
	if r.works {
		member := worker.New(worker.Config{ID: r.id, Cluster: client, Probe: probe, Ledger: store, Log: log, Metrics: metrics})
		loops, checks = append(loops, member.Run), append(checks, server.Check{Name: "worker", Err: member.Check})
	}
	mux := server.NewMux(metrics, checks)
	if api != nil {
		api.Register(mux)
	}

	listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", r.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	log.Info("serving", "role", cmd.Name(), "id", r.id, "address", listener.Addr().String(), "version", version())
	group, ctx := errgroup.WithContext(cmd.Context())
	group.Go(func() error { return server.Serve(ctx, listener, mux) })
	for _, loop := range loops {
		group.Go(func() error {
			loop(ctx)
			return nil
		})
	}
	return group.Wait()
}

func (r *roles) openLedger() (*ledger.Ledger, error) {
	switch {
	case r.redis.URL != "":
		r.planning.Gathering = gathering
		return r.redis.open()
	case !r.coordinates || !r.works:
		return nil, errors.New("--redis-url is required; for one process with no Redis, use: shardkeeper run")
	}
	return ledger.Embedded(), nil
}

func (r *roles) newCoordinator(cmd *cobra.Command) (*coordinator.Coordinator, error) {
	config := r.planning
	config.Policy, config.Excluded = r.policies.options, r.policies.excluded
	if paths := r.policies.paths.paths; len(paths) > 0 {
		var err error
		if config.Files, err = source.NewFiles(paths, cmd.InOrStdin()); err != nil {
			return nil, fmt.Errorf("--policies: %w", err)
		}
	}
	if r.elect {
		if config.Election = &r.election; r.election.Namespace == "" {
			namespace, _ := os.ReadFile(podNamespaceFile)
			r.election.Namespace = strings.TrimSpace(string(namespace))
		}
	}
	return coordinator.New(config)
}
