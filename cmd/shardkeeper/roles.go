package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/shardkeeper/shardkeeper/coordinator"
	"github.com/shardkeeper/shardkeeper/internal/api/server"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/shard"
	"github.com/shardkeeper/shardkeeper/worker"
)

const (
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	// workerStartupDelay lets workers that are started together get their first shards together.
	workerStartupDelay = time.Second
)

// roles is a process of a pool, with its settings.
type roles struct {
	coordinates, works bool
	// sidecar stands in for kube-mgmt.
	sidecar bool

	id      string
	cluster clusterFlags
	redis   redisFlags
	log     logFlags
	serving servingFlags
	// cpuTarget is a worker's, in cores.
	cpuTarget float64

	audits      bool
	policies    policyFlags
	replication replicationFlags
	push        pushFlags
	publishing  publishingFlags
	planning    coordinator.Config
	elect       bool
	election    coordinator.Election
}

func newRunCommand() *cobra.Command {
	return newRolesCommand(&roles{coordinates: true, works: true}, "run", "Audit a cluster and feed OPAs, in one process",
		"Runs a coordinator, a worker and the API in one process, on an embedded ledger unless --redis-url is given.")
}

func newCoordinatorCommand() *cobra.Command {
	return newRolesCommand(&roles{coordinates: true}, "coordinator", "Plan a pool's work, and serve its API and bundles",
		"The elected coordinator follows policies, assigns shards to workers and pushes to OPAs. Every replica serves the API and bundles.")
}

func newWorkerCommand() *cobra.Command {
	return newRolesCommand(&roles{works: true}, "worker", "Read and audit a share of a cluster",
		"A worker reads the shards that the leader gives it. What to audit and replicate comes from the leader.")
}

func newRolesCommand(r *roles, name, short, long string) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Long: long, Args: cobra.NoArgs, Version: version(),
		RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&r.id, "id", "", "this process's name in the pool (default: the host name and a random suffix)")
	r.serving.registerListener(flags)
	r.cluster.register(flags)
	r.log.register(flags)
	if r.coordinates && r.works {
		r.redis.register(flags, "(default: an embedded ledger)")
	} else {
		r.redis.register(flags, "(required)")
	}
	if !r.coordinates {
		addCores(flags, &r.cpuTarget, "cpu-target", worker.DefaultCPUTarget, "the CPU that a worker is meant to use on average; shardkeeper_workers_wanted counts in these")
		return cmd
	}
	flags.BoolVar(&r.audits, "audit", true, "audit the cluster; turn it off in a pool that only replicates")
	r.policies.register(cmd, "(default: the cluster's)")
	r.replication.register(flags)
	r.push.register(flags)
	r.serving.registerAccess(flags)
	r.serving.registerHealth(flags)
	r.registerPlanning(flags)
	r.publishing.register(flags)
	return cmd
}

func (r *roles) registerPlanning(flags *pflag.FlagSet) {
	addPeriod(flags, &r.planning.Interval, "audit-interval", time.Minute,
		"time between audit timestamps, and between looks at kinds that cannot be watched and at templates that read the clock")
	flags.IntVar(&r.planning.Shards, "shards", shard.DefaultCount, "how many shards the cluster is hashed into")
	addPeriod(flags, &r.planning.WorkerTimeout, "worker-timeout", 8*time.Second, "how long a silent worker keeps its shards")
	flags.BoolVar(&r.planning.AllowSecrets, "allow-secrets-in-redis", false, "let the contents of Secrets go through Redis, to OPAs or into the inventory")
	flags.BoolVar(&r.elect, "leader-elect", !r.works, "compete for a Lease, so that replicas can run side by side")
	flags.StringVar(&r.election.Namespace, "leader-election-namespace", "", "the Lease's namespace (default: the Pod's)")
	flags.StringVar(&r.election.Name, "leader-election-id", "shardkeeper", "the Lease's name")
	addPeriod(flags, &r.election.LeaseDuration, "leader-elect-lease-duration", 10*time.Second, "how long others wait for a leader that has stopped renewing")
	addPeriod(flags, &r.election.RenewDeadline, "leader-elect-renew-deadline", 7*time.Second, "how long a leader tries to renew before it steps down")
	addPeriod(flags, &r.election.RetryPeriod, "leader-elect-retry-period", time.Second, "time between attempts")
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
	p := newProcess(store, client, r.log.logger(cmd.ErrOrStderr()))
	defer p.close()
	p.log.Info("starting", "role", cmd.Name(), "id", r.id, "version", version())
	r.planning.Compiler = &policy.Compiler{}
	if r.works {
		member := worker.New(worker.Config{ID: r.id, Cluster: client, Probe: p.probe, Ledger: store, Compiler: r.planning.Compiler, Log: p.log, Metrics: p.metrics, CPUTarget: r.cpuTarget})
		p.loops, p.checks = append(p.loops, member.Run), append(p.checks, server.Check{Name: "worker", Err: member.Check})
	}
	if r.coordinates {
		err = r.coordinate(cmd, p)
	} else {
		err = r.serving.serve(cmd.Context(), p, server.NewMux(p.metrics, p.checks), false)
	}
	if err != nil {
		return err
	}
	return p.run(cmd.Context())
}

