package coordinator

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// desiredState is the planner's Desired, with what it was worked out from.
type desiredState struct {
	planner.Desired
	policies  *compiledPolicies
	snapshot  *source.Snapshot
	discovery *discovery
}

// discovery is the result of one discovery of the cluster's APIs.
type discovery struct {
	clusterUID string
	catalog    object.Catalog
	// gaps is empty unless it has failed.
	gaps []finding.Problem
}

// desiredStateLoader follows policies and discovery. Only watchCatalog may run concurrently with its other methods.
type desiredStateLoader struct {
	config    Config
	changed   loop.Notifier
	source    source.Source
	discovery atomic.Pointer[discovery]
	compiler  backgroundCompiler
	// version holds the policies of snapshot, and the earlier ones that snapshot could not read, for the cluster of versionOf.
	snapshot  *source.Snapshot
	version   policyVersion
	versionOf *discovery
	// current is nil until policies and discovery have both been read.
	current *desiredState
	// lastLive is what liveObjects returned last.
	lastLive []source.LiveObject
}

func newDesiredStateLoader(config Config, changed loop.Notifier) *desiredStateLoader {
	d := &desiredStateLoader{config: config, changed: changed, compiler: backgroundCompiler{config: config, changed: changed}}
	switch {
	case config.NoAudit:
		d.source = source.None()
	case config.Files != nil:
		d.source = config.Files.InCluster(config.Cluster, changed)
	default:
		d.source = source.NewCluster(config.Cluster, config.Policy, changed)
	}
	return d
}

func (d *desiredStateLoader) watchCatalog(ctx context.Context) {
	d.config.Cluster.WatchCatalog(ctx, func(catalog object.Catalog, err error) {
		found := &discovery{catalog: catalog}
		if err == nil {
			found.clusterUID, err = d.config.Cluster.Identity(ctx)
		}
		if err != nil {
			found.gaps = []finding.Problem{finding.Gap(finding.DiscoveryFailed, finding.Component("discovery"), "%v", err)}
		}
		d.discovery.Store(found)
		d.changed.Notify()
	})
}

func policiesGap(message string) []finding.Problem {
	return []finding.Problem{finding.Gap(finding.PoliciesUnavailable, finding.Component("policies"), "%s", message)}
}

func stillReading() []finding.Problem { return policiesGap("they are being read") }

// refresh brings current up to date. When it cannot, it returns a gap that says why, and current stays as it was.
func (d *desiredStateLoader) refresh(ctx context.Context, in planner.Input) (outdated []finding.Problem, err error) {
	found := d.discovery.Load()
	switch {
	case found == nil:
		return stillReading(), nil
	case len(found.gaps) > 0:
		return found.gaps, nil
	}
	snapshot := d.source.Snapshot(ctx, found.catalog)
	if snapshot == nil {
		return stillReading(), nil
	}
	if err := d.setVersion(snapshot, found, in); err != nil {
		return nil, err
	}
	if err := d.compiler.poll(ctx, d.version); err != nil {
		return policiesGap(err.Error()), ctx.Err()
	}
	if !d.compiler.has(d.version) {
		outdated = stillReading()
	}
	policies, last := d.compiler.latest, cmp.Or(d.current, &desiredState{})
	if policies == nil || (policies == last.policies && snapshot == last.snapshot && found == last.discovery) {
		return outdated, nil
	}
	if policies != last.policies && !d.config.NoAudit {
		d.config.Log.Info("policies loaded", "objects", len(policies.documents), "constraints", len(policies.set.Constraints))
	}
	catalog := found.withPlanned(in)
	scope := audit.NewPoolScope(policies.set, catalog, d.config.Excluded, d.config.AllowSecrets)
	scope.Problems = slices.Concat(scope.Problems, snapshot.Problems)
	d.current = &desiredState{policies: policies, snapshot: snapshot, discovery: found, Desired: planner.Desired{
		Cluster:        pool.ClusterIdentity{Cluster: found.clusterUID, Endpoint: d.config.Cluster.Endpoint()},
		PoliciesDigest: policies.digest, Constraints: policies.set.Constraints,
		Discovered: found.catalog, Catalog: catalog, Scope: scope,
	}}
	return outdated, nil
}

// withPlanned returns the catalog, with what the last plan knows of the APIs whose discovery has failed.
func (d *discovery) withPlanned(in planner.Input) object.Catalog {
	var planned []object.Resource
	for _, stream := range in.Previous().Streams {
		planned = append(planned, stream.Resource)
	}
	return d.catalog.WithPrevious(planned)
}

// setVersion updates version. For what the first snapshot could not read, it falls back on the previous leader's policies.
func (d *desiredStateLoader) setVersion(snapshot *source.Snapshot, found *discovery, in planner.Input) error {
	if snapshot == d.snapshot && found == d.versionOf {
		return nil
	}
	if d.snapshot == nil {
		if published, err := in.View.DecodePolicies(); err == nil {
			d.version.documents, d.compiler.passed = published.Documents, published.Trials.Passed()
		}
	}
	documents := policy.WithLastValidMutators(snapshot.WithUnreadFrom(d.version.documents), d.version.documents)
	options := d.config.Policy.In(engine.EnvironmentOf(found.withPlanned(in)), documents)
	encoded, err := json.Marshal(pool.Policies{Documents: documents, Options: options})
	if err != nil {
		return err
	}
	d.snapshot, d.versionOf = snapshot, found
	d.version = policyVersion{documents: documents, options: options, documentsDigest: object.Sum(encoded)}
	return nil
}

// liveObjects returns the policies as the cluster holds them, if they come from there. While an edit is being compiled
// it returns them as they were, or a status would report the new generation with the old one's errors.
func (d *desiredStateLoader) liveObjects() []source.LiveObject {
	if cluster, ok := d.source.(*source.Cluster); ok && d.current.policies.documentsDigest == d.version.documentsDigest {
		d.lastLive = cluster.LiveObjects()
	}
	return d.lastLive
}
