package push

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// roundResult is what a pusher publishes after each round. It must not be changed.
type roundResult struct {
	// content is what the OPA has, apart from what it has rejected. It is nil unless the round succeeded.
	content *replication.Content
	// superseded belongs to the last State that was pushed. Its age is the OPA's lag.
	superseded *replication.SupersededSignal
	revision   string
	// ready stays true until the OPA restarts. complete is false again while it has no version of something new.
	ready, complete bool
	missing         []string
	rejected        map[string]rejection
	policyResults   map[string]policyResult
	err             error
}

func (p *pusher) storeResult(state *replication.State, err error) {
	last := p.result.Load()
	next := &roundResult{superseded: last.superseded, revision: last.revision, ready: p.ready, complete: p.ready, err: err}
	switch {
	case err == nil:
		content := state.Views[replication.DefaultView]
		next = &roundResult{
			content: content, superseded: state.Superseded, revision: string(object.Sum([]byte(p.marker))[:12]),
			ready: p.ready, missing: p.missingItems(), rejected: maps.Clone(p.data.rejected), policyResults: p.policies.results,
		}
		neverSent := func(id string) bool { return replication.IsResource(id) && p.data.digests[id] == "" }
		next.complete = p.ready && len(next.missing) == 0 && !slices.ContainsFunc(content.Unsynced, neverSent)
	case errors.Is(err, errOtherWriter):
		next.superseded, next.err = state.Superseded, nil
	}
	p.result.Store(next)
	if !errors.Is(err, errMarkerChanged) {
		p.pushErrors.Set(p.log, "pushing to an OPA", next.problem())
	}
	p.changed.Notify()
}

// missingItems names the policies and data of which the OPA has no version at all.
func (p *pusher) missingItems() (names []string) {
	for _, id := range p.policies.absent {
		names = append(names, "the policy "+id)
	}
	for key, value := range p.data.kept {
		if value == nil {
			names = append(names, "the data key "+key.String())
		}
	}
	for id := range p.data.rejected {
		if p.data.digests[id] == "" {
			names = append(names, "data"+replication.Pointer(pathOf(id)))
		}
	}
	slices.Sort(names)
	return names
}

// problem returns the most serious error: that of the round, else a rejected resource, else rejected or missing keys.
func (r *roundResult) problem() error {
	switch {
	case r.err != nil:
		return r.err
	case len(r.rejected) > 0:
		// The IDs of resources sort after those of data.
		id := slices.Max(slices.Collect(maps.Keys(r.rejected)))
		return fmt.Errorf("data%s: %w", replication.Pointer(pathOf(id)), r.rejected[id].err)
	case len(r.missing) > 1:
		return fmt.Errorf("it has no version of %s and %d more; see the status of their ConfigMaps", r.missing[0], len(r.missing)-1)
	case len(r.missing) == 1:
		return fmt.Errorf("it has no version of %s; see the status of its ConfigMap", r.missing[0])
	}
	return nil
}

func (p *pusher) status() pool.OPAStatus {
	r := p.result.Load()
	lag := r.superseded.Age(p.clock.Now()).Round(time.Millisecond)
	status := pool.OPAStatus{ID: p.id, Revision: r.revision, Loaded: r.complete, LagSeconds: lag.Seconds()}
	if err := r.problem(); err != nil {
		status.Error = err.Error()
		status.Gap = slices.ContainsFunc(slices.Collect(maps.Keys(r.rejected)), replication.IsResource)
	}
	return status
}

// loadErrors returns the OPA's errors for a ConfigMap. sent is false if it has not been sent this version.
// An OPA that refuses all writes, as it does once a bundle without roots owns every path, has refused every ConfigMap.
func (r *roundResult) loadErrors(c *replication.ConfigMap) (loadErrs []replication.LoadError, sent bool) {
	if refusal, ok := errors.AsType[*apiError](r.err); ok && refusal.isPermanent() {
		return []replication.LoadError{{Code: cmp.Or(refusal.Code, replication.InvalidParameter), Message: refusal.Error()}}, true
	}
	if r.content == nil {
		return nil, false
	}
	if c.Role == pool.RoleData {
		if rejected, found := r.rejected[c.DocumentID()]; found {
			loadErrs = append(loadErrs, replication.LoadError{Code: replication.InvalidParameter, Message: rejected.err.Error()})
		}
		return loadErrs, len(c.LoadErrors) > 0 || c.IsIn(r.content)
	}
	for _, key := range c.Keys() {
		result, found := r.policyResults[c.KeyID(key)]
		if !found || result.text != c.Text(key) {
			return nil, false
		}
		if result.loadErr != nil {
			loadErrs = append(loadErrs, *result.loadErr)
		}
	}
	return loadErrs, true
}
