package coordinator

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/pace"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/source"
)

// intent is what the policies ask of the cluster.
type intent struct {
	snapshot  *source.Snapshot
	discovery *discovery

	documents []manifest.Document
	// encoded is the pool.Policies that workers get.
	encoded []byte
	digest  string
	set     *policy.Set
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

// intents follows policies and discovery.
type intents struct {
	config   Config
	changed  pace.Bell
	policies source.Source
	latest   atomic.Pointer[discovery]
	// current is nil until both have been read once.
	current *intent
	// unread says why current may be out of date.
	unread []finding.Problem
}

func newIntents(config Config, changed pace.Bell) *intents {
	in := &intents{config: config, changed: changed, policies: config.Files}
	if config.NoAudit {
		in.policies = source.None()
	} else if config.Files == nil {
		in.policies = source.NewCluster(config.Cluster, config.Policy.GatekeeperNamespace, changed)
	}
	return in
}

func (in *intents) followCatalog(ctx context.Context) {
	in.config.Cluster.FollowCatalog(ctx, func(catalog object.Catalog, err error) {
		found := &discovery{catalog: catalog}
		if err == nil {
			found.cluster, err = in.config.Cluster.Identity(ctx)
		}
		if err != nil {
			found.gaps = []finding.Problem{finding.Gap("discovery", "%v", err)}
		}
		in.latest.Store(found)
		in.changed.Ring()
	})
}

func stillReading() finding.Problem { return finding.Gap("policies", "they are being read") }

// live returns the current policies as the cluster holds them, if they come from there.
func (in *intents) live() []source.Live {
	if held, inCluster := in.policies.(*source.Cluster); inCluster {
		return held.Live()
	}
	return nil
}

// refresh brings current up to date. It returns a gap instead when it cannot, and
// the last intent then stands.
func (in *intents) refresh(ctx context.Context, view pool.View, streams []pool.Stream) (unread []finding.Problem, err error) {
	defer func() { in.unread = unread }()
	found := in.latest.Load()
	switch {
	case found == nil:
		return []finding.Problem{stillReading()}, nil
	case len(found.gaps) > 0:
		return found.gaps, nil
	}
	snapshot := in.policies.Look(ctx, found.catalog)
	if snapshot == nil {
		return []finding.Problem{stillReading()}, nil
	}
	var next intent
	if in.current != nil {
		next = *in.current
	} else if published, err := view.DecodePolicies(); err == nil {
		next.documents = published.Documents
	}
	if next.snapshot == snapshot && next.discovery == found {
		return nil, nil
	}
	if next.snapshot != snapshot {
		if err := in.compile(&next, snapshot); err != nil {
			return nil, err
		}
	}
	known := make([]object.Resource, len(streams))
	for i, stream := range streams {
		known[i] = stream.Resource
	}
	next.discovery, next.catalog = found, found.catalog.Retaining(known)
	next.scope = audit.NewScope(next.set, next.catalog, in.config.Excluded)
	next.scope.Problems = slices.Concat(next.scope.Problems, snapshot.Problems)
	if !in.config.FeedSecrets {
		next.scope.Withhold(next.set, object.SecretKind(), "that would put their contents in Redis; see --allow-secrets-in-redis")
	}
	in.current = &next
	return nil, nil
}

func (in *intents) compile(next *intent, snapshot *source.Snapshot) error {
	next.snapshot, next.documents = snapshot, snapshot.Keeping(next.documents)
	encoded, err := json.Marshal(pool.Policies{Documents: next.documents, Options: in.config.Policy, Interval: in.config.Interval})
	if err != nil {
		return err
	}
	if digest := string(object.Sum(encoded)); digest != next.digest {
		next.encoded, next.digest = encoded, digest
		next.set = in.config.Compiler.Compile(next.documents, in.config.Policy)
		if !in.config.NoAudit {
			in.config.Log.Info("policies loaded", "objects", len(next.documents), "constraints", len(next.set.Constraints))
		}
	}
	return nil
}
