package coordinator

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// desiredState is what the policies ask of the cluster.
type desiredState struct {
	*compiled
	snapshot  *source.Snapshot
	discovery *discovery

	catalog object.Catalog
	scope   audit.Scope
}

// discovery is the outcome of one look at what the cluster serves.
type discovery struct {
	cluster string
	catalog object.Catalog
	// gaps is empty unless it has failed.
	gaps []finding.Problem
}

// desiredStateLoader follows policies and discovery.
type desiredStateLoader struct {
	config   Config
	changed  loop.Notifier
	policies source.Source
	latest   atomic.Pointer[discovery]
	// snapshot is the latest, and documents is its policies with those kept that it could not read.
	snapshot  *source.Snapshot
	documents []manifest.Document
	source    object.Digest
	compiler  backgroundCompiler
	// current is nil until both have been read once.
	current *desiredState
	// unread says why current may be out of date.
	unread []finding.Problem
	// compiledLive is what live has last returned.
	compiledLive []source.LiveObject
}

func newDesiredStateLoader(config Config, changed loop.Notifier) *desiredStateLoader {
	in := &desiredStateLoader{config: config, changed: changed, policies: config.Files, compiler: backgroundCompiler{config: config, changed: changed}}
	if config.NoAudit {
		in.policies = source.None()
	} else if config.Files == nil {
		in.policies = source.NewCluster(config.Cluster, config.Policy.GatekeeperNamespace, changed)
	}
	return in
}

func (in *desiredStateLoader) followCatalog(ctx context.Context) {
	in.config.Cluster.WatchCatalog(ctx, func(catalog object.Catalog, err error) {
		found := &discovery{catalog: catalog}
		if err == nil {
			found.cluster, err = in.config.Cluster.Identity(ctx)
		}
		if err != nil {
			found.gaps = []finding.Problem{finding.Gap(finding.DiscoveryFailed, finding.Component("discovery"), "%v", err)}
		}
		in.latest.Store(found)
		in.changed.Notify()
	})
}

func stillReading() finding.Problem {
	return finding.Gap(finding.PoliciesUnavailable, finding.Component("policies"), "they are being read")
}

// live returns the current policies as the cluster holds them, if they come from there. While an edit is being
// compiled it returns them as they were, or a status would report the new generation with the old one's errors.
func (in *desiredStateLoader) live() []source.LiveObject {
	if held, inCluster := in.policies.(*source.Cluster); inCluster && in.current.source == in.source {
		in.compiledLive = held.LiveObjects()
	}
	return in.compiledLive
}

// refresh brings current up to date. It returns a gap instead when it cannot, and
// the last intent then stands.
func (in *desiredStateLoader) refresh(ctx context.Context, view pool.View, streams []pool.Stream) (unread []finding.Problem, err error) {
	defer func() { in.unread = unread }()
	found := in.latest.Load()
	switch {
	case found == nil:
		return []finding.Problem{stillReading()}, nil
	case len(found.gaps) > 0:
		return found.gaps, nil
	}
	snapshot := in.policies.Snapshot(ctx, found.catalog)
	if snapshot == nil {
		return []finding.Problem{stillReading()}, nil
	}
	if err := in.read(snapshot, view); err != nil {
		return nil, err
	}
	if err := in.compiler.poll(ctx, in.documents, in.source); err != nil {
		return []finding.Problem{finding.Gap(finding.PoliciesUnavailable, finding.Component("policies"), "%v", err)}, ctx.Err()
	}
	next := desiredState{compiled: in.compiler.latest, snapshot: snapshot, discovery: found}
	if next.compiled == nil || next.source != in.source {
		unread = []finding.Problem{stillReading()}
	}
	last := cmp.Or(in.current, &desiredState{})
	if next.compiled == nil || (next.compiled == last.compiled && next.snapshot == last.snapshot && next.discovery == last.discovery) {
		return unread, nil
	}
	if next.compiled != last.compiled && !in.config.NoAudit {
		in.config.Log.Info("policies loaded", "objects", len(next.documents), "constraints", len(next.set.Constraints))
	}
	known := make([]object.Resource, len(streams))
	for i, stream := range streams {
		known[i] = stream.Resource
	}
	next.catalog = found.catalog.WithPrevious(known)
	next.scope = audit.NewPoolScope(next.set, next.catalog, in.config.Excluded, in.config.AllowSecrets)
	next.scope.Problems = slices.Concat(next.scope.Problems, snapshot.Problems)
	in.current = &next
	return unread, nil
}

// read takes in a snapshot. The first starts from what the last leader has published.
func (in *desiredStateLoader) read(snapshot *source.Snapshot, view pool.View) error {
	if snapshot == in.snapshot {
		return nil
	}
	if in.snapshot == nil {
		if published, err := view.DecodePolicies(); err == nil {
			in.documents, in.compiler.passed = published.Documents, published.Trials.Passed()
		}
	}
	documents := snapshot.WithUnreadFrom(in.documents)
	encoded, err := json.Marshal(documents)
	if err == nil {
		in.snapshot, in.documents, in.source = snapshot, documents, object.Sum(encoded)
	}
	return err
}
