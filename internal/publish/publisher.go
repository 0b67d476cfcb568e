package publish

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/export"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// The values of Settings.Log.
const (
	LogNew  = "new"
	LogAll  = "all"
	LogNone = "none"
)

// The values of Settings.Reports.
const (
	NoReports   = "none"
	OpenReports = "openreports"
	WGPolicy    = "wgpolicy"
)

// Settings say what is published.
type Settings struct {
	// Audit is false in a pool that only replicates. It then publishes only the leader status.
	Audit bool
	// Interval is how often the timestamp of an unchanged result is renewed.
	Interval time.Duration

	Status bool
	// Limit is the maximum number of violations in one status.
	Limit   int
	Log     string
	Reports string

	Events bool
	// GatekeeperNamespace is empty unless it was given. Connections are looked for there.
	GatekeeperNamespace string
	// EventNamespace is where Events are created, unless InvolvedNamespace puts each in the namespace of its object. If it is
	// empty, Gatekeeper's namespace is used.
	EventNamespace    string
	InvolvedNamespace bool

	Export export.Settings

	ManageCRDs bool
	Writing    writer.Settings
}

// ReportKinds returns the kinds that the cluster must serve for these settings.
func (s Settings) ReportKinds() []object.Kind {
	if !s.Status || s.Reports == NoReports {
		return nil
	}
	namespaced, clustered := reportKinds(s.Reports)
	return []object.Kind{namespaced, clustered}
}

// UnusedReportKinds returns the kinds that other values of Reports write.
func (s Settings) UnusedReportKinds() (kinds []object.Kind) {
	for _, standard := range []string{OpenReports, WGPolicy} {
		if s.Status && standard != s.Reports {
			namespaced, clustered := reportKinds(standard)
			kinds = append(kinds, namespaced, clustered)
		}
	}
	return kinds
}

// Config holds a Publisher's settings and connections.
type Config struct {
	Settings
	Cluster *kube.Client
	Ledger  *ledger.Ledger
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Policies gives Reports their severities, owners and exemptions.
	Policies *pool.PolicyCache
	Tasks    []Task
}

// Task is other work that the leader does with the findings.
type Task interface {
	// Lead runs for one term, until ctx ends.
	Lead(ctx context.Context, term *ledger.Term)
	// AddStatus is called concurrently with Lead.
	AddStatus(*pool.LeaderStatus)
}

// Publisher holds the state that outlasts a leadership term. Only one of its TermPublishers may run at a time.
type Publisher struct {
	config      Config
	writeClient *writer.Client
	metrics     *metrics
	announced   announced
	eventQueue  eventQueue
	connection  *export.Follower
}

// New returns an error if the settings are invalid.
func New(config Config) (*Publisher, error) {
	if config.Limit < 0 {
		return nil, errors.New("--constraint-violations-limit must not be below zero")
	}
	writeClient, err := writer.NewClient(config.Cluster.Write, config.Writing, config.Logger, config.Metrics)
	if err != nil {
		return nil, err
	}
	return &Publisher{
		config: config, writeClient: writeClient, metrics: newMetrics(config.Metrics),
		eventQueue: eventQueue{waiting: make(chan *event, maxEvents)},
		connection: &export.Follower{
			Settings: config.Export, Namespace: cmp.Or(config.GatekeeperNamespace, policy.DefaultNamespace), Cluster: config.Cluster,
		},
	}, nil
}

// FollowConnection blocks until ctx ends. If the export is on, it must run whether or not this process leads.
func (p *Publisher) FollowConnection(ctx context.Context) { p.connection.Run(ctx) }
