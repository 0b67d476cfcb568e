// Package coordinator elects a pool's leader, and runs the leader's loop.
//
// In each round the leader reads the ledger, passes that and the current policies to package planner, and writes
// the result. A Lease does not fence, so every write is made under a term that the ledger checks. Losing the Lease
// stops only the leader's work: workers go on with the shards that they have.
package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
)

// maxShards keeps a plan's fences within one short script, and the scores in a partition's log exact.
const maxShards = 4096

// Config holds a coordinator's settings and connections.
type Config struct {
	ID      string
	Cluster *kube.Client
	Ledger  *ledger.Ledger
	Log     *slog.Logger
	Metrics prometheus.Registerer

	// Files holds the policies. If it is nil, they are read from the cluster. Exemptions are read from both.
	Files *source.Files
	// NoAudit leaves policies unread, in a pool that only replicates.
	NoAudit bool
	Policy  policy.Options
	// Compiler may be shared with a worker in the same process.
	Compiler *policy.Compiler
	Excluded audit.Exclusions
	// Interval is --audit-interval: how often to recheck what cannot be watched.
	Interval time.Duration

	// Publisher puts the results in the cluster, the log and the metrics.
	Publisher *publish.Publisher
	// Replication is nil when nothing is replicated.
	Replication Replication
	// AllowSecrets lets the contents of Secrets into the ledger.
	AllowSecrets bool

	Shards int
	// WorkerTimeout is how long a worker keeps its shards after its last heartbeat.
	WorkerTimeout time.Duration
	// StartupDelay is how long the first assignment waits for more workers to join.
	StartupDelay time.Duration
	// Election is nil to lead without a Lease.
	Election *Election
}

// Replication is the leader's part in feeding OPAs.
type Replication interface {
	// Needs says what to replicate from a cluster, and from which streams.
	Needs(catalog object.Catalog) (*pool.Replication, []pool.Stream, []finding.Problem)
	// Lead runs the parts of replication that only the leader may run, until ctx ends.
	Lead(ctx context.Context, term *ledger.Term, w *writer.Writer)
}

// Coordinator is one replica.
type Coordinator struct {
	config  Config
	metrics metrics
	// elector is nil without an Election.
	elector *elector
}

// New checks the settings.
func New(config Config) (*Coordinator, error) {
	switch {
	case config.Shards < 1 || config.Shards > maxShards:
		return nil, fmt.Errorf("--shards is %d, but must be from 1 to %d", config.Shards, maxShards)
	case config.WorkerTimeout < pool.LivenessTimeout:
		return nil, fmt.Errorf("--worker-timeout is %s, but must be at least %s, which is five heartbeats",
			config.WorkerTimeout, pool.LivenessTimeout)
	case config.Interval <= 0:
		return nil, errors.New("--audit-interval must be above zero")
	}
	c := &Coordinator{config: config, metrics: newMetrics(config.Metrics)}
	if config.Election == nil {
		return c, nil
	}
	var err error
	c.elector, err = newElector(config)
	return c, err
}

// Run takes part in the election, and leads while it holds the Lease. It retries every failure, and returns nil when ctx ends.
func (c *Coordinator) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if c.elector == nil {
			c.lead(ctx)
		} else {
			c.elector.campaign(ctx, c.lead)
		}
	}
	return nil
}
