package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// kindList is what is known of one policy kind. objects is nil if it was never listed.
type kindList struct {
	target  kube.Target
	objects []policyObject
	err     error
}

// policyObject is one version of a policy, decoded.
type policyObject struct {
	LiveObject
	document manifest.Document
	// specHash stands for the document, and so does not change with the status.
	specHash object.Digest
	err      error
}

// LiveObject is a policy object as the cluster holds it, with its status and resourceVersion.
type LiveObject struct {
	Resource object.Resource
	object.Raw
}

func originOf(resource object.Resource) string { return resource.Group + "/" + resource.Plural }

func decodePolicy(resource object.Resource, raw object.Raw) policyObject {
	o := policyObject{LiveObject: LiveObject{Resource: resource, Raw: raw}, specHash: raw.Digest}
	if resource.Kind == webhookKind() {
		return o
	}
	decoded, err := raw.Decode()
	if err != nil {
		o.err = fmt.Errorf("%s cannot be decoded: %w", raw.Key, err)
		return o
	}
	o.document = policy.SpecOnly(manifest.Document{Origin: originOf(resource), Object: decoded})
	encoded, _ := json.Marshal(o.document.Object.Object)
	o.specHash = object.Sum(encoded)
	return o
}

// targets selects the policy kinds that a cluster serves.
func targets(catalog object.Catalog, gatekeeperNamespace string) []kube.Target {
	var selected []kube.Target
	for _, resource := range catalog.Resources {
		role := policy.RoleOf(resource.GroupKind())
		if role == policy.RoleNone || !resource.Preferred {
			continue
		}
		if role == policy.RoleConfig && resource.Namespaced {
			selected = append(selected, configTargets(resource, catalog, gatekeeperNamespace)...)
		} else {
			selected = append(selected, kube.Target{Resource: resource})
		}
	}
	return selected
}

// ReadCluster reads a cluster's policies once.
func ReadCluster(ctx context.Context, client *kube.Client, catalog object.Catalog, gatekeeperNamespace string) *Snapshot {
	var lists []kindList
	for _, target := range targets(catalog, gatekeeperNamespace) {
		r := kindList{target: target}
		r.err = client.List(ctx, target, func(page []object.Raw) error {
			for _, raw := range page {
				r.objects = append(r.objects, decodePolicy(target.Resource, raw))
			}
			return nil
		})
		lists = append(lists, r)
	}
	return fromLists(lists, catalog, gatekeeperNamespace, finding.SeverityGap)
}

// fromLists takes the severity of there being no constraint, as fromContent does.
func fromLists(lists []kindList, catalog object.Catalog, gatekeeperNamespace string, noConstraints finding.Severity) *Snapshot {
	lists, problems := chooseConfig(lists, gatekeeperNamespace)
	snapshot := &Snapshot{Problems: problems}
	expands := slices.ContainsFunc(lists, func(r kindList) bool {
		return policy.RoleOf(r.target.GroupKind()) == policy.RoleExpansion && len(r.objects) > 0
	})
	for _, r := range lists {
		// Mutators matter only to generated objects, so that others need no permission to read them.
		if !expands && policy.RoleOf(r.target.GroupKind()) == policy.RoleMutator {
			continue
		}
		for _, o := range r.objects {
			if o.err != nil {
				r.err = o.err
				continue
			}
			snapshot.Documents = append(snapshot.Documents, o.document)
		}
		if r.err != nil {
			snapshot.Problems = append(snapshot.Problems, finding.Gap(finding.PoliciesUnavailable, r.target.Resource.Subject(), "policies may be missing: %v", r.err))
			snapshot.unreadOrigins = append(snapshot.unreadOrigins, originOf(r.target.Resource))
		}
	}
	for _, failed := range catalog.Failed {
		if slices.Contains(policy.Groups(), failed.Group) {
			snapshot.Problems = append(snapshot.Problems, finding.Gap(finding.PoliciesUnavailable, finding.API(failed.Group, failed.Version), "policies may be missing: discovery failed: %s", failed.Reason))
			snapshot.unreadOrigins = append(snapshot.unreadOrigins, failed.Group)
		}
	}
	if len(snapshot.unreadOrigins) == 0 && !snapshot.hasConstraint() {
		message := "the cluster holds no constraint, so nothing is audited"
		if len(lists) == 0 {
			message = "the cluster serves none of Gatekeeper's kinds, so nothing is audited; install its CRDs, or give --policies"
		}
		snapshot.Problems = append(snapshot.Problems, finding.Problem{Severity: noConstraints, Code: finding.NoConstraints, Subject: finding.Component("policies"), Message: message})
	}
	return snapshot
}

