package source

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// LiveObject is a policy object as the cluster holds it, with its status and resourceVersion.
type LiveObject struct {
	Resource object.Resource
	object.Raw
	// Deleting means that it has been deleted, and that finalizers hold it. It is then not among the documents.
	Deleting bool
}

// policyObject is one version of a policy, decoded.
type policyObject struct {
	LiveObject
	document manifest.Document
	// finalizers is set only if the object is Deleting.
	finalizers []string
	// specHash is a digest of the two, and so does not change with the status.
	specHash object.Digest
	err      error
}

// kindList holds the last known objects of one target. If err is set, they may be incomplete or out of date.
type kindList struct {
	target  kube.Target
	objects []policyObject
	err     error
}

func (l kindList) role() policy.Role { return policy.RoleOf(l.target.GroupKind()) }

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
	// The API server obeys an admission policy until it is gone.
	if o.Deleting = decoded.GetDeletionTimestamp() != nil && !roleOf(o.document).IsAdmission(); o.Deleting {
		o.finalizers = decoded.GetFinalizers()
	}
	encoded, _ := json.Marshal(o.document.Object.Object)
	o.specHash = object.Sum(fmt.Append(encoded, o.finalizers))
	return o
}

// targets returns what to list or watch for the policy kinds that a cluster serves.
func targets(catalog object.Catalog, options policy.Options) []kube.Target {
	var selected []kube.Target
	for _, resource := range catalog.Resources {
		role := policy.RoleOf(resource.GroupKind())
		if role == policy.RoleNone || !resource.Preferred || (role.IsAdmission() && !options.AdmissionPolicies) {
			continue
		}
		if role == policy.RoleConfig && resource.Namespaced {
			selected = append(selected, configTargets(resource, catalog, options.GatekeeperNamespace)...)
		} else {
			selected = append(selected, kube.Target{Resource: resource})
		}
	}
	return selected
}

// ReadCluster reads a cluster's policies once.
func ReadCluster(ctx context.Context, client *kube.Client, catalog object.Catalog, options policy.Options) *Snapshot {
	var lists []kindList
	for _, target := range targets(catalog, options) {
		list := kindList{target: target}
		list.err = client.List(ctx, target, func(page []object.Raw) error {
			for _, raw := range page {
				list.objects = append(list.objects, decodePolicy(target.Resource, raw))
			}
			return nil
		})
		lists = append(lists, list)
	}
	return fromLists(lists, catalog, options, finding.SeverityGap)
}

func fromLists(lists []kindList, catalog object.Catalog, options policy.Options, noConstraints finding.ProblemSeverity) *Snapshot {
	lists, deleted := withoutDeleted(withoutUnusedProviders(lists))
	lists, problems := chooseConfig(lists, options.GatekeeperNamespace)
	snapshot := &Snapshot{Problems: append(problems, deleted...)}
	expands := slices.ContainsFunc(lists, func(l kindList) bool { return l.role() == policy.RoleExpansion && len(l.objects) > 0 })
	for _, list := range lists {
		if list.role() == policy.RoleExemption && len(list.objects) == 0 && kube.LacksPermission(list.err) {
			// Without them more findings count, and never fewer.
			snapshot.Problems = append(snapshot.Problems,
				finding.Note(finding.PolicyIgnored, list.target.Subject(), "no finding is exempt: %v", list.err))
			continue
		}
		for _, o := range list.objects {
			if o.err != nil {
				list.err = o.err
				continue
			}
			snapshot.Documents = append(snapshot.Documents, o.document)
		}
		if list.err != nil && !expands && list.role() == policy.RoleMutator {
			// Mutators affect only generated objects. A flag or a preview may still generate some, and then has a gap.
			origin := originOf(list.target.Resource)
			snapshot.Documents = append(snapshot.Documents, policy.UnreadMutators(list.target.Kind, origin, list.err))
			snapshot.unreadOrigins = append(snapshot.unreadOrigins, origin)
		} else if list.err != nil {
			gap := finding.Gap(finding.PoliciesUnavailable, list.target.Subject(), "policies may be missing: %v", list.err)
			snapshot.addUnread(gap, originOf(list.target.Resource))
		}
	}
	for _, failed := range catalog.Failed {
		if slices.Contains(policy.Groups(), failed.Group) || failed.Group == triage.Group ||
			(failed.Group == vap.Group && options.AdmissionPolicies) {
			snapshot.addUnread(finding.Gap(finding.PoliciesUnavailable, finding.API(failed.Group, failed.Version),
				"policies may be missing: discovery failed: %s", failed.Reason), failed.Group)
		}
	}
	message := "the cluster holds no constraint, so nothing is audited"
	if !slices.ContainsFunc(lists, func(l kindList) bool { return !l.role().IsAdmission() && l.role() != policy.RoleExemption }) {
		message = "the cluster serves none of Gatekeeper's kinds, so nothing is audited; install its CRDs, or give --policies"
	}
	snapshot.finish(options, noConstraints, finding.Component("policies"), message)
	return snapshot
}
