package replication

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Builder turns changes of objects into States. It knows nothing of the ledger. Current is safe for
// concurrent use, and the other methods belong to one goroutine.
type Builder struct {
	views []View
	log   *slog.Logger
	state atomic.Pointer[State]

	// sources is keyed by ID.
	sources map[string]*source
	// resolved means that some plan has listed all the sources.
	resolved bool
	// changed and configMapsChanged say what is new since the last State.
	changed, configMapsChanged bool
	// builtSourceIDs holds the sources that the last State had, in order.
	builtSourceIDs []string

	// saved holds the last good texts that an earlier process left in the ledger, by lastGoodName.
	saved      map[string]string
	policies   *moduleStore
	configMaps configMapSet
}

// NewBuilder returns a Builder whose first State is stale and unresolved. With a nil try, the cost of policies is not
// checked, which is safe only in tests.
func NewBuilder(settings *Settings, try TryFunc, log *slog.Logger) *Builder {
	b := &Builder{views: settings.AllViews(), log: log, sources: map[string]*source{}, policies: newModuleStore(try, log)}
	b.state.Store(b.newState(&State{}, true))
	return b
}

// CheckConfigMaps returns the problems that a pool would have with policies and data. configMaps is keyed by source ID.
func CheckConfigMaps(ctx context.Context, sources []pool.Source, configMaps map[string][]object.Raw) ([]finding.Problem, error) {
	b := NewBuilder(&Settings{}, tryInChild(), slog.New(slog.DiscardHandler))
	b.SetSources(&pool.Replication{Sources: sources})
	for id := range b.sources {
		if err := b.Apply(id, configMaps[id]); err != nil {
			return nil, err
		}
	}
	b.Build(ctx, false)
	return finding.SortProblems(b.Current().Problems), ctx.Err()
}

// Current returns the latest State.
func (b *Builder) Current() *State { return b.state.Load() }

// SetSources adds the planned sources. It removes others only if the plan is resolved.
func (b *Builder) SetSources(plan *pool.Replication) {
	planned := map[string]bool{}
	for _, wanted := range plan.Sources {
		id := wanted.ID()
		planned[id] = true
		if b.sources[id] == nil {
			b.sources[id] = &source{documents: map[string]*Document{}, configMaps: map[object.Key]*ConfigMap{}}
			b.changed = true
		}
		b.changed = b.changed || b.sources[id].Optional != wanted.Optional
		b.sources[id].Source = wanted
	}
	if !plan.Unresolved && (!b.resolved || len(b.sources) > len(planned)) {
		maps.DeleteFunc(b.sources, func(id string, _ *source) bool { return !planned[id] })
		b.resolved, b.changed = true, true
	}
}

// Apply takes the changes of one source. The first call for a source, and the first after an error, must have all its objects.
func (b *Builder) Apply(sourceID string, changes []object.Raw) (err error) {
	source := b.sources[sourceID]
	if source.synced && len(changes) == 0 {
		return nil
	}
	b.changed = true
	if source.Role == pool.RoleObjects {
		err = source.applyObjects(changes, b.views)
	} else {
		err = source.applyConfigMaps(changes, b.saved)
		b.configMapsChanged = true
	}
	source.synced = err == nil
	if err != nil {
		clear(source.documents)
		clear(source.configMaps)
	}
	return err
}

func (b *Builder) restoreLastGood(ctx context.Context, saved map[string]string) {
	b.saved = saved
	b.policies.restoreLastGood(ctx, saved)
}

// Build publishes a new State if anything has changed. Once ctx has ended it publishes none, and the
// Builder must not be used again.
func (b *Builder) Build(ctx context.Context, stale bool) {
	last := b.Current()
	if ctx.Err() != nil || (!b.changed && last.BehindLedger == stale) {
		return
	}
	ids := slices.Sorted(maps.Keys(b.sources))
	sourcesChanged := !slices.Equal(ids, b.builtSourceIDs)
	b.builtSourceIDs = ids
	if b.configMapsChanged || sourcesChanged {
		b.loadConfigMaps(ctx, sourcesChanged)
	}
	b.changed, b.configMapsChanged = false, false
	if ctx.Err() != nil {
		return
	}
	next := b.newState(last, stale)
	b.state.Store(next)
	for _, problem := range next.Problems {
		if !slices.Contains(last.Problems, problem) {
			b.log.Warn(string(problem.Severity), "subject", problem.Subject.String(), "problem", problem.Message)
		}
	}
	last.Superseded.at = time.Now()
	close(last.Superseded.done)
}

func (b *Builder) newState(last *State, stale bool) *State {
	next := &State{
		Views: map[string]*Content{}, BehindLedger: stale, Superseded: &SupersededSignal{done: make(chan struct{})},
		ConfigMaps: b.configMaps.all, Problems: b.configMaps.problems, lastGood: b.configMaps.lastGood,
	}
	for _, view := range b.views {
		next.Views[view.Name] = b.contentOf(view, last.Views[view.Name])
	}
	return next
}

// contentOf returns last itself if nothing in the view has changed. last may be nil.
func (b *Builder) contentOf(view View, last *Content) *Content {
	content := &Content{Documents: map[string]*Document{}, Unresolved: !b.resolved}
	if view.Policies {
		content.Policies = b.policies.set
		if last != nil && last.Policies == content.Policies {
			content.Excluded = last.Excluded
		} else {
			_, content.Excluded = view.BundleModules(content.Policies.served())
		}
	}
	if view.Data {
		maps.Copy(content.Documents, b.configMaps.documents)
		content.BrokenKeys = b.configMaps.brokenKeys
	}
	for _, id := range b.builtSourceIDs {
		source := b.sources[id]
		switch _, included := source.filterFor(view); {
		case !included:
		case !source.synced && source.Optional:
			content.Unserved = append(content.Unserved, id)
		case !source.synced:
			content.Unsynced = append(content.Unsynced, id)
		case source.documents[view.Name] != nil:
			content.Documents[id] = source.documents[view.Name]
		}
	}
	if content.equal(last) {
		return last
	}
	return content
}
