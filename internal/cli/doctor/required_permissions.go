package doctor

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ruleTarget is what a rule of a Role is about.
type ruleTarget struct {
	schema.GroupResource
	subresource string
	// namespace is empty for all, and name for any.
	namespace, name string
}

// permission is what a role must be allowed.
type permission struct {
	ruleTarget
	verbs   []string
	purpose string
	// optional means that the results are right without it.
	optional bool
}

func targetOf(resource object.Resource, namespace string) ruleTarget {
	return ruleTarget{GroupResource: schema.GroupResource{Group: resource.Group, Resource: resource.Plural}, namespace: namespace}
}

func namedTarget(resource, namespace string) ruleTarget {
	return ruleTarget{GroupResource: schema.ParseGroupResource(resource), namespace: namespace}
}

func statusOf(resource ruleTarget) ruleTarget {
	resource.subresource = "status"
	return resource
}

func watchPermission(resource object.Resource, namespace, purpose string) permission {
	n := permission{ruleTarget: targetOf(resource, namespace), verbs: []string{"list"}, purpose: purpose}
	if resource.Watchable {
		n.verbs = append(n.verbs, "watch")
	}
	return n
}

// readPermissions returns what workers follow.
func (e *checker) readPermissions() (needs []permission) {
	for _, resource := range e.scope.Audited {
		needs = append(needs, watchPermission(resource, "", "to audit them"))
	}
	for _, resource := range e.scope.Inventory {
		needs = append(needs, watchPermission(resource, "", "for data.inventory"))
	}
	if e.scope.NeedsNamespaces() {
		needs = append(needs, watchPermission(object.Namespaces(), "", "for constraints that read an object's Namespace"))
	}
	for _, stream := range e.streams {
		needs = append(needs, watchPermission(stream.Resource, stream.Selection.Namespace, "to replicate them"))
	}
	return needs
}

// identityPermissions is of no use with the embedded ledger.
func (e *checker) identityPermissions() []permission {
	if e.Ledger == nil {
		return nil
	}
	system := namedTarget("namespaces", "")
	system.name = "kube-system"
	return []permission{{ruleTarget: system, verbs: []string{"get"}, purpose: "to tell clusters apart in one Redis", optional: true}}
}

func (e *checker) workerPermissions() []permission {
	return append(e.readPermissions(), e.identityPermissions()...)
}

func (e *checker) coordinatorPermissions() []permission {
	needs := slices.Concat(e.policyPermissions(), e.publishPermissions(), e.replicationPermissions(), e.identityPermissions())
	if e.Lease != nil {
		leases := namedTarget("leases.coordination.k8s.io", e.Lease.Namespace)
		ours := leases
		ours.name = e.Lease.Name
		needs = append(needs, permission{ruleTarget: leases, verbs: []string{"create"}, purpose: "to elect a leader"},
			permission{ruleTarget: ours, verbs: []string{"get", "update"}, purpose: "to elect a leader"})
	}
	if e.ReviewsTokens {
		needs = append(needs, permission{ruleTarget: namedTarget("tokenreviews.authentication.k8s.io", ""), verbs: []string{"create"}, purpose: "for a --grant to a ServiceAccount"})
	}
	if reads := e.readPermissions(); e.Ledger != nil && len(reads) > 0 {
		const purpose = "to share a heavy kind among workers"
		needs = append(needs, permission{ruleTarget: namedTarget("namespaces", ""), verbs: []string{"list", "watch"}, purpose: purpose, optional: true})
		for _, read := range reads {
			needs = append(needs, permission{ruleTarget: read.ruleTarget, verbs: []string{"list"}, purpose: purpose, optional: true})
		}
	}
	return needs
}

func (e *checker) policyPermissions() (needs []permission) {
	if !e.Audit || e.Files != nil {
		return nil
	}
	for _, resource := range e.catalog.Resources {
		namespace, role := "", policy.RoleOf(resource.GroupKind())
		if role == policy.RoleNone || !resource.Preferred || (role == policy.RoleMutator && !e.expands) {
			continue
		}
		if role == policy.RoleConfig && resource.Namespaced {
			namespace = cmp.Or(e.Policy.GatekeeperNamespace, policy.DefaultNamespace)
			needs = append(needs, e.namespaceLookupPermissions(resource)...)
		}
		if needs = append(needs, watchPermission(resource, namespace, "to follow policies")); role == policy.RoleConstraint && e.Publishing.Status {
			needs = append(needs, permission{ruleTarget: statusOf(targetOf(resource, "")), verbs: []string{"patch"}, purpose: "for --write-status"})
		}
	}
	if e.Publishing.ManageCRDs {
		const purpose = "for --manage-crds"
		needs = append(needs,
			permission{ruleTarget: namedTarget("customresourcedefinitions.apiextensions.k8s.io", ""), verbs: []string{"list", "watch", "create", "patch"}, purpose: purpose},
			permission{ruleTarget: statusOf(namedTarget("constrainttemplates."+policy.TemplateGroup, "")), verbs: []string{"patch"}, purpose: purpose})
	}
	return needs
}

func (e *checker) namespaceLookupPermissions(configs object.Resource) []permission {
	if e.Policy.GatekeeperNamespace != "" {
		return nil
	}
	const purpose = "to find Gatekeeper's namespace"
	webhooks := namedTarget("validatingwebhookconfigurations.admissionregistration.k8s.io", "")
	return []permission{
		{ruleTarget: targetOf(configs, ""), verbs: []string{"list", "watch"}, purpose: purpose, optional: true},
		{ruleTarget: webhooks, verbs: []string{"list", "watch"}, purpose: purpose, optional: true},
	}
}

func (e *checker) publishPermissions() (needs []permission) {
	if settings := e.Publishing; settings.Events && settings.Status {
		events := namedTarget("events", cmp.Or(e.Policy.GatekeeperNamespace, policy.DefaultNamespace))
		if settings.InvolvedNamespace {
			events.namespace = ""
		}
		needs = append(needs, permission{ruleTarget: events, verbs: []string{"create"}, purpose: "for --emit-audit-events"})
	}
	for _, kind := range e.Publishing.ReportKinds() {
		needs = append(needs, permission{ruleTarget: targetOf(object.GuessResource(kind), ""), verbs: []string{"list", "watch", "create", "patch", "delete"}, purpose: "for --reports"})
	}
	return needs
}

func (e *checker) replicationPermissions() (needs []permission) {
	for _, source := range e.sources {
		if stream := e.configMapStream(source); stream != nil {
			needs = append(needs, permission{ruleTarget: targetOf(stream.Resource, stream.Selection.Namespace), verbs: []string{"patch"}, purpose: "to say whether they have loaded"})
		}
	}
	if e.OPAService != nil {
		needs = append(needs, permission{ruleTarget: namedTarget("endpointslices.discovery.k8s.io", e.OPAService.Key.Namespace), verbs: []string{"list", "watch"}, purpose: "for --opa-service"})
	}
	return needs
}
