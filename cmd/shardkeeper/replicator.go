package main

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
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

// replicator wires the parts of replication into a coordinator's process.
type replicator struct {
	settings *replication.Settings
	// analyzer is nil without dynamic replication.
	analyzer  *dynamic.Analyzer
	store     *replication.Store
	board     *replication.StatusStore
	bundles   *bundle.Server
	annotator *replication.Annotator
	// own is fed by this process whether or not it leads, and shared by the leader.
	own, shared []*push.Group
	loaded      atomic.Bool
}

// newReplicator returns nil when nothing is replicated.
func (r *roles) newReplicator(p *process) (*replicator, error) {
	if !r.sidecar && !r.replication.given() && !r.push.given() {
		return nil, nil
	}
	settings, err := r.replication.settings(r.planning.AllowSecrets)
	if err != nil {
		return nil, err
	}
	// A sidecar that exits would take its OPA's Pod down. It reports a gap instead.
	if err := settings.Conflicts(); err != nil && !r.sidecar {
		return nil, err
	}
	x := &replicator{settings: settings, store: replication.NewStore(p.ledger, settings, p.log), board: replication.NewStatusStore(p.ledger)}
	if x.analyzer, err = r.replication.analyzer(settings, r.sidecar, p.log); err != nil {
		return nil, err
	}
	x.bundles = bundle.NewServer(x.store, settings.AllViews(), x.board, p.metrics)
	x.annotator = &replication.Annotator{Store: x.store, Changed: loop.NewNotifier()}
	p.metrics.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "shardkeeper_configmaps", Help: "Policy and data ConfigMaps that have been found."},
		func() float64 { return float64(len(x.store.Current().ConfigMaps)) }))
	p.metrics.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "shardkeeper_configmap_errors", Help: "Policy and data ConfigMaps with a key that does not load."},
		func() float64 { return float64(x.annotator.ErrorCount()) }))
	switch {
	case x.matchesNothing():
		p.log.Warn("this set-up can match nothing: give --replicate for resources, or --namespaces for policies and data in ConfigMaps")
	case r.sidecar && len(settings.Namespaces) == 0 && (settings.Policies != nil || settings.Data != nil):
		p.log.Warn("no ConfigMap can match, because --namespaces is empty: name the namespaces, or * for all")
	}
	return x, r.addFleets(x, p)
}

func (x *replicator) matchesNothing() bool {
	return len(x.settings.Resources) == 0 && x.analyzer == nil && !x.settings.ReadsConfigMaps()
}

func (r *roles) addFleets(x *replicator, p *process) error {
	urls, service, err := r.push.targets()
	if err != nil {
		return err
	}
	reach, err := r.push.access()
	if err != nil || !r.push.given() {
		return err
	}
	newFleet := func() *push.Group {
		return &push.Group{Client: reach, Cluster: p.cluster, Store: x.store, Statuses: x.board, Log: p.log, Changed: x.annotator.Changed}
	}
	if r.works && len(urls) > 0 {
		x.own = append(x.own, newFleet())
		x.own[0].URLs, urls = urls, nil
	}
	if len(urls) > 0 || service != nil {
		x.shared = append(x.shared, newFleet())
		x.shared[0].URLs, x.shared[0].Service = urls, service
	}
	x.annotator.PushErrors = func(c *replication.ConfigMap) (faults []replication.LoadError, known bool) {
		for _, fleet := range slices.Concat(x.own, x.shared) {
			found, tried := fleet.LoadErrors(c)
			if known = known || tried; len(faults) == 0 {
				faults = found
			}
		}
		return faults, known
	}
	return nil
}

func (x *replicator) loops() []func(context.Context) {
	loops := []func(context.Context){x.store.Run, x.board.Run}
	if x.analyzer != nil {
		loops = append(loops, x.analyzer.Run)
	}
	for _, fleet := range x.own {
		loops = append(loops, fleet.Run)
	}
	return loops
}

func (x *replicator) Needs(catalog object.Catalog) (*pool.Replication, []pool.Stream, []finding.Problem) {
	analysis := dynamic.Result{Resolved: true}
	if x.analyzer != nil {
		analysis = x.analyzer.Result()
	}
	needs := x.settings.Resolve(catalog, analysis.Plurals)
	// Flags that were left out by mistake must neither empty an OPA nor make an empty one ready.
	needs.Unresolved = !analysis.Resolved || x.matchesNothing()
	return &needs.Replication, needs.Streams, append(needs.Problems, analysis.Problems...)
}

func (x *replicator) Lead(ctx context.Context, term *ledger.Term, w *writer.Writer) {
	var duties sync.WaitGroup
	duties.Go(func() { x.store.SaveLastGood(ctx, term) })
	duties.Go(func() { x.annotator.Run(ctx, w) })
	for _, fleet := range x.shared {
		duties.Go(func() { fleet.Run(ctx) })
	}
	duties.Wait()
}

// status returns the OPAs, and the problems that the plan does not have.
func (x *replicator) status() ([]pool.OPAStatus, []finding.Problem) {
	state := x.store.Current()
	problems := slices.Concat(state.Problems, x.bundles.Problems())
	if x.settings.ReadsConfigMaps() && state.Views[replication.DefaultView].Complete() && len(state.ConfigMaps) == 0 {
		problems = append(problems, finding.Note(finding.NoMatch, finding.Argument("--namespaces"), "no ConfigMap there is labelled as policy or data"))
	}
	for _, fleet := range x.shared {
		problems = append(problems, fleet.Problems()...)
	}
	var opas []pool.OPAStatus
	for _, posting := range x.board.List() {
		if posting.Bundle != "" {
			posting.OPAStatus = x.bundles.Status(posting)
		}
		if opas = append(opas, posting.OPAStatus); posting.Gap {
			problems = append(problems, finding.Gap(finding.OPAFailed, finding.Subject{Type: finding.SubjectOPA, Name: posting.ID}, "%s", posting.Error))
		}
	}
	return opas, problems
}

func (x *replicator) register(mux *http.ServeMux, guard *auth.Guard) {
	mux.Handle("GET /bundles/{name}", guard.Require(
		func(r *http.Request) string { return auth.Bundle(r.PathValue("name")) },
		func(w http.ResponseWriter, r *http.Request) { x.bundles.ServeBundle(w, r, r.PathValue("name")) }))
	reports := guard.Authenticated(func(w http.ResponseWriter, r *http.Request, scopes auth.Scopes) {
		x.bundles.ServeStatus(w, r, func(name string) bool { return scopes.Has(auth.Bundle(name)) })
	})
	mux.Handle("POST /status", reports)
	mux.Handle("POST /status/", reports)
}

// healthy is kube-mgmt's /health, which charts use for liveness too: it fails only until
// dynamic replication has first loaded. It is safe on a nil replicator.
func (x *replicator) healthy() bool {
	if x == nil || x.analyzer == nil || x.loaded.Load() {
		return true
	}
	analysis := x.analyzer.Result()
	loaded := analysis.Resolved && !slices.ContainsFunc(x.own, func(f *push.Group) bool { return !f.HasResources(analysis.Plurals) })
	x.loaded.Store(loaded)
	return loaded
}

// whole reports whether the OPAs that this process alone feeds have been given everything.
func (x *replicator) whole() bool { return x != nil && len(x.own) > 0 && x.own[0].Ready() }
