package preview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ScopeOptions are the coordinator's settings that affect which kinds are read. See audit.NewPoolScope.
type ScopeOptions struct {
	Excluded     audit.Exclusions
	AllowSecrets bool
}

// version is all the pool's policies before or after the change, with the Scope that the leader would give them.
type version struct {
	documents   []manifest.Document
	set         *policy.Set
	scope       audit.Scope
	constraints map[finding.Constraint]*policy.Constraint
}

func (v version) canEvaluate(name finding.Constraint) bool {
	c := v.constraints[name]
	return c != nil && c.Err == nil && !v.scope.Inputs[c.Key].Blocked
}

// change is what a Proposal does to the policies.
type change struct {
	ScopeOptions
	proposal      Proposal
	catalog       object.Catalog
	before, after version
	affected      []finding.Constraint
}

func (o ScopeOptions) newVersion(documents []manifest.Document, set *policy.Set, catalog object.Catalog) version {
	scope := audit.NewPoolScope(set, catalog, o.Excluded, o.AllowSecrets)
	v := version{documents: documents, set: set, scope: scope, constraints: map[finding.Constraint]*policy.Constraint{}}
	for _, c := range set.Constraints {
		v.constraints[c.Constraint] = c
	}
	return v
}

func newChange(proposal Proposal, before, after version, catalog object.Catalog, options ScopeOptions) change {
	c := change{ScopeOptions: options, proposal: proposal, catalog: catalog, before: before, after: after, affected: []finding.Constraint{}}
	for _, constraint := range slices.Concat(c.before.set.Constraints, c.after.set.Constraints) {
		if !slices.Contains(c.affected, constraint.Constraint) && c.affects(constraint.Constraint) {
			c.affected = append(c.affected, constraint.Constraint)
		}
	}
	slices.SortFunc(c.affected, func(a, b finding.Constraint) int { return cmp.Compare(a.String(), b.String()) })
	return c
}

// affects reports whether a constraint's findings may differ. That can happen without an edit to it: another constraint may
// add a kind to the inventory that this one reads too.
func (c change) affects(name finding.Constraint) bool {
	old, next := c.before.constraints[name], c.after.constraints[name]
	if old == nil || next == nil || old.Version != next.Version || c.before.canEvaluate(name) != c.after.canEvaluate(name) {
		return true
	}
	if next.Err != nil && c.proposes(name) {
		return true
	}
	inventory := c.after.scope.Inputs[next.Key].Inventory
	return (!next.Native && !slices.Equal(c.before.set.AuditExcluded, c.after.set.AuditExcluded)) ||
		!slices.Equal(c.before.scope.Inputs[old.Key].Inventory, inventory) ||
		(len(inventory) > 0 && !slices.Equal(c.before.set.SyncExcluded, c.after.set.SyncExcluded))
}

// proposes reports whether the Proposal has a constraint, its template or its admission policy.
func (c change) proposes(name finding.Constraint) bool {
	return slices.ContainsFunc(c.proposal.Documents, c.after.constraints[name].IsDefinedBy)
}

// comparable returns the affected constraints whose findings after the change can be worked out.
func (c change) comparable() []finding.Constraint {
	return slices.DeleteFunc(slices.Clone(c.affected), func(name finding.Constraint) bool {
		return c.after.constraints[name] != nil && !c.after.canEvaluate(name)
	})
}

// narrow returns the Scope of some of a version's constraints, with only their own problems.
func (c change) narrow(v version, names []finding.Constraint) audit.Scope {
	set := *v.set
	set.Problems = nil
	set.Constraints = slices.DeleteFunc(slices.Clone(set.Constraints), func(c *policy.Constraint) bool {
		return !slices.Contains(names, c.Constraint)
	})
	return audit.NewScope(&set, c.catalog, c.Excluded)
}

// sideOf reduces a version to the constraints that are compared. Their inputs come from the full Scope, because what a
// constraint finds in the inventory depends on the other constraints.
func (c change) sideOf(v version) side {
	names := slices.DeleteFunc(c.comparable(), func(name finding.Constraint) bool { return !v.canEvaluate(name) })
	s := side{Audited: c.narrow(v, names).Audited, Inputs: map[string]policy.Inputs{}, Trials: v.set.Trials}
	var read []object.Kind
	for _, name := range names {
		key := v.constraints[name].Key
		s.Inputs[key] = v.scope.Inputs[key]
		read = append(read, s.Inputs[key].Inventory...)
	}
	s.Inventory = slices.DeleteFunc(slices.Clone(v.scope.Inventory), func(r object.Resource) bool { return !slices.Contains(read, r.Kind) })
	s.Lookups = c.narrow(v, names).Lookups
	s.Documents = slices.DeleteFunc(slices.Clone(v.documents), func(d manifest.Document) bool {
		role := roleOf(d)
		return (role == policy.RoleTemplate || role == policy.RoleAdmissionPolicy || role.IsConstraint()) &&
			!slices.ContainsFunc(names, func(name finding.Constraint) bool { return v.constraints[name].IsDefinedBy(d) })
	})
	return s
}

// stored returns, by key, the compared constraints that exist before the change and cannot be evaluated then.
func (c change) stored() map[string]finding.Constraint {
	stored := map[string]finding.Constraint{}
	for _, name := range c.comparable() {
		if old := c.before.constraints[name]; old != nil && !c.before.canEvaluate(name) {
			stored[old.Key] = name
		}
	}
	return stored
}

// problems returns the problems that the change adds, and the existing ones that concern what it affects.
func (c change) problems() []finding.Problem {
	subjects := map[finding.Subject]bool{}
	for _, d := range c.proposal.Documents {
		subjects[policy.SubjectOf(d)] = true
	}
	for _, name := range c.affected {
		subjects[name.Subject()], subjects[name.TemplateSubject()] = true, true
		if next := c.after.constraints[name]; next != nil {
			for _, gap := range next.ExpansionGaps {
				subjects[gap.Subject] = true
			}
		}
	}
	for _, problem := range slices.Concat(c.narrow(c.before, c.affected).Problems, c.narrow(c.after, c.affected).Problems) {
		subjects[problem.Subject] = subjects[problem.Subject] || problem.IsGap()
	}
	problems := slices.DeleteFunc(slices.Clone(c.after.scope.Problems), func(p finding.Problem) bool {
		return !subjects[p.Subject] && slices.Contains(c.before.scope.Problems, p)
	})
	for i := range problems {
		problems[i].Message = strings.ReplaceAll(problems[i].Message, policy.NetworkHint,
			"builtins that reach the network are always off in a preview")
	}
	if len(c.affected) == 0 {
		problems = append(problems, finding.Note(finding.NoMatch, finding.Component("preview"), "the change affects no constraint"))
	}
	return problems
}
