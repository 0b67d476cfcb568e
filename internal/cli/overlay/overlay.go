// Package overlay lays files over a cluster, for audit --against-cluster. It only reads the cluster.
//
// The files are not trusted: a Provider among them is never called, an Exemption excuses nothing new, and a Config counts only in
// Gatekeeper's namespace. Whatever keeps an object from being laid over the cluster's is a gap.
package overlay

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/apply"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
)

// Request is a cluster, its policies, and the files to lay over it.
type Request struct {
	Client   *kube.Client
	Catalog  object.Catalog
	Compiler *policy.Compiler
	Options  policy.Options
	Excluded audit.Exclusions
	// Policies are the current ones. PoliciesInCluster is false if they come from files.
	Policies          *source.Snapshot
	PoliciesInCluster bool

	Documents []manifest.Document
	// Namespace is for the Documents that name none.
	Namespace string
}

// builder is one call of Build.
type builder struct {
	Request
	applier apply.Applier
	// catalog is Catalog with the kinds that the files define.
	catalog  object.Catalog
	crds     map[string]crdResult
	problems []finding.Problem
}

// Build compiles the policies with and without the files, and reads the cluster's version of each object that they need.
func Build(ctx context.Context, request Request) (audit.Overlay, []finding.Problem, error) {
	b := &builder{Request: request, applier: apply.NewApplier(), crds: map[string]crdResult{}}
	b.addCRDs()
	documents := b.placed()
	current := b.Policies.Documents
	proposed, changed := audit.Propose(current, b.proposedPolicies(ctx, documents))
	o := audit.Overlay{Catalog: b.catalog, Excluded: b.Excluded, Documents: documents, Policies: changed, List: b.list}

	options := b.Options
	options.GatekeeperNamespace = cmp.Or(options.GatekeeperNamespace, namespaceOfConfig(current))
	schemas := source.ClusterSchemas(ctx, b.Client)
	compile := func(documents []manifest.Document, catalog object.Catalog) (audit.Version, error) {
		set, err := b.Compiler.Compile(ctx, documents, options.In(engine.EnvironmentOf(catalog), documents))
		if err != nil {
			return audit.Version{}, err
		}
		set.Lint(schemas)
		return audit.NewVersion(set, audit.NewScope(set, catalog, b.Excluded)), nil
	}
	var err error
	if o.Before, err = compile(current, b.Catalog); err != nil {
		return o, nil, err
	}
	if o.After, err = compile(proposed, b.catalog); err != nil {
		return o, nil, err
	}
	o.Files = b.applyObjects(ctx, documents, o.Before, o.After)
	b.noteChangedCRDs(ctx, documents, o.After)
	for _, problem := range b.Policies.Problems {
		if problem.Code != finding.NoConstraints || len(o.After.Constraints) == 0 {
			b.problems = append(b.problems, problem)
		}
	}
	return o, b.problems, ctx.Err()
}

// namespaceOfConfig returns that of the Config which is obeyed now, so that one in the files cannot choose another.
func namespaceOfConfig(current []manifest.Document) string {
	configs := slices.DeleteFunc(slices.Clone(current), func(d manifest.Document) bool { return roleOf(d) != policy.RoleConfig })
	if len(configs) == 1 {
		return cmp.Or(configs[0].Object.GetNamespace(), policy.DefaultNamespace)
	}
	return policy.DefaultNamespace
}

func roleOf(d manifest.Document) policy.Role {
	return policy.RoleOf(d.Object.GroupVersionKind().GroupKind())
}

// proposedPolicies returns the documents that may change the policies, as they would be stored.
func (b *builder) proposedPolicies(ctx context.Context, documents []manifest.Document) (proposed []manifest.Document) {
	current := map[policy.DocumentID]manifest.Document{}
	for _, d := range b.Policies.Documents {
		current[policy.IDOf(d)] = d
	}
	for _, d := range documents {
		old, exists := current[policy.IDOf(d)]
		switch role := roleOf(d); {
		case role == policy.RoleNone && exists:
			// It is a parameter object among the policy files, which hides the cluster's.
		case role == policy.RoleNone:
			continue
		case role.IsAdmission() && !b.Options.AdmissionPolicies:
			b.noteIgnored(d, "not evaluated, because --admission-policies is false")
			continue
		case exists && b.PoliciesInCluster:
			d = b.asStored(ctx, d)
		}
		switch why := refusal(roleOf(d)); {
		case why == "":
			proposed = append(proposed, d)
		case exists && reflect.DeepEqual(old.Object.Object["spec"], d.Object.Object["spec"]):
		case exists && roleOf(d) == policy.RoleExemption:
			// audit.Overlay holds it to its current version.
			proposed = append(proposed, d)
			b.noteIgnored(d, "it excuses only what its current version does too, because it is among the audited files")
		default:
			b.noteIgnored(d, why)
		}
	}
	return proposed
}

// refusal says why a change to a kind of policy is not taken from the files, or is empty.
func refusal(role policy.Role) string {
	switch role {
	case policy.RoleExemption:
		return "it excuses nothing as written here, because it is among the audited files; only the current Exemptions count"
	case policy.RoleProvider:
		return "it is not called as written here, because it is among the audited files; only the current Providers count"
	default:
		return ""
	}
}

func (b *builder) noteIgnored(d manifest.Document, why string) {
	b.problems = append(b.problems, finding.Note(finding.PolicyIgnored, policy.SubjectOf(d), "%s: %s", d.Location(), why))
}

// list returns nothing for a kind that only the files define.
func (b *builder) list(
	ctx context.Context, resource object.Resource, namespace string, mask *fieldmask.Mask, page func([]object.Raw) error,
) error {
	if _, served := b.Catalog.Find(resource.Kind); !served {
		return nil
	}
	target := kube.Select(resource, object.Selection{Namespace: namespace})
	target.Mask = mask
	return b.Client.List(ctx, target, page)
}
