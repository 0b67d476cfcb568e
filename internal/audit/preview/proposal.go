package preview

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// Validate rejects a Proposal that is empty or too large, or that has an object which is neither a policy nor a parameter of one.
func (p Proposal) Validate() error {
	count := len(p.Documents) + len(p.Delete)
	if count == 0 {
		return errors.New("there is no policy to preview")
	}
	if count > MaxDocuments {
		return fmt.Errorf("%d policy objects are more than the limit of %d", count, MaxDocuments)
	}
	if i := slices.IndexFunc(p.Documents, func(d manifest.Document) bool { return d.Object == nil }); i >= 0 {
		return fmt.Errorf("documents[%d]: object is missing", i)
	}
	isParameter := policy.ParameterFilter(p.Documents)
	for i, d := range p.Documents {
		switch location := cmp.Or(d.Location(), fmt.Sprintf("documents[%d]", i)); {
		case !policy.IsPolicy(d) && !isParameter(d):
			return fmt.Errorf("%s: %s of %s is no policy kind; is one of them misspelt?",
				location, d.Object.GetKind(), d.Object.GetAPIVersion())
		case d.Object.GetName() == "":
			return fmt.Errorf("%s: metadata.name is missing", location)
		}
	}
	return p.validateDeletions()
}

func (p Proposal) validateDeletions() error {
	for i, r := range p.Delete {
		if r.Kind == "" || r.Name == "" {
			return fmt.Errorf("delete[%d]: it needs a kind and a name", i)
		}
		if slices.ContainsFunc(p.Documents, r.names) {
			return fmt.Errorf("%s is both among the proposed objects and to be deleted", r)
		}
	}
	return nil
}

// edit is a Proposal applied to the pool's policies.
type edit struct {
	// documents holds the policies afterwards, and touched those that are proposed or deleted.
	documents, touched []manifest.Document
	problems           []finding.Problem
}

func (p Proposal) appliedTo(current []manifest.Document) edit {
	e := edit{documents: slices.Clone(current)}
	for _, r := range p.Delete {
		found := slices.DeleteFunc(slices.Clone(current), func(d manifest.Document) bool { return !r.names(d) })
		switch {
		case len(found) == 0:
			e.problems = append(e.problems,
				finding.Gap(finding.NotFound, finding.Argument(r.String()), "not deleted: the pool has no such policy%s", r.hint(current)))
		case slices.ContainsFunc(found, func(d manifest.Document) bool { return policy.IDOf(d) != policy.IDOf(found[0]) }):
			e.problems = append(e.problems, finding.Gap(finding.NotFound, finding.Argument(r.String()),
				"not deleted: it names several policies; write KIND.GROUP/NAME or KIND/NAMESPACE/NAME"))
		default:
			e.touched = append(e.touched, found[0])
			e.documents = slices.DeleteFunc(e.documents, func(d manifest.Document) bool { return r.names(d) || endsWith(d, found[0]) })
		}
	}
	e.documents, _ = audit.Propose(e.documents, p.Documents)
	e.touched = append(e.touched, p.Documents...)
	return e
}

// endsWith reports whether a policy has no effect once another is deleted. A template takes its constraints with it, and
// the API server ignores a binding that has no policy.
func endsWith(d, deleted manifest.Document) bool {
	switch name := deleted.Object.GetName(); roleOf(deleted) {
	case policy.RoleTemplate:
		return roleOf(d) == policy.RoleConstraint && strings.EqualFold(d.Object.GetKind(), name)
	case policy.RoleAdmissionPolicy:
		return roleOf(d) == policy.RoleBinding && vap.PolicyName(d.Object) == name
	default:
		return false
	}
}

func roleOf(d manifest.Document) policy.Role {
	return policy.RoleOf(d.Object.GroupVersionKind().GroupKind())
}
