// Package service assembles replication for one coordinator process: the Store, the bundle server, the
// pushers, the annotator and the analysis for dynamic replication.
//
// Every replica runs Run and serves the routes of Register. Only the leader runs Lead. Parsing flags,
// electing the leader and listening are left to callers.
package service

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/bundle"
	"github.com/shardkeeper/shardkeeper/internal/replication/dynamic"
	"github.com/shardkeeper/shardkeeper/internal/replication/push"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Config says what to replicate, and to which OPAs.
type Config struct {
	// Settings must have passed Validate.
	Settings *replication.Settings
	// Analyzer is nil without dynamic replication.
	Analyzer *dynamic.Analyzer
	// Sidecar means that the process stands in for kube-mgmt, in an OPA's Pod.
	Sidecar bool

	// OPAURLs and OPAService name the OPAs to push to. With neither, OPAs can only download bundles.
	OPAURLs    []*url.URL
	OPAService *push.Service
	OPAClient  push.ClientConfig
	// LocalURLs means that OPAURLs are this process's own OPAs, so it pushes to them even when it is not the leader.
	LocalURLs bool

	Ledger  *ledger.Ledger
	Cluster *kube.Client
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Service is replication in one process. It implements coordinator.Replication.
type Service struct {
	config    Config
	store     *replication.Store
	statuses  *replication.StatusStore
	bundles   *bundle.Server
	annotator *replication.Annotator
	// local is pushed to by Run, and shared by Lead. Each is nil if it would have no OPAs.
	local, shared *push.Group
	// wasHealthy keeps Healthy true once it has been true.
	wasHealthy atomic.Bool
}

// New registers the metrics, and starts nothing.
func New(config Config) (*Service, error) {
	settings := config.Settings
	// A sidecar that exits would take its OPA's Pod down, so it reports a conflict as a gap instead.
	if err := settings.Conflicts(); err != nil && !config.Sidecar {
		return nil, err
	}
	changed := loop.NewNotifier()
	s := &Service{
		config:   config,
		store:    replication.NewStore(config.Ledger, settings, config.Log),
		statuses: replication.NewStatusStore(config.Ledger, changed),
	}
	s.bundles = bundle.NewServer(s.store, settings.AllViews(), s.statuses, config.Metrics)
	s.annotator = &replication.Annotator{Store: s.store, BundleErrors: s.bundles.LoadErrors, Changed: changed}

	if config.LocalURLs {
		s.local, s.shared = s.newGroup(config.OPAURLs, nil), s.newGroup(nil, config.OPAService)
	} else {
		s.shared = s.newGroup(config.OPAURLs, config.OPAService)
	}
	if groups := slices.DeleteFunc([]*push.Group{s.local, s.shared}, func(g *push.Group) bool { return g == nil }); len(groups) > 0 {
		s.annotator.PushErrors = func(c *replication.ConfigMap) ([]replication.LoadError, bool) { return push.LoadErrors(c, groups) }
	}

	metrics := promauto.With(config.Metrics)
	metrics.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "shardkeeper_configmaps", Help: "Policy and data ConfigMaps that have been found."},
		func() float64 { return float64(len(s.store.Current().ConfigMaps)) })
	metrics.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "shardkeeper_configmap_errors", Help: "Policy and data ConfigMaps with a key that does not load."},
		func() float64 { return float64(s.annotator.ErrorCount()) })

	switch {
	case s.matchesNothing():
		config.Log.Warn("this set-up can match nothing: " +
			"give --replicate for resources, or --namespaces for policies and data in ConfigMaps")
	case config.Sidecar && len(settings.Namespaces) == 0 && (settings.Policies != nil || settings.Data != nil):
		config.Log.Warn("no ConfigMap can match, because --namespaces is empty: name the namespaces, or * for all")
	}
	return s, nil
}

func (s *Service) newGroup(urls []*url.URL, service *push.Service) *push.Group {
	if len(urls) == 0 && service == nil {
		return nil
	}
	return &push.Group{
		URLs: urls, Service: service, Client: s.config.OPAClient,
		Cluster: s.config.Cluster, Store: s.store, Statuses: s.statuses, Log: s.config.Log, Changed: s.annotator.Changed,
	}
}

func (s *Service) matchesNothing() bool {
	return len(s.config.Settings.Resources) == 0 && s.config.Analyzer == nil && !s.config.Settings.ReadsConfigMaps()
}

