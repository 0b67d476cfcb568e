package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/shardkeeper/shardkeeper/coordinator"
	"github.com/shardkeeper/shardkeeper/internal/api/server"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/cli/process"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool/datadir"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/service"
	"github.com/shardkeeper/shardkeeper/internal/util/gcpacer"
	"github.com/shardkeeper/shardkeeper/worker"
)

const (
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	// workerStartupDelay lets workers that start together join before the first shards are assigned.
	workerStartupDelay = time.Second
)

func (r *roles) run(cmd *cobra.Command) error {
	if r.id == "" {
		host, _ := os.Hostname()
		r.id = host + "-" + rand.String(5)
	}
	switch {
	case !r.coordinates:
		gcpacer.Start(cmd.Context(), gcpacer.WorkerGoal)
	case r.works && !r.sidecar:
		gcpacer.Start(cmd.Context(), gcpacer.SmallGoal)
	}
	return r.withProcess(cmd, func(p *process.Process) (err error) {
		p.Log.Info("starting", "role", cmd.Name(), "id", r.id, "version", version())
		if r.works {
			r.addWorker(p)
		}
		if r.coordinates {
			err = r.addCoordinator(cmd, p)
		} else {
			err = p.Serve(cmd.Context(), r.serving, p.NewMux(), false)
		}
		if err != nil {
			return err
		} else if r.dataDir == "" {
			return p.Run(cmd.Context())
		}
		folder, err := datadir.Open(r.dataDir, p.Ledger)
		if err != nil {
			return fmt.Errorf("--data-dir: %w", err)
		}
		p.AddLoop(func(ctx context.Context) { folder.Run(ctx, p.Log) })
		return errors.Join(p.Run(cmd.Context()), folder.Close())
	})
}

// withProcess creates the clients for Redis and the API server, and closes what it has opened once use returns.
func (r *roles) withProcess(cmd *cobra.Command, use func(*process.Process) error) error {
	if err := r.providers.enable(r.compiler); err != nil {
		return err
	}
	store, err := r.openLedger()
	if err != nil {
		return err
	}
	defer store.Close()
	cluster, err := r.cluster.connect()
	if err != nil {
		return err
	}
	p := process.New(store, cluster, r.log.logger(cmd.ErrOrStderr()))
	defer p.Close()
	return use(p)
}

func (r *roles) openLedger() (*ledger.Ledger, error) {
	switch {
	case r.redis.URL != "" && r.dataDir != "":
		return nil, errors.New("--data-dir is for the embedded ledger; with --redis-url, Redis keeps what it would")
	case r.redis.URL != "":
		r.planning.StartupDelay = workerStartupDelay
		return r.redis.open()
	case !r.coordinates || !r.works:
		return nil, errors.New("--redis-url is required; for one process with no Redis, use: shardkeeper run")
	}
	// The embedded ledger never leaves the process, so it may hold Secrets: --data-dir gets no objects.
	// Only through that folder can another cluster share it.
	r.planning.AllowSecrets = true
	r.cluster.NoIdentity = r.dataDir == ""
	return ledger.NewEmbedded(), nil
}

func (r *roles) addWorker(p *process.Process) {
	w := worker.New(worker.Config{
		ID: r.id, Cluster: p.Cluster, Probe: p.Probe, Ledger: p.Ledger, Compiler: r.compiler, Log: p.Log, Metrics: p.Metrics,
		CPUTarget: r.cpuTarget,
	})
	p.Add(w.Run)
	p.AddReadinessCheck("worker", w.Check)
}

// addCoordinator adds the coordinator, replication, and the API that serves their results.
func (r *roles) addCoordinator(cmd *cobra.Command, p *process.Process) error {
	replicator, err := r.newReplication(p)
	if err != nil {
		return err
	}
	var views []replication.View
	if replicator != nil {
		r.planning.Replication = replicator
		views = replicator.Views()
		p.Add(replicator.Run)
	}
	reader := r.newFindingsReader(p, replicator)
	c, err := r.newCoordinator(cmd, p, reader)
	if err != nil {
		return err
	}
	p.Add(c.Run)
	apiServer := r.addAPI(p, reader)
	p.AddReadinessCheck("election", c.Check)
	// A sidecar serves only health checks.
	if err := p.ServeHealth(cmd.Context(), r.serving, replicator.Healthy, replicator.Ready); err != nil || r.sidecar {
		return err
	}

	guard, err := p.NewGuard(r.serving, views)
	if err != nil {
		return err
	}
	mux := p.NewGuardedMux(guard)
	apiServer.Register(mux, guard)
	if replicator != nil {
		replicator.Register(mux, guard)
	}
	return p.Serve(cmd.Context(), r.serving, mux, true)
}