// Cluster follows a cluster's policy kinds, as they come and go.
type Cluster struct {
	client              *kube.Client
	gatekeeperNamespace string
	changed             loop.Notifier

	informers map[kube.Target]*kube.Informer
	// version changes with any object, and essence only when the snapshot has to.
	version, specHash string
	snapshot          *Snapshot
	// objects holds those that the snapshot stands for, at their latest versions.
	objects []policyObject
}

// NewCluster returns a Source that rings the bell when a policy object changes.
func NewCluster(client *kube.Client, gatekeeperNamespace string, changed loop.Notifier) *Cluster {
	return &Cluster{client: client, gatekeeperNamespace: gatekeeperNamespace, changed: changed, informers: map[kube.Target]*kube.Informer{}}
}

// Snapshot starts and stops watches to match the catalog. They end with ctx at the latest.
func (c *Cluster) Snapshot(ctx context.Context, catalog object.Catalog) *Snapshot {
	wanted := targets(catalog, c.gatekeeperNamespace)
	c.keepOnly(wanted)
	snapshots := make([]kube.Snapshot, len(wanted))
	signature, ready := fmt.Sprint(catalog.Failed), true
	for i, target := range wanted {
		if c.informers[target] == nil {
			c.informers[target], c.snapshot = c.client.NewInformer(ctx, target, c.changed), nil
		}
		seen := c.informers[target].Snapshot()
		snapshots[i] = seen
		ready = ready && (seen.Synced || seen.Err != nil)
		signature += fmt.Sprintln(target, seen.Changes, seen.Err)
	}
	if !ready {
		return nil
	}
	if c.snapshot != nil && signature == c.version {
		return c.snapshot
	}
	lists, essence := c.read(wanted, snapshots)
	if essence += fmt.Sprint(catalog.Failed); c.snapshot == nil || essence != c.specHash {
		c.snapshot = fromLists(lists, catalog, c.gatekeeperNamespace, finding.SeverityNote)
	}
	c.version, c.specHash = signature, essence
	return c.snapshot
}

// read decodes only the objects that have changed, since every status write is such a change.
func (c *Cluster) read(targets []kube.Target, snapshots []kube.Snapshot) ([]kindList, string) {
	known := make(map[object.Digest]policyObject, len(c.objects))
	for _, o := range c.objects {
		known[o.Digest] = o
	}
	c.objects = nil
	var essence strings.Builder
	lists := make([]kindList, len(targets))
	for i, seen := range snapshots {
		r := kindList{target: targets[i], err: seen.Err}
		fmt.Fprintln(&essence, r.target, r.err)
		for _, raw := range slices.SortedFunc(maps.Values(seen.Objects), func(a, b object.Raw) int { return cmp.Compare(a.String(), b.String()) }) {
			o, found := known[raw.Digest]
			if !found {
				o = decodePolicy(r.target.Resource, raw)
			}
			r.objects = append(r.objects, o)
			essence.WriteString(string(o.specHash))
		}
		lists[i], c.objects = r, append(c.objects, r.objects...)
	}
	return lists, essence.String()
}

// LiveObjects returns the objects behind the last snapshot that Look has returned.
func (c *Cluster) LiveObjects() []LiveObject {
	live := make([]LiveObject, 0, len(c.objects))
	for _, o := range c.objects {
		if o.Resource.Kind != webhookKind() {
			live = append(live, o.LiveObject)
		}
	}
	return live
}

func (c *Cluster) keepOnly(wanted []kube.Target) {
	for target, mirror := range c.informers {
		if !slices.Contains(wanted, target) {
			mirror.Close()
			delete(c.informers, target)
		}
	}
}

// Close ends the watches.
func (c *Cluster) Close() { c.keepOnly(nil) }
