package push

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/url"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// statusTTL is how long an OPA is shown after its pusher has stopped.
const statusTTL = 3 * time.Second

// Group runs a pusher for each OPA at some URLs, and for each behind a Service.
type Group struct {
	URLs []*url.URL
	// Service may be nil.
	Service *Service

	Client   ClientConfig
	Cluster  *kube.Client
	Store    replication.StateReader
	Statuses *replication.StatusStore
	Log      *slog.Logger
	// Changed is notified after each round of each pusher.
	Changed loop.Notifier

	mu       sync.Mutex
	running  map[string]*runningPusher
	problems []finding.Problem
}

type runningPusher struct {
	*pusher
	stop context.CancelFunc
}

// Run pushes to the OPAs until ctx ends. It may be called again afterwards.
func (g *Group) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer g.setTargets(ctx, nil, nil, &wg)
	endpointsChanged := loop.NewNotifier()
	var endpoints *kube.Informer
	if g.Service != nil {
		endpoints = g.Cluster.NewInformer(ctx, g.Service.target(), endpointsChanged)
		defer endpoints.Close()
	}
	var findErrors loop.ErrorTracker
	for ; ctx.Err() == nil; endpointsChanged.Wait(ctx, pool.HeartbeatInterval) {
		targets := g.URLs
		var problems []finding.Problem
		if endpoints != nil {
			found, err := g.Service.urls(endpoints.Snapshot())
			targets = slices.Concat(targets, found)
			findErrors.Set(g.Log, "finding the OPAs of a Service", err)
			if err != nil {
				subject := finding.Subject{Type: finding.SubjectService, Name: g.Service.Key.String()}
				problems = append(problems, finding.Note(finding.OPAFailed, subject, "%v", err))
				// Listing the Service as a failing OPA makes the same alert fire.
				g.Statuses.Put(pool.OPAStatus{ID: subject.String(), Error: err.Error()}, statusTTL)
			}
		}
		g.setTargets(ctx, targets, problems, &wg)
		for _, p := range g.pushers() {
			g.Statuses.Put(p.status(), statusTTL)
		}
	}
}

// setTargets starts a pusher for each new OPA, and stops those of the OPAs that are gone.
func (g *Group) setTargets(ctx context.Context, targets []*url.URL, problems []finding.Problem, wg *sync.WaitGroup) {
	g.mu.Lock()
	defer g.mu.Unlock()
	next := map[string]*runningPusher{}
	for _, target := range targets {
		key := target.String()
		next[key] = cmp.Or(next[key], g.running[key])
		if next[key] == nil {
			ctx, stop := context.WithCancel(ctx)
			p := newPusher(target, g.Client, g.Store, g.Changed, g.Log)
			wg.Go(func() { p.run(ctx) })
			next[key] = &runningPusher{pusher: p, stop: stop}
		}
	}
	for key, running := range g.running {
		if next[key] == nil {
			running.stop()
		}
	}
	g.running, g.problems = next, problems
}

func (g *Group) pushers() (ordered []*pusher) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(g.running)) {
		ordered = append(ordered, g.running[key].pusher)
	}
	return ordered
}

// Problems says why the Service's OPAs cannot be found, if they cannot.
func (g *Group) Problems() []finding.Problem {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.problems
}

// all reports whether there are OPAs, and the last round of each passes a test.
func (g *Group) all(test func(*roundResult) bool) bool {
	pushers := g.pushers()
	return len(pushers) > 0 && !slices.ContainsFunc(pushers, func(p *pusher) bool { return !test(p.result.Load()) })
}

// Ready reports whether there are OPAs, and each has been given everything.
func (g *Group) Ready() bool {
	return g.all(func(r *roundResult) bool { return r.ready && r.err == nil })
}

// HasResources reports whether there are OPAs, and each has been given the resources with these plurals.
func (g *Group) HasResources(plurals []string) bool {
	named := func(id string) bool { return replication.IsResource(id) && slices.Contains(plurals, path.Base(id)) }
	return g.all(func(r *roundResult) bool {
		return r.content != nil && !r.content.Unresolved && !slices.ContainsFunc(r.content.Unsynced, named)
	})
}

// LoadErrors returns the errors of the first OPA in the groups that has rejected part of a ConfigMap.
// known is false until some OPA has been sent the ConfigMap's current version.
func LoadErrors(c *replication.ConfigMap, groups []*Group) (loadErrs []replication.LoadError, known bool) {
	for _, g := range groups {
		for _, p := range g.pushers() {
			found, sent := p.result.Load().loadErrors(c)
			if sent && len(found) > 0 {
				return found, true
			}
			known = known || sent
		}
	}
	return nil, known
}