func (r *roles) openLedger() (*ledger.Ledger, error) {
	switch {
	case r.redis.URL != "":
		r.planning.StartupDelay = workerStartupDelay
		return r.redis.open()
	case !r.coordinates || !r.works:
		return nil, errors.New("--redis-url is required; for one process with no Redis, use: shardkeeper run")
	}
	// This ledger never leaves the process, and no other cluster can share it.
	r.planning.AllowSecrets, r.cluster.NoIdentity = true, true
	return ledger.NewEmbedded(), nil
}

// coordinate adds the coordinator, replication and what serves their results.
func (r *roles) coordinate(cmd *cobra.Command, p *process) error {
	x, err := r.newReplicator(p)
	if err != nil {
		return err
	}
	var views []replication.View
	if x != nil {
		r.planning.Replication, views, p.loops = x, x.settings.AllViews(), append(p.loops, x.loops()...)
	}
	planner, err := r.newCoordinator(cmd, p)
	if err != nil {
		return err
	}
	namespaces := kube.NewNamespaceCache(p.cluster)
	api := server.New(server.Config{Ledger: p.ledger, Namespaces: namespaces.Get, LocalStatus: func() (opas []pool.OPAStatus, problems []finding.Problem) {
		if x != nil {
			opas, problems = x.status()
		}
		if !r.audits {
			problems = append(problems, finding.Note(finding.NoConstraints, finding.Component("policies"), "audit is turned off, so nothing is audited"))
		}
		return opas, problems
	}, Preview: r.newAsker(p).Preview, Log: p.log})
	p.metrics.MustRegister(api.Collector())
	p.loops = append(p.loops, planner.Run, api.Run, namespaces.Run)
	p.checks = append(p.checks, server.Check{Name: "ledger", Err: api.Check}, server.Check{Name: "election", Err: planner.Check})
	if err := r.serving.serveHealth(cmd.Context(), p, x); err != nil || r.sidecar {
		return err
	}

	guard, err := r.serving.guard(p, views)
	if err != nil {
		return err
	}
	mux := server.NewMux(p.metrics, p.checks)
	api.Register(mux, guard)
	if x != nil {
		x.register(mux, guard)
	}
	return r.serving.serve(cmd.Context(), p, mux, true)
}

// newAsker needs the election's settings, as newCoordinator has completed them.
func (r *roles) newAsker(p *process) *preview.Dispatcher {
	asker := &preview.Dispatcher{
		ScopeOptions: preview.ScopeOptions{Excluded: r.policies.excluded, FeedSecrets: r.planning.AllowSecrets},
		Ledger:       p.ledger, Compiler: r.planning.Compiler, Discover: p.cluster.Discover,
	}
	if r.elect {
		asker.Own = []finding.Object{{Group: "coordination.k8s.io", Kind: "Lease", Namespace: r.election.Namespace, Name: r.election.Name}}
	}
	return asker
}

func (r *roles) newCoordinator(cmd *cobra.Command, p *process) (*coordinator.Coordinator, error) {
	config := r.planning
	config.ID, config.Cluster, config.Ledger, config.Log, config.Metrics = r.id, p.cluster, p.ledger, p.log, p.metrics
	config.NoAudit, config.Policy, config.Excluded = !r.audits, r.policies.options, r.policies.excluded
	if paths := r.policies.paths.paths; len(paths) > 0 {
		var err error
		config.Files, err = source.NewFiles(paths, cmd.InOrStdin())
		switch {
		case errors.Is(err, fs.ErrNotExist) && regexp.MustCompile(`^[a-z0-9*,-]+$`).MatchString(r.policies.paths.String()):
			return nil, fmt.Errorf("--policies: %w; if that is kube-mgmt's old flag, write --namespaces=%s", err, r.policies.paths.String())
		case err != nil:
			return nil, fmt.Errorf("--policies: %w", err)
		case !r.audits:
			return nil, errors.New("--policies has no use with --audit=false")
		}
	}
	if r.elect {
		if config.Election = &r.election; r.election.Namespace == "" {
			namespace, _ := os.ReadFile(podNamespaceFile)
			r.election.Namespace = strings.TrimSpace(string(namespace))
		}
	}
	var err error
	if config.Publisher, err = r.publishing.publisher(p, config); err != nil {
		return nil, err
	}
	return coordinator.New(config)
}
