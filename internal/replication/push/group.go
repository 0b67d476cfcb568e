package push

import (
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

// Group is a group of OPAs: those at fixed URLs, or those behind a Service.
type Group struct {
	URLs []*url.URL
	// Service may be nil.
	Service *Service

	Client   ClientConfig
	Cluster  *kube.Client
	Store    *replication.Store
	Statuses *replication.StatusStore
	Log      *slog.Logger
	// Changed rings after each round of each pusher.
	Changed loop.Notifier

	mu       sync.Mutex
	running  map[string]runningPusher
	problems []finding.Problem
}

type runningPusher struct {
	*pusher
	stop context.CancelFunc
}

// Run feeds the OPAs until ctx ends. It may be called again afterwards.
func (g *Group) Run(ctx context.Context) {
	var pushers sync.WaitGroup
	defer pushers.Wait()
	defer g.setTargets(ctx, nil, nil, &pushers)
	moved := loop.NewNotifier()
	var endpoints *kube.Informer
	if g.Service != nil {
		endpoints = g.Cluster.NewInformer(ctx, g.Service.target(), moved)
		defer endpoints.Close()
	}
	var trouble loop.ErrorTracker
	for next := true; next; next = moved.Wait(ctx, pool.HeartbeatInterval) {
		targets := g.URLs
		var problems []finding.Problem
		if endpoints != nil {
			found, err := g.Service.urls(endpoints.Snapshot())
			if trouble.Set(g.Log, "finding the OPAs of a Service", err); err != nil {
				problems = append(problems, finding.Note(finding.OPAFailed, finding.Subject{Type: finding.SubjectService, Name: g.Service.Key.String()}, "%v", err))
				// OPAs that cannot be found are not fed, which must show where a failing one would.
				g.Statuses.Put(pool.OPAStatus{ID: "Service " + g.Service.Key.String(), Error: err.Error()}, statusTTL)
			}
			targets = slices.Concat(targets, found)
		}
		g.setTargets(ctx, targets, problems, &pushers)
		for _, p := range g.pushers() {
			g.Statuses.Put(p.status(), statusTTL)
		}
	}
}

func (g *Group) setTargets(ctx context.Context, targets []*url.URL, problems []finding.Problem, pushers *sync.WaitGroup) {
	g.mu.Lock()
	defer g.mu.Unlock()
	kept := map[string]runningPusher{}
	for _, target := range targets {
		key := target.String()
		if _, repeated := kept[key]; repeated {
			continue
		}
		running, found := g.running[key]
		if delete(g.running, key); !found {
			ctx, stop := context.WithCancel(ctx)
			running = runningPusher{pusher: newPusher(target, g.Client, g.Store, g.Changed, g.Log), stop: stop}
			pushers.Go(func() { running.run(ctx) })
		}
		kept[key] = running
	}
	for _, gone := range g.running {
		gone.stop()
	}
	g.running, g.problems = kept, problems
}

func (g *Group) pushers() []runningPusher {
	g.mu.Lock()
	defer g.mu.Unlock()
	var ordered []runningPusher
	for _, key := range slices.Sorted(maps.Keys(g.running)) {
		ordered = append(ordered, g.running[key])
	}
	return ordered
}

// Problems says what keeps the Fleet from finding its OPAs.
func (g *Group) Problems() []finding.Problem {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.problems
}

// Ready reports whether there are OPAs, and each has been given everything.
func (g *Group) Ready() bool {
	pushers := g.pushers()
	return len(pushers) > 0 && !slices.ContainsFunc(pushers, func(p runningPusher) bool {
		o := p.result.Load()
		return !o.ready || o.err != nil
	})
}

// HasResources reports whether each OPA has been given the resources with these plurals.
func (g *Group) HasResources(plurals []string) bool {
	named := func(id string) bool { return replication.IsResource(id) && slices.Contains(plurals, path.Base(id)) }
	pushers := g.pushers()
	return len(pushers) > 0 && !slices.ContainsFunc(pushers, func(p runningPusher) bool {
		content := p.result.Load().content
		return content == nil || content.Unresolved || slices.ContainsFunc(content.Unsynced, named)
	})
}

// LoadErrors returns what the OPAs have against a ConfigMap as it is now. known is false
// until one of them has been given it.
func (g *Group) LoadErrors(c *replication.ConfigMap) (loadErrs []replication.LoadError, known bool) {
	for _, p := range g.pushers() {
		found, tried := p.result.Load().loadErrors(c)
		if known = known || tried; tried && len(found) > 0 {
			return found, true
		}
	}
	return nil, known
}

// LoadErrors returns the errors of the first OPA in the groups that has rejected part of a ConfigMap.
// known is false until some OPA has been sent the ConfigMap's current version.
func LoadErrors(c *replication.ConfigMap, groups []*Group) (loadErrs []replication.LoadError, known bool) {
	for _, g := range groups {
		found, tried := g.LoadErrors(c)
		if len(found) > 0 {
			return found, true
		}
		known = known || tried
	}
	return nil, known
}

func (o *roundResult) loadErrors(c *replication.ConfigMap) (loadErrs []replication.LoadError, tried bool) {
	if o.content == nil {
		return nil, false
	}
	if c.Role == pool.RoleData {
		if r, refused := o.rejected[c.DocumentID()]; refused {
			loadErrs = append(loadErrs, replication.LoadError{Code: replication.InvalidParameter, Message: r.err.Error()})
		}
		return loadErrs, len(c.LoadErrors) > 0 || c.IsIn(o.content)
	}
	for _, key := range c.Keys() {
		v, found := o.policyResults[c.PolicyID(key)]
		if !found || v.text != c.Text(key) {
			return nil, false
		}
		if v.loadErr != nil {
			loadErrs = append(loadErrs, *v.loadErr)
		}
	}
	return loadErrs, true
}