// newReplication returns nil if nothing is replicated.
func (r *roles) newReplication(p *process.Process) (_ *service.Service, err error) {
	if !r.sidecar && !r.replication.given() && !r.push.given() {
		return nil, nil
	}
	config := service.Config{Sidecar: r.sidecar, LocalURLs: r.works, Ledger: p.Ledger, Cluster: p.Cluster, Log: p.Log, Metrics: p.Metrics}
	if config.Settings, err = r.replication.parse(r.planning.AllowSecrets); err != nil {
		return nil, err
	}
	if config.Analyzer, err = r.replication.analyzer(config.Settings, r.sidecar, p.Log); err != nil {
		return nil, err
	}
	if config.OPAURLs, config.OPAService, err = r.push.targets(); err != nil {
		return nil, err
	}
	if config.OPAClient, err = r.push.clientConfig(); err != nil {
		return nil, err
	}
	return service.New(config)
}

func (r *roles) newCoordinator(cmd *cobra.Command, p *process.Process, reader findingsReader) (_ *coordinator.Coordinator, err error) {
	config := r.planning
	config.ID = r.id
	config.Compiler = r.compiler
	config.Cluster, config.Ledger, config.Log, config.Metrics = p.Cluster, p.Ledger, p.Log, p.Metrics
	config.NoAudit = !r.audits
	config.Policy, config.Excluded = r.policies.Options, r.policies.Excluded
	if len(r.policies.Paths) > 0 {
		config.Files, err = source.NewFiles(r.policies.Paths, cmd.InOrStdin(), r.policies.Options)
		switch given := strings.Join(r.policies.Paths, ","); {
		case errors.Is(err, fs.ErrNotExist) && regexp.MustCompile(`^[a-z0-9*,-]+$`).MatchString(given):
			return nil, fmt.Errorf("--policies: %w; if that is kube-mgmt's old flag, write --namespaces=%s", err, given)
		case err != nil:
			return nil, fmt.Errorf("--policies: %w", err)
		case !r.audits:
			return nil, errors.New("--policies has no use with --audit=false")
		}
	}
	if r.elect {
		if r.election.Namespace == "" {
			namespace, _ := os.ReadFile(podNamespaceFile)
			r.election.Namespace = strings.TrimSpace(string(namespace))
		}
		config.Election = &r.election
	}
	tasks, err := r.leaderTasks(p, reader)
	if err != nil {
		return nil, err
	}
	if config.Publisher, err = r.publishing.publisher(p, config, reader.policies, tasks); err != nil {
		return nil, err
	}
	return coordinator.New(config)
}

// addAPI must follow newCoordinator, which finds the Lease's namespace.
func (r *roles) addAPI(p *process.Process, reader findingsReader) *server.API {
	previews := &preview.Dispatcher{
		ScopeOptions: preview.ScopeOptions{Excluded: r.policies.Excluded, AllowSecrets: r.planning.AllowSecrets},
		Ledger:       p.Ledger, Compiler: r.compiler, Discover: p.Cluster.Discover,
		Schemas: func(ctx context.Context) lint.SchemaSource { return source.ClusterSchemas(ctx, p.Cluster) },
	}
	if r.elect {
		lease := finding.Object{Group: "coordination.k8s.io", Kind: "Lease", Namespace: r.election.Namespace, Name: r.election.Name}
		previews.Own = []finding.Object{lease}
	}
	a := server.New(server.Config{
		Ledger: p.Ledger, Namespaces: reader.namespaces, Policies: reader.policies, Indexer: reader.indexer,
		LocalStatus: reader.localStatus,
		Preview:     previews.Preview, Log: p.Log,
	})
	p.Metrics.MustRegister(a.Collector())
	p.AddLoop(a.Run)
	p.AddReadinessCheck("ledger", a.Check)
	return a
}
