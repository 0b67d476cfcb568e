package source

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// MayCallProviders reports whether any template among the documents mentions external_data.
func MayCallProviders(documents []manifest.Document) bool {
	return slices.ContainsFunc(documents, mayCallProviders)
}

func mayCallProviders(d manifest.Document) bool {
	if d.Object == nil || policy.RoleOf(d.Object.GroupVersionKind().GroupKind()) != policy.RoleTemplate {
		return false
	}
	spec, _ := json.Marshal(d.Object.Object["spec"])
	return bytes.Contains(spec, []byte("external_data"))
}

// withoutUnusedProviders drops a cluster's Providers if no template can call them. It then needs no permission to read them.
func withoutUnusedProviders(lists []kindList) []kindList {
	for _, list := range lists {
		// Templates that cannot be read stay in use as they were, and may call Providers.
		if (list.err != nil && list.role() == policy.RoleTemplate) ||
			slices.ContainsFunc(list.objects, func(o policyObject) bool { return mayCallProviders(o.document) }) {
			return lists
		}
	}
	return slices.DeleteFunc(slices.Clone(lists), func(l kindList) bool { return l.role() == policy.RoleProvider })
}

// withoutProviders drops the Providers among audited files. Whoever wrote those files must not choose where requests go.
func withoutProviders(snapshot *Snapshot) *Snapshot {
	wanted := MayCallProviders(snapshot.Documents)
	snapshot.Documents = slices.DeleteFunc(snapshot.Documents, func(d manifest.Document) bool {
		isProvider := policy.RoleOf(d.Object.GroupVersionKind().GroupKind()) == policy.RoleProvider
		if isProvider && wanted {
			snapshot.Problems = append(snapshot.Problems, finding.Note(finding.PolicyIgnored, policy.SubjectOf(d),
				"%s: it is not called, because it is among the audited files; name its file with --policies", d.Location()))
		}
		return isProvider
	})
	return snapshot
}
