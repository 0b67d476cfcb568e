package doctor

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// place is what a rule of a Role is about.
type place struct {
	schema.GroupResource
	subresource string
	// namespace is empty for all, and name for any.
	namespace, name string
}

// need is what a role must be allowed.
type need struct {
	place
	verbs   []string
	purpose string
	// optional means that the results are right without it.
	optional bool
}

func placeOf(resource object.Resource, namespace string) place {
	return place{GroupResource: schema.GroupResource{Group: resource.Group, Resource: resource.Plural}, namespace: namespace}
}

func named(resource, namespace string) place {
	return place{GroupResource: schema.ParseGroupResource(resource), namespace: namespace}
}

func statusOf(resource place) place {
	resource.subresource = "status"
	return resource
}

func toFollow(resource object.Resource, namespace, purpose string) need {
	n := need{place: placeOf(resource, namespace), verbs: []string{"list"}, purpose: purpose}
	if resource.Watchable {
		n.verbs = append(n.verbs, "watch")
	}
	return n
}

// reads returns what workers follow.
func (e *examination) reads() (needs []need) {
	for _, resource := range e.scope.Audited {
		needs = append(needs, toFollow(resource, "", "to audit them"))
	}
	for _, resource := range e.scope.Inventory {
		needs = append(needs, toFollow(resource, "", "for data.inventory"))
	}
	if e.scope.NeedsNamespaces() {
		needs = append(needs, toFollow(object.Namespaces(), "", "for constraints that read an object's Namespace"))
	}
	for _, stream := range e.streams {
		needs = append(needs, toFollow(stream.Resource, stream.Selection.Namespace, "to replicate them"))
	}
	return needs
}

// identity is of no use with the embedded ledger.
func (e *examination) identity() []need {
	if e.Ledger == nil {
		return nil
	}
	system := named("namespaces", "")
	system.name = "kube-system"
	return []need{{place: system, verbs: []string{"get"}, purpose: "to tell clusters apart in one Redis", optional: true}}
}

func (e *examination) workerNeeds() []need { return append(e.reads(), e.identity()...) }

func (e *examination) coordinatorNeeds() []need {
	needs := slices.Concat(e.policyNeeds(), e.resultNeeds(), e.replicationNeeds(), e.identity())
	if e.Lease != nil {
		leases := named("leases.coordination.k8s.io", e.Lease.Namespace)
		ours := leases
		ours.name = e.Lease.Name
		needs = append(needs, need{place: leases, verbs: []string{"create"}, purpose: "to elect a leader"},
			need{place: ours, verbs: []string{"get", "update"}, purpose: "to elect a leader"})
	}
	if e.ReviewsTokens {
		needs = append(needs, need{place: named("tokenreviews.authentication.k8s.io", ""), verbs: []string{"create"}, purpose: "for a --grant to a ServiceAccount"})
	}
	if reads := e.reads(); e.Ledger != nil && len(reads) > 0 {
		const purpose = "to share a heavy kind among workers"
		needs = append(needs, need{place: named("namespaces", ""), verbs: []string{"list", "watch"}, purpose: purpose, optional: true})
		for _, read := range reads {
			needs = append(needs, need{place: read.place, verbs: []string{"list"}, purpose: purpose, optional: true})
		}
	}
	return needs
}

func (e *examination) policyNeeds() (needs []need) {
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
			needs = append(needs, e.namespaceNeeds(resource)...)
		}
		if needs = append(needs, toFollow(resource, namespace, "to follow policies")); role == policy.RoleConstraint && e.Publishing.Status {
			needs = append(needs, need{place: statusOf(placeOf(resource, "")), verbs: []string{"patch"}, purpose: "for --write-status"})
		}
	}
	if e.Publishing.ManageCRDs {
		const purpose = "for --manage-crds"
		needs = append(needs,
			need{place: named("customresourcedefinitions.apiextensions.k8s.io", ""), verbs: []string{"list", "watch", "create", "patch"}, purpose: purpose},
			need{place: statusOf(named("constrainttemplates."+policy.TemplateGroup, "")), verbs: []string{"patch"}, purpose: purpose})
	}
	return needs
}

func (e *examination) namespaceNeeds(configs object.Resource) []need {
	if e.Policy.GatekeeperNamespace != "" {
		return nil
	}
	const purpose = "to find Gatekeeper's namespace"
	webhooks := named("validatingwebhookconfigurations.admissionregistration.k8s.io", "")
	return []need{
		{place: placeOf(configs, ""), verbs: []string{"list", "watch"}, purpose: purpose, optional: true},
		{place: webhooks, verbs: []string{"list", "watch"}, purpose: purpose, optional: true},
	}
}

func (e *examination) resultNeeds() (needs []need) {
	if settings := e.Publishing; settings.Events && settings.Status {
		events := named("events", cmp.Or(e.Policy.GatekeeperNamespace, policy.DefaultNamespace))
		if settings.InvolvedNamespace {
			events.namespace = ""
		}
		needs = append(needs, need{place: events, verbs: []string{"create"}, purpose: "for --emit-audit-events"})
	}
	for _, kind := range e.Publishing.ReportKinds() {
		needs = append(needs, need{place: placeOf(object.Guess(kind), ""), verbs: []string{"list", "watch", "create", "patch", "delete"}, purpose: "for --reports"})
	}
	return needs
}

func (e *examination) replicationNeeds() (needs []need) {
	for _, source := range e.sources {
		if stream := e.configMapStream(source); stream != nil {
			needs = append(needs, need{place: placeOf(stream.Resource, stream.Selection.Namespace), verbs: []string{"patch"}, purpose: "to say whether they have loaded"})
		}
	}
	if e.OPAService != nil {
		needs = append(needs, need{place: named("endpointslices.discovery.k8s.io", e.OPAService.Key.Namespace), verbs: []string{"list", "watch"}, purpose: "for --opa-service"})
	}
	return needs
}
