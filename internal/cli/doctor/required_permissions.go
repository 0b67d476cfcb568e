package doctor

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ruleTarget is the objects that an RBAC rule applies to.
type ruleTarget struct {
	schema.GroupResource
	subresource string
	// An empty namespace or name means all.
	namespace, name string
}

// permission is something that a coordinator or a worker must be allowed to do.
type permission struct {
	ruleTarget
	verbs   []string
	purpose string
	// optional means that findings are still correct without it.
	optional bool
}

func targetOf(resource object.Resource, namespace string) ruleTarget {
	return ruleTarget{GroupResource: schema.GroupResource{Group: resource.Group, Resource: resource.Plural}, namespace: namespace}
}

func namedTarget(resource, namespace string) ruleTarget {
	return ruleTarget{GroupResource: schema.ParseGroupResource(resource), namespace: namespace}
}

func (t ruleTarget) status() ruleTarget {
	t.subresource = "status"
	return t
}

func (t ruleTarget) withName(name string) ruleTarget {
	t.name = name
	return t
}

func required(purpose string, target ruleTarget, verbs ...string) permission {
	return permission{ruleTarget: target, verbs: verbs, purpose: purpose}
}

func optional(purpose string, target ruleTarget, verbs ...string) permission {
	return permission{ruleTarget: target, verbs: verbs, purpose: purpose, optional: true}
}

func watchPermission(resource object.Resource, namespace, purpose string) permission {
	if resource.Watchable {
		return required(purpose, targetOf(resource, namespace), "list", "watch")
	}
	return required(purpose, targetOf(resource, namespace), "list")
}

// readPermissions returns the lists and watches of workers.
func (e *checker) readPermissions() (needs []permission) {
	for _, resource := range e.scope.Audited {
		needs = append(needs, watchPermission(resource, "", "to audit them"))
	}
	for _, resource := range e.scope.Inventory {
		needs = append(needs, watchPermission(resource, "", "for data.inventory"))
	}
	for _, resource := range e.scope.Lookups {
		needs = append(needs, watchPermission(resource, "", "for the admission policies that read them"))
	}
	if e.scope.NeedsNamespaces() {
		needs = append(needs, watchPermission(object.Namespaces(), "", "for constraints that read an object's Namespace"))
	}
	for _, stream := range e.streams {
		needs = append(needs, watchPermission(stream.Resource, stream.Selection.Namespace, "to replicate them"))
	}
	return needs
}

// identityPermissions is empty for the embedded ledger, which no other cluster can share.
func (e *checker) identityPermissions() []permission {
	if e.Ledger == nil {
		return nil
	}
	return []permission{optional("to tell clusters apart in one Redis", namedTarget("namespaces", "").withName("kube-system"), "get")}
}

func (e *checker) workerPermissions() []permission {
	return append(e.readPermissions(), e.identityPermissions()...)
}

func (e *checker) coordinatorPermissions() []permission {
	needs := slices.Concat(e.policyPermissions(), e.publishPermissions(), e.replicationPermissions(), e.identityPermissions())
	if e.Lease != nil {
		leases := namedTarget("leases.coordination.k8s.io", e.Lease.Namespace)
		needs = append(needs, required("to elect a leader", leases, "create"),
			required("to elect a leader", leases.withName(e.Lease.Name), "get", "update"))
	}
	if e.ReviewsTokens {
		needs = append(needs,
			required("for a --grant to a ServiceAccount, or api=rbac", namedTarget("tokenreviews.authentication.k8s.io", ""),
				"create"))
	}
	if e.ReviewsAccess {
		needs = append(needs, required("for --grant api=rbac", namedTarget("subjectaccessreviews.authorization.k8s.io", ""), "create"))
	}
	if e.Audit && e.Policy.OwnerKey != "" {
		needs = append(needs, watchPermission(object.Namespaces(), "", "for --owner-key"))
	}
	if reads := e.readPermissions(); e.Ledger != nil && len(reads) > 0 {
		needs = append(needs, optional("for the API's filters on namespaces", namedTarget("namespaces", ""), "list", "watch"))
		for _, read := range reads {
			needs = append(needs, optional("to count a kind before it is read", read.ruleTarget, "list"))
		}
	}
	return needs
}

func (e *checker) policyPermissions() (needs []permission) {
	if !e.Audit {
		return nil
	}
	for _, resource := range e.catalog.Resources {
		role := policy.RoleOf(resource.GroupKind())
		if role == policy.RoleExemption && resource.Preferred {
			needs = append(needs, optional("to obey Exemptions", targetOf(resource, ""), "list", "watch"))
		}
		if role == policy.RoleExemption || e.Files != nil {
			continue
		}
		if role == policy.RoleNone || !resource.Preferred || (role == policy.RoleMutator && !e.expands) ||
			(role.IsAdmission() && !e.Policy.AdmissionPolicies) {
			continue
		}
		if role == policy.RoleProvider && !e.callsProviders {
			continue
		}
		namespace := ""
		if role == policy.RoleConfig && resource.Namespaced {
			namespace = cmp.Or(e.Policy.GatekeeperNamespace, policy.DefaultNamespace)
			needs = append(needs, e.namespaceLookupPermissions(resource)...)
		}
		needs = append(needs, watchPermission(resource, namespace, "to follow policies"))
		if role == policy.RoleConstraint && e.Publishing.Status {
			needs = append(needs, required("for --write-status", targetOf(resource, "").status(), "patch"))
		}
	}
	if e.Publishing.ManageCRDs {
		const purpose = "for --manage-crds"
		needs = append(needs,
			required(purpose, namedTarget("customresourcedefinitions.apiextensions.k8s.io", ""), "list", "watch", "create", "patch"),
			required(purpose, namedTarget("constrainttemplates."+policy.TemplateGroup, "").status(), "patch"))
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
		optional(purpose, targetOf(configs, ""), "list", "watch"),
		optional(purpose, webhooks, "list", "watch"),
	}
}

func (e *checker) publishPermissions() (needs []permission) {
	if settings := e.Publishing; settings.Events && settings.Status {
		events := namedTarget("events", cmp.Or(settings.EventNamespace, e.Policy.GatekeeperNamespace, policy.DefaultNamespace))
		if settings.InvolvedNamespace {
			events.namespace = ""
		}
		needs = append(needs, required("for --emit-audit-events", events, "create"))
	}
	for _, kind := range e.Publishing.ReportKinds() {
		needs = append(needs, required("for --reports", targetOf(object.GuessResource(kind), ""), "list", "watch", "create", "patch",
			"delete"))
	}
	for _, kind := range e.Publishing.UnusedReportKinds() {
		if resource, served := e.catalog.Find(kind); served && len(e.Publishing.ReportKinds()) > 0 {
			needs = append(needs, optional("to delete the Reports of an earlier --reports", targetOf(resource, ""), "list", "delete"))
		}
	}
	return needs
}

func (e *checker) replicationPermissions() (needs []permission) {
	for _, source := range e.sources {
		if stream := e.configMapStream(source); stream != nil {
			needs = append(needs, required("to say whether they have loaded", targetOf(stream.Resource, stream.Selection.Namespace),
				"patch"))
		}
	}
	if e.OPAService != nil {
		needs = append(needs, required("for --opa-service", namedTarget("endpointslices.discovery.k8s.io", e.OPAService.Key.Namespace),
			"list", "watch"))
	}
	return needs
}
