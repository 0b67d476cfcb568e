package source

import (
	"context"
	"reflect"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// UnusedExemptions returns a note for each Exemption among the audited files that is not among these policies too.
func (s *Snapshot) UnusedExemptions(audited []manifest.Document) (notes []finding.Problem) {
	for _, d := range audited {
		isSame := func(used manifest.Document) bool {
			return policy.IDOf(used) == policy.IDOf(d) && reflect.DeepEqual(used.Object.Object["spec"], d.Object.Object["spec"])
		}
		if roleOf(d) == policy.RoleExemption && !slices.ContainsFunc(s.Documents, isSame) {
			notes = append(notes, finding.Note(finding.PolicyIgnored, policy.SubjectOf(d),
				"%s: it excuses nothing, because it is among the audited files; name its file with --policies", d.Location()))
		}
	}
	return notes
}

// An audit of a cluster obeys that cluster's Exemptions, wherever its other policies come from.

// onlyExemptions returns the catalog of a cluster that has no other policy kind.
func onlyExemptions(catalog object.Catalog) object.Catalog {
	catalog.Resources = slices.DeleteFunc(slices.Clone(catalog.Resources), func(r object.Resource) bool {
		return policy.RoleOf(r.GroupKind()) != policy.RoleExemption
	})
	catalog.Failed = slices.DeleteFunc(slices.Clone(catalog.Failed),
		func(f object.DiscoveryFailure) bool { return f.Group != triage.Group })
	return catalog
}

// withExemptions takes the Snapshot of a catalog from onlyExemptions.
func (s *Snapshot) withExemptions(cluster *Snapshot) *Snapshot {
	problems := slices.DeleteFunc(slices.Clone(cluster.Problems), func(p finding.Problem) bool { return p.Code == finding.NoConstraints })
	return &Snapshot{
		Documents: slices.Concat(cluster.Documents, s.Documents), Problems: slices.Concat(s.Problems, problems),
		unreadOrigins: slices.Concat(s.unreadOrigins, cluster.unreadOrigins), partial: s.partial,
	}
}

// WithClusterExemptions returns policies from files, together with the Exemptions that a cluster has now.
func (s *Snapshot) WithClusterExemptions(ctx context.Context, client *kube.Client, catalog object.Catalog) *Snapshot {
	return s.withExemptions(ReadCluster(ctx, client, onlyExemptions(catalog), policy.Options{}))
}

// filesInCluster follows files, and a cluster's Exemptions.
type filesInCluster struct {
	*Files
	cluster *Cluster
	// merged was made from these two.
	fromFiles, fromCluster, merged *Snapshot
}

// InCluster returns a Source that also follows a cluster's Exemptions, and notifies changed when one changes.
func (f *Files) InCluster(client *kube.Client, changed loop.Notifier) Source {
	return &filesInCluster{Files: f, cluster: NewCluster(client, policy.Options{}, changed)}
}

func (f *filesInCluster) Snapshot(ctx context.Context, catalog object.Catalog) *Snapshot {
	files, cluster := f.Files.Snapshot(ctx, catalog), f.cluster.Snapshot(ctx, onlyExemptions(catalog))
	if files == nil || cluster == nil {
		return nil
	}
	if files != f.fromFiles || cluster != f.fromCluster {
		f.fromFiles, f.fromCluster, f.merged = files, cluster, files.withExemptions(cluster)
	}
	return f.merged
}

func (f *filesInCluster) Close() { f.cluster.Close() }