// Run does the work of every replica until ctx ends. It retries every failure, so it always returns nil.
func (s *Service) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	wg.Go(func() { s.store.Run(ctx) })
	wg.Go(func() { s.statuses.Run(ctx) })
	if s.config.Analyzer != nil {
		wg.Go(func() { s.config.Analyzer.Run(ctx) })
	}
	if s.local != nil {
		wg.Go(func() { s.local.Run(ctx) })
	}
	wg.Wait()
	return nil
}

// Lead does the leader's work until ctx ends.
func (s *Service) Lead(ctx context.Context, term *ledger.Term, w *writer.Writer) {
	var wg sync.WaitGroup
	wg.Go(func() { s.store.SaveLastGood(ctx, term) })
	wg.Go(func() { s.annotator.Run(ctx, w) })
	if s.shared != nil {
		wg.Go(func() { s.shared.Run(ctx) })
	}
	wg.Wait()
}

// Needs tells the planner what to replicate from a cluster, and which streams that takes.
func (s *Service) Needs(catalog object.Catalog) (*pool.Replication, []pool.Stream, []finding.Problem) {
	analysis := dynamic.Result{Resolved: true}
	if s.config.Analyzer != nil {
		analysis = s.config.Analyzer.Result()
	}
	required := s.config.Settings.Resolve(catalog, analysis.Plurals)
	// Flags that were left out by mistake must neither empty an OPA nor make an empty one ready.
	required.Unresolved = !analysis.Resolved || s.matchesNothing()
	return &required.Replication, required.Streams, append(required.Problems, analysis.Problems...)
}

// Views returns the bundles that Register serves.
func (s *Service) Views() []replication.View { return s.config.Settings.AllViews() }

// Status returns the status of each OPA, and the problems that Needs does not report.
func (s *Service) Status() (opas []pool.OPAStatus, problems []finding.Problem) {
	state := s.store.Current()
	problems = slices.Concat(state.Problems, s.bundles.Problems())
	if s.config.Settings.ReadsConfigMaps() && state.Views[replication.DefaultView].Complete() && len(state.ConfigMaps) == 0 {
		problems = append(problems,
			finding.Note(finding.NoMatch, finding.Argument("--namespaces"), "no ConfigMap there is labelled as policy or data"))
	}
	if s.shared != nil {
		problems = append(problems, s.shared.Problems()...)
	}
	for _, entry := range s.statuses.List() {
		opa := entry.OPAStatus
		if opa.Bundle != "" {
			opa = s.bundles.Status(entry)
		}
		opas = append(opas, opa)
		if opa.Gap {
			subject := finding.Subject{Type: finding.SubjectOPA, Name: opa.ID}
			problems = append(problems, finding.Gap(finding.OPAFailed, subject, "%s", opa.Error))
		}
	}
	return opas, problems
}

// Register adds the routes on which OPAs download bundles and report their status. The http.Server
// must have bundle.ConnContext as its ConnContext.
func (s *Service) Register(mux *http.ServeMux, guard *auth.Guard) {
	mux.Handle("GET /bundles/{name}", guard.Require(
		func(r *http.Request) string { return auth.Bundle(r.PathValue("name")) },
		func(w http.ResponseWriter, r *http.Request) { s.bundles.ServeBundle(w, r, r.PathValue("name")) }))
	reports := guard.Authenticated(func(w http.ResponseWriter, r *http.Request, scopes auth.Scopes) {
		s.bundles.ServeStatus(w, r, func(name string) bool { return scopes.Has(auth.Bundle(name)) })
	})
	mux.Handle("POST /status", reports)
	mux.Handle("POST /status/", reports)
}

// Healthy answers kube-mgmt's /health. Charts use that for liveness too, so it is false only until dynamic
// replication has loaded for the first time. s may be nil.
func (s *Service) Healthy() bool {
	if s == nil || s.config.Analyzer == nil || s.wasHealthy.Load() {
		return true
	}
	analysis := s.config.Analyzer.Result()
	if analysis.Resolved && (s.local == nil || s.local.HasResources(analysis.Plurals)) {
		s.wasHealthy.Store(true)
	}
	return s.wasHealthy.Load()
}

// Ready reports whether this process has OPAs of its own, and each has been given everything. s may be nil.
func (s *Service) Ready() bool { return s != nil && s.local != nil && s.local.Ready() }
