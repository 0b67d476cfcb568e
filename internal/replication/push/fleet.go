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

// postingLife is how long an OPA is shown after its pusher has stopped.
const postingLife = 3 * time.Second

// Fleet is a group of OPAs: those at fixed URLs, or those behind a Service.
type Fleet struct {
	URLs []*url.URL
	// Service may be nil.
	Service *Service

	Access  Access
	Cluster *kube.Client
	Store   *replication.Store
	Board   *replication.Board
	Log     *slog.Logger
	// Changed rings after each round of each pusher.
	Changed loop.Bell

	mu      sync.Mutex
	running map[string]runningPusher
	problem []finding.Problem
}

type runningPusher struct {
	*pusher
	stop context.CancelFunc
}

// Run feeds the OPAs until ctx ends. It may be called again afterwards.
func (f *Fleet) Run(ctx context.Context) {
	var pushers sync.WaitGroup
	defer pushers.Wait()
	defer f.keep(ctx, nil, nil, &pushers)
	moved := loop.NewBell()
	var endpoints *kube.Mirror
	if f.Service != nil {
		endpoints = f.Cluster.NewMirror(ctx, f.Service.target(), moved)
		defer endpoints.Close()
	}
	var trouble loop.Trouble
	for next := true; next; next = moved.Wait(ctx, pool.Heartbeat) {
		targets := f.URLs
		var problems []finding.Problem
		if endpoints != nil {
			found, err := f.Service.urls(endpoints.Look())
			if trouble.Set(f.Log, "finding the OPAs of a Service", err); err != nil {
				problems = append(problems, finding.Note(finding.OPAFailed, finding.Subject{Type: finding.SubjectService, Name: f.Service.Key.String()}, "%v", err))
				// OPAs that cannot be found are not fed, which must show where a failing one would.
				f.Board.Post(pool.OPA{ID: "Service " + f.Service.Key.String(), Error: err.Error()}, postingLife)
			}
			targets = slices.Concat(targets, found)
		}
		f.keep(ctx, targets, problems, &pushers)
		for _, p := range f.pushers() {
			f.Board.Post(p.status(), postingLife)
		}
	}
}

func (f *Fleet) keep(ctx context.Context, targets []*url.URL, problems []finding.Problem, pushers *sync.WaitGroup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := map[string]runningPusher{}
	for _, target := range targets {
		key := target.String()
		if _, repeated := kept[key]; repeated {
			continue
		}
		running, found := f.running[key]
		if delete(f.running, key); !found {
			ctx, stop := context.WithCancel(ctx)
			running = runningPusher{pusher: newPusher(target, f.Access, f.Store, f.Changed, f.Log), stop: stop}
			pushers.Go(func() { running.run(ctx) })
		}
		kept[key] = running
	}
	for _, gone := range f.running {
		gone.stop()
	}
	f.running, f.problem = kept, problems
}

func (f *Fleet) pushers() []runningPusher {
	f.mu.Lock()
	defer f.mu.Unlock()
	var ordered []runningPusher
	for _, key := range slices.Sorted(maps.Keys(f.running)) {
		ordered = append(ordered, f.running[key])
	}
	return ordered
}

// Problems says what keeps the Fleet from finding its OPAs.
func (f *Fleet) Problems() []finding.Problem {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.problem
}

// Whole reports whether there are OPAs, and each has been given everything.
func (f *Fleet) Whole() bool {
	pushers := f.pushers()
	return len(pushers) > 0 && !slices.ContainsFunc(pushers, func(p runningPusher) bool {
		o := p.outcome.Load()
		return !o.ready || o.err != nil
	})
}

// HasResources reports whether each OPA has been given the resources with these plurals.
func (f *Fleet) HasResources(plurals []string) bool {
	named := func(id string) bool { return replication.IsResource(id) && slices.Contains(plurals, path.Base(id)) }
	pushers := f.pushers()
	return len(pushers) > 0 && !slices.ContainsFunc(pushers, func(p runningPusher) bool {
		content := p.outcome.Load().content
		return content == nil || content.Unresolved || slices.ContainsFunc(content.Missing, named)
	})
}

// Verdict returns what the OPAs have against a ConfigMap as it is now. known is false
// until one of them has been given it.
func (f *Fleet) Verdict(c *replication.ConfigMap) (faults []replication.Fault, known bool) {
	for _, p := range f.pushers() {
		found, tried := p.outcome.Load().verdict(c)
		if known = known || tried; tried && len(found) > 0 {
			return found, true
		}
	}
	return nil, known
}

func (o *outcome) verdict(c *replication.ConfigMap) (faults []replication.Fault, tried bool) {
	if o.content == nil {
		return nil, false
	}
	if c.Role == pool.RoleData {
		if r, refused := o.refused[c.PartID()]; refused {
			faults = append(faults, replication.Fault{Code: replication.InvalidParameter, Message: r.err.Error()})
		}
		return faults, len(c.Faults) > 0 || c.IsIn(o.content)
	}
	for _, key := range c.Keys() {
		v, found := o.verdicts[c.PolicyID(key)]
		if !found || v.text != c.Text(key) {
			return nil, false
		}
		if v.fault != nil {
			faults = append(faults, *v.fault)
		}
	}
	return faults, true
}
