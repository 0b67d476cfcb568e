// Package push keeps OPAs in step with a replica.Store, through their REST API.
//
// Each OPA has a pusher of its own, whose position is kept in that OPA. Every write of
// data is one transaction that depends on that position, so a reader sees whole states
// only, and a stale writer writes nothing. A slow or dead OPA costs no memory and
// delays no other: a pusher always sends the difference to the latest state.
package push

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// pollInterval is the time between looks at the marker, which catch a restart.
	pollInterval = 500 * time.Millisecond
	// resyncInterval is the time between comparisons of policies, and between tries of what OPA has refused.
	resyncInterval = 15 * time.Second

	firstRetry = 100 * time.Millisecond
	// An OPA that cannot be read is asked again soon, so that it is fed as soon as it is
	// up. One that fails writes, which may be large, is left alone for longer.
	maxReadRetry  = time.Second
	maxWriteRetry = 10 * time.Second
)

// pusher feeds one OPA.
type pusher struct {
	id, writerID string
	client       *client
	store        *replication.Store
	log          *slog.Logger
	changed      loop.Notifier
	pushErrors   loop.ErrorTracker
	result       atomic.Pointer[roundResult]

	// marker is the key that is in the OPA, or empty when that is not known.
	marker          string
	checkedAt       time.Time
	ready           bool
	maxRequestBytes int
	data            dataState
	policies        policyState
	// foreignMarker is the last marker of another pusher, and foreignAt when it was first seen.
	foreignMarker string
	foreignSeenAt time.Time
	seenRecord    bool
}

// roundResult is what a round has achieved. It must not be changed.
type roundResult struct {
	// content is what the OPA holds, but for what it has refused. It is nil while unknown.
	content *replication.Content
	// superseded is of the last State that was pushed.
	superseded *replication.SupersededSignal
	revision   string
	// ready stays true until the OPA restarts. whole is false again while it lacks something new.
	ready, complete bool
	missing         []string
	rejected        map[string]rejection
	policyResults   map[string]policyResult
	err             error
}

func newPusher(base *url.URL, access ClientConfig, store *replication.Store, changed loop.Notifier, log *slog.Logger) *pusher {
	named := *base
	named.User = nil
	p := &pusher{
		id: named.String(), writerID: ledger.NewToken(), client: newClient(base, access), store: store, log: log.With("opa", named.String()), changed: changed,
		data: dataState{trees: map[string]*replication.Tree{}}, policies: policyState{accepted: map[string]string{}},
	}
	p.result.Store(&roundResult{superseded: store.Current().Superseded()})
	return p
}

func (p *pusher) run(ctx context.Context) {
	defer p.client.http.CloseIdleConnections()
	for failures := 0; ctx.Err() == nil; {
		limit := maxReadRetry
		err := p.syncMarker(ctx)
		state := p.store.Current()
		if err == nil {
			limit, err = maxWriteRetry, p.push(ctx, state.Views[replication.DefaultView])
		}
		if ctx.Err() != nil {
			return
		}
		p.publish(state, err)
		switch failures++; {
		case errors.Is(err, errOtherWriter), errors.Is(err, errStale):
			failures = 0
			loop.Sleep(ctx, pollInterval)
		case err == nil:
			failures = 0
			select {
			case <-state.Superseded().Done():
			case <-time.After(time.Until(p.checkedAt.Add(pollInterval))):
			case <-ctx.Done():
			}
		case failures > 1 || (!errors.Is(err, errMarkerChanged) && !errors.Is(err, errDataRemoved)):
			loop.Sleep(ctx, loop.Backoff(failures, firstRetry, limit))
		}
	}
}

func (p *pusher) syncMarker(ctx context.Context) (err error) {
	if p.marker != "" && time.Since(p.checkedAt) < pollInterval {
		return nil
	}
	if p.marker != "" {
		err = p.checkMarker(ctx)
	}
	if err == nil && p.marker == "" {
		p.ready = false
		err = p.loadRecord(ctx)
	}
	if err == nil {
		p.checkedAt = time.Now()
	}
	return err
}

// push sends data first, so that no policy of ours runs before what it reads is there.
func (p *pusher) push(ctx context.Context, content *replication.Content) error {
	before := p.marker
	if err := p.checkSamples(ctx); err != nil {
		return err
	}
	docs, err := p.keepBrokenKeys(ctx, content)
	if err != nil {
		return err
	}
	if err := p.pushData(ctx, p.data.changes(content, docs)); err != nil {
		return err
	}
	if p.data.invalidated = false; p.marker == "" {
		return errMarkerChanged
	}
	if err := p.pushPolicies(ctx, content); err != nil {
		return err
	}
	if !p.ready && content.Complete() && len(p.missingItems()) == 0 {
		if err := p.patch(ctx, []replication.Op{{Verb: replication.Replace, Path: recordPath("ready"), Value: replication.Literal(true)}}, 0); err != nil {
			return err
		}
		p.ready = true
		p.log.Info("OPA is whole", "documents", len(content.Documents), "policies", len(content.Policies.All))
	}
	// A write that has passed the fence is as good as a look at the marker.
	if p.marker != before {
		p.checkedAt = time.Now()
	}
	return nil
}

func (p *pusher) publish(state *replication.State, err error) {
	last := p.result.Load()
	next := &roundResult{superseded: last.superseded, revision: last.revision, ready: p.ready, complete: p.ready, err: err}
	switch {
	case err == nil:
		next.content, next.superseded = state.Views[replication.DefaultView], state.Superseded()
		next.revision = string(object.Sum([]byte(p.marker))[:12])
		next.rejected, next.policyResults = maps.Clone(p.data.rejected), p.policies.results
		next.missing = p.missingItems()
		next.complete = p.ready && len(next.missing) == 0 && !p.awaitsResource(next.content)
	case errors.Is(err, errOtherWriter):
		next.superseded, next.err = state.Superseded(), nil
	}
	p.result.Store(next)
	if !errors.Is(err, errMarkerChanged) {
		p.pushErrors.Set(p.log, "pushing to an OPA", next.problem())
	}
	p.changed.Notify()
}

// problem prefers what concerns the whole OPA, and then a whole resource.
func (o *roundResult) problem() error {
	switch {
	case o.err != nil:
		return o.err
	case len(o.rejected) > 0:
		id := slices.Max(slices.Collect(maps.Keys(o.rejected)))
		return fmt.Errorf("data%s: %w", replication.Pointer(pathOf(id)), o.rejected[id].err)
	case len(o.missing) > 1:
		return fmt.Errorf("it has no version of %s and %d more; see the status of their ConfigMaps", o.missing[0], len(o.missing)-1)
	case len(o.missing) == 1:
		return fmt.Errorf("it has no version of %s; see the status of its ConfigMap", o.missing[0])
	}
	return nil
}

func (p *pusher) status() pool.OPAStatus {
	o := p.result.Load()
	status := pool.OPAStatus{ID: p.id, Revision: o.revision, Loaded: o.complete, LagSeconds: o.superseded.Since().Round(time.Millisecond).Seconds()}
	if err := o.problem(); err != nil {
		status.Error = err.Error()
		status.Gap = slices.ContainsFunc(slices.Collect(maps.Keys(o.rejected)), replication.IsResource)
	}
	return status
}
