package publish

import (
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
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
	// Audit is false in a pool that only replicates, and so publishes nothing but its problems.
	Audit bool
	// Interval is the time between timestamps on results that have not changed.
	Interval time.Duration

	Status bool
	// Limit is the most violations in one status.
	Limit   int
	Log     string
	Reports string

	Events bool
	// GatekeeperNamespace holds its Connections. It takes the Events, unless InvolvedNamespace sends them to their objects'.
	// It is empty unless it was given.
	GatekeeperNamespace string
	InvolvedNamespace   bool

	ManageCRDs bool
	Writing    writer.Settings
}

// Config holds a Publisher's settings and connections.
type Config struct {
	Settings
	Cluster *kube.Client
	Ledger  *ledger.Ledger
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Publisher holds what outlasts a term. Its tenures must not overlap.
type Publisher struct {
	config      Config
	writeClient *writer.Client
	metrics     *metrics
	announced   announced
	eventQueue  eventQueue
}

// New checks the settings.
func New(config Config) (*Publisher, error) {
	if config.Limit < 0 {
		return nil, errors.New("--constraint-violations-limit must not be below zero")
	}
	channel, err := writer.NewClient(config.Cluster.Write, config.Writing, config.Logger, config.Metrics)
	if err != nil {
		return nil, err
	}
	return &Publisher{config: config, writeClient: channel, metrics: newMetrics(config.Metrics), eventQueue: eventQueue{queue: make(chan *event, maxEvents)}}, nil
}
