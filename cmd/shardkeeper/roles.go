package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/coordinator"
	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/cli/process"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/shard"
	"github.com/shardkeeper/shardkeeper/worker"
)

// roles has the flags of a long-running command, which is a coordinator, a worker or both. wiring.go runs it.
type roles struct {
	coordinates, works bool
	// sidecar means that the process stands in for kube-mgmt.
	sidecar  bool
	compiler *policy.Compiler

	id        string
	cluster   clusterFlags
	redis     redisFlags
	log       logFlags
	providers providerFlags
	serving   process.Serving
	// cpuTarget is for workers, in cores.
	cpuTarget float64
	// dataDir is for an embedded ledger.
	dataDir string

	// The rest are for coordinators.
	audits      bool
	policies    cli.Policies
	replication replicationFlags
	push        pushFlags
	publishing  publishingFlags
	tracking    trackingFlags
	planning    coordinator.Config
	elect       bool
	election    coordinator.Election
}

func newRunCommand(compiler *policy.Compiler) *cobra.Command {
	return newRolesCommand(&roles{coordinates: true, works: true, compiler: compiler}, "run",
		"Audit a cluster and feed OPAs, in one process",
		"Runs a coordinator, a worker and the API in one process, on an embedded ledger unless --redis-url is given.")
}

func newCoordinatorCommand(compiler *policy.Compiler) *cobra.Command {
	return newRolesCommand(&roles{coordinates: true, compiler: compiler}, "coordinator",
		"Plan a pool's work, and serve its API and bundles",
		"The elected coordinator follows policies, assigns shards to workers and pushes to OPAs. "+
			"Every replica serves the API and bundles.")
}

func newWorkerCommand(compiler *policy.Compiler) *cobra.Command {
	return newRolesCommand(&roles{works: true, compiler: compiler}, "worker",
		"Read and audit a share of a cluster",
		"A worker reads the shards that the leader gives it. What to audit and replicate comes from the leader.")
}

func newRolesCommand(r *roles, name, short, long string) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Long: long, Args: cobra.NoArgs, Version: version(),
		RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&r.id, "id", "", "this process's name in the pool (default: the host name and a random suffix)")
	flags.StringVar(&r.serving.Listen, "listen", client.DefaultAddress, "the `address` to serve on")
	flags.StringVar(&r.serving.CertFile, "tls-cert-file", "",
		"a PEM `file` with the certificate to serve with; it is reloaded when it changes")
	flags.StringVar(&r.serving.KeyFile, "tls-key-file", "", "a PEM `file` with its key")
	r.cluster.register(flags)
	r.log.register(flags)
	r.providers.register(flags)
	if r.coordinates && r.works {
		r.redis.register(flags, "(default: an embedded ledger)")
		flags.StringVar(&r.dataDir, "data-dir", "",
			"a `folder` in which the embedded ledger keeps findings, first-seen times, history and trend across restarts")
	} else {
		r.redis.register(flags, "(required)")
	}
	if !r.coordinates {
		settings.AddCores(flags, &r.cpuTarget, "cpu-target", worker.DefaultCPUTarget,
			"the CPU that a worker is meant to use on average; shardkeeper_workers_wanted counts in these")
		return cmd
	}
	flags.BoolVar(&r.audits, "audit", true, "audit the cluster; turn it off in a pool that only replicates")
	addPolicyFlags(cmd, &r.policies, "(default: the cluster's)")
	r.replication.register(flags)
	r.push.register(flags)
	flags.StringArrayVar(&r.serving.Grants, "grant", nil,
		"who may do what: api=WHO, preview=WHO or bundle:NAME=WHO, with WHO as token-file:PATH or serviceaccount:NAMESPACE/NAME; "+
			"api=rbac shows every Kubernetes user the findings on what they may list")
	flags.StringSliceVar(&r.serving.Audiences, "token-audience", nil,
		"audiences that ServiceAccount tokens may be for (default: the API server's)")
	flags.BoolVar(&r.serving.AllowUnauthenticated, "allow-unauthenticated", false,
		"serve findings and bundles with no --grant beyond loopback, or under any Host")
	r.registerHealthEndpoint(flags)
	r.registerPlanning(flags)
	r.publishing.register(flags)
	r.tracking.register(flags)
	return cmd
}

func (r *roles) registerPlanning(flags *pflag.FlagSet) {
	settings.AddDuration(flags, &r.planning.Interval, "audit-interval", time.Minute,
		"time between audit timestamps, and between looks at kinds that cannot be watched and at templates that read the clock")
	flags.IntVar(&r.planning.Shards, "shards", shard.DefaultCount, "how many shards the cluster is hashed into")
	settings.AddDuration(flags, &r.planning.WorkerTimeout, "worker-timeout", 8*time.Second, "how long a silent worker keeps its shards")
	flags.BoolVar(&r.planning.AllowSecrets, "allow-secrets-in-redis", false,
		"let the contents of Secrets go through Redis, to OPAs, into the inventory or into partitions")
	flags.BoolVar(&r.elect, "leader-elect", !r.works, "compete for a Lease, so that replicas can run side by side")
	flags.StringVar(&r.election.Namespace, "leader-election-namespace", "", "the Lease's namespace (default: the Pod's)")
	flags.StringVar(&r.election.Name, "leader-election-id", "shardkeeper", "the Lease's name")
	settings.AddDuration(flags, &r.election.LeaseDuration, "leader-elect-lease-duration", 10*time.Second,
		"how long others wait for a leader that has stopped renewing")
	settings.AddDuration(flags, &r.election.RenewDeadline, "leader-elect-renew-deadline", 7*time.Second,
		"how long a leader tries to renew before it steps down")
	settings.AddDuration(flags, &r.election.RetryPeriod, "leader-elect-retry-period", time.Second, "time between attempts")
}

func (r *roles) registerHealthEndpoint(flags *pflag.FlagSet) {
	flags.StringVar(&r.serving.HealthEndpoint, "health-endpoint", "", "an `address` for /health, /ready and /metrics alone, without TLS")
}
