package source

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Cluster is a Source that watches a cluster's policy kinds, as they come and go with their CRDs.
type Cluster struct {
	client  *kube.Client
	options policy.Options
	changed loop.Notifier

	informers map[kube.Target]*kube.Informer
	snapshot  *Snapshot
	// objects holds the latest versions of the objects behind snapshot.
	objects []policyObject
	// version changes with any change to an object. specHash changes only with those that need a new snapshot.
	version, specHash string
}

// NewCluster returns a Cluster that notifies changed when a policy object changes.
func NewCluster(client *kube.Client, options policy.Options, changed loop.Notifier) *Cluster {
	return &Cluster{client: client, options: options, changed: changed, informers: map[kube.Target]*kube.Informer{}}
}

// Snapshot implements Source. It starts and stops informers to match the catalog. Those that it starts also stop with ctx.
func (c *Cluster) Snapshot(ctx context.Context, catalog object.Catalog) *Snapshot {
	wanted := targets(catalog, c.options)
	c.closeExcept(wanted)
	snapshots := make([]kube.Snapshot, len(wanted))
	version := fmt.Sprint(catalog.Failed)
	for i, target := range wanted {
		if c.informers[target] == nil {
			c.informers[target] = c.client.NewInformer(ctx, target, c.changed)
			// The new informer counts its changes from zero, so version could repeat.
			c.snapshot = nil
		}
		snapshots[i] = c.informers[target].Snapshot()
		version += fmt.Sprintln(target, snapshots[i].Changes, snapshots[i].Err)
	}
	if slices.ContainsFunc(snapshots, kube.Snapshot.Pending) {
		return nil
	}
	if c.snapshot != nil && version == c.version {
		return c.snapshot
	}
	lists := c.decode(wanted, snapshots)
	specHash := hashSpecs(lists, catalog)
	if c.snapshot == nil || specHash != c.specHash {
		c.snapshot = fromLists(lists, catalog, c.options, finding.SeverityNote)
	}
	c.version, c.specHash = version, specHash
	return c.snapshot
}

// decode updates c.objects. It decodes only the objects that have changed, because it runs after every status write.
func (c *Cluster) decode(targets []kube.Target, snapshots []kube.Snapshot) []kindList {
	known := make(map[object.Digest]policyObject, len(c.objects))
	for _, o := range c.objects {
		known[o.Digest] = o
	}
	c.objects = nil
	byKey := func(a, b object.Raw) int { return cmp.Compare(a.String(), b.String()) }
	lists := make([]kindList, len(targets))
	for i, snapshot := range snapshots {
		lists[i] = kindList{target: targets[i], err: snapshot.Err}
		for _, raw := range slices.SortedFunc(maps.Values(snapshot.Objects), byKey) {
			o, found := known[raw.Digest]
			if !found {
				o = decodePolicy(targets[i].Resource, raw)
			}
			lists[i].objects = append(lists[i].objects, o)
		}
		c.objects = append(c.objects, lists[i].objects...)
	}
	return lists
}

// hashSpecs covers everything that fromLists reads.
func hashSpecs(lists []kindList, catalog object.Catalog) string {
	var hash strings.Builder
	fmt.Fprintln(&hash, catalog.Failed)
	for _, list := range lists {
		fmt.Fprintln(&hash, list.target, list.err)
		for _, o := range list.objects {
			hash.WriteString(string(o.specHash))
		}
	}
	return hash.String()
}

// LiveObjects returns the objects behind the last Snapshot, at their latest versions.
func (c *Cluster) LiveObjects() []LiveObject {
	live := make([]LiveObject, 0, len(c.objects))
	for _, o := range c.objects {
		if o.Resource.Kind != webhookKind() {
			live = append(live, o.LiveObject)
		}
	}
	return live
}

func (c *Cluster) closeExcept(wanted []kube.Target) {
	for target, informer := range c.informers {
		if !slices.Contains(wanted, target) {
			informer.Close()
			delete(c.informers, target)
		}
	}
}

// Close stops all informers.
func (c *Cluster) Close() { c.closeExcept(nil) }
