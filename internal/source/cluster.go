package source

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/cluster"
	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/pace"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// reading is what is known of one policy kind. objects is nil if it was never listed.
type reading struct {
	target  cluster.Target
	objects []object.Raw
	err     error
}

// targets selects the policy kinds that a cluster serves.
func targets(catalog object.Catalog, gatekeeperNamespace string) []cluster.Target {
	var selected []cluster.Target
	for _, resource := range catalog.Resources {
		role := policy.RoleOf(resource.GroupKind())
		if role == policy.RoleNone || !resource.Preferred {
			continue
		}
		target := cluster.Target{Resource: resource}
		if role == policy.RoleConfig && resource.Namespaced {
			target.Namespace = gatekeeperNamespace
		}
		selected = append(selected, target)
	}
	return selected
}

// ReadCluster reads a cluster's policies once.
func ReadCluster(ctx context.Context, client *cluster.Client, catalog object.Catalog, gatekeeperNamespace string) *Snapshot {
	var readings []reading
	for _, target := range targets(catalog, gatekeeperNamespace) {
		r := reading{target: target}
		r.err = client.List(ctx, target, func(page []object.Raw) error {
			r.objects = append(r.objects, page...)
			return nil
		})
		readings = append(readings, r)
	}
	return fromReadings(readings, catalog)
}

func fromReadings(readings []reading, catalog object.Catalog) *Snapshot {
	snapshot := &Snapshot{}
	for _, r := range readings {
		origin := r.target.Group + "/" + r.target.Plural
		for _, raw := range r.objects {
			decoded, err := raw.Decode()
			if err != nil {
				r.err = fmt.Errorf("%s cannot be decoded: %w", raw.Key, err)
				continue
			}
			snapshot.Documents = append(snapshot.Documents, policy.Essence(manifest.Document{Origin: origin, Object: decoded}))
		}
		if r.err != nil {
			snapshot.Problems = append(snapshot.Problems, finding.Gap(r.target.Name(), "policies may be missing: %v", r.err))
			snapshot.unread = append(snapshot.unread, origin)
		}
	}
	for _, failed := range catalog.Failed {
		if slices.Contains(policy.Groups(), failed.Group) {
			snapshot.Problems = append(snapshot.Problems, finding.Gap(failed.String(), "policies may be missing: discovery failed: %s", failed.Reason))
			snapshot.unread = append(snapshot.unread, failed.Group)
		}
	}
	switch {
	case len(snapshot.unread) > 0 || snapshot.hasConstraint():
	case len(readings) == 0:
		snapshot.Problems = append(snapshot.Problems, finding.Note("policies",
			"the cluster serves none of Gatekeeper's kinds, so nothing is audited; install its CRDs, or give --policies"))
	default:
		snapshot.Problems = append(snapshot.Problems, finding.Note("policies", "the cluster holds no constraint, so nothing is audited"))
	}
	return snapshot
}

// Cluster follows a cluster's policy kinds, as they come and go.
type Cluster struct {
	client              *cluster.Client
	gatekeeperNamespace string
	changed             pace.Bell

	mirrors   map[cluster.Target]*cluster.Mirror
	signature string
	snapshot  *Snapshot
}

// NewCluster returns a Source that rings the bell when a policy object changes.
func NewCluster(client *cluster.Client, gatekeeperNamespace string, changed pace.Bell) *Cluster {
	return &Cluster{client: client, gatekeeperNamespace: gatekeeperNamespace, changed: changed, mirrors: map[cluster.Target]*cluster.Mirror{}}
}

// Look starts and stops watches to match the catalog. They end with ctx at the latest.
func (c *Cluster) Look(ctx context.Context, catalog object.Catalog) *Snapshot {
	wanted := targets(catalog, c.gatekeeperNamespace)
	c.keepOnly(wanted)
	reflections := make([]cluster.Reflection, len(wanted))
	signature, ready := fmt.Sprint(catalog.Failed), true
	for i, target := range wanted {
		if c.mirrors[target] == nil {
			c.mirrors[target], c.snapshot = c.client.NewMirror(ctx, target, c.changed), nil
		}
		seen := c.mirrors[target].Look()
		reflections[i] = seen
		ready = ready && (seen.Following || seen.Err != nil)
		signature += fmt.Sprintln(target, seen.Changes, seen.Err)
	}
	if !ready {
		return nil
	}
	if c.snapshot != nil && signature == c.signature {
		return c.snapshot
	}
	readings := make([]reading, len(wanted))
	for i, seen := range reflections {
		objects := slices.SortedFunc(maps.Values(seen.Objects), func(a, b object.Raw) int { return cmp.Compare(a.Name, b.Name) })
		readings[i] = reading{target: wanted[i], objects: objects, err: seen.Err}
	}
	c.signature, c.snapshot = signature, fromReadings(readings, catalog)
	return c.snapshot
}

func (c *Cluster) keepOnly(wanted []cluster.Target) {
	for target, mirror := range c.mirrors {
		if !slices.Contains(wanted, target) {
			mirror.Close()
			delete(c.mirrors, target)
		}
	}
}

// Close ends the watches.
func (c *Cluster) Close() { c.keepOnly(nil) }
