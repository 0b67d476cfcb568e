package preview

import (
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
	audit.Version
	documents []manifest.Document
}

// change is what a Proposal does to the policies.
type change struct {
	ScopeOptions
	edit
	catalog       object.Catalog
	before, after version
	affected      []finding.Constraint
}

func (o ScopeOptions) newVersion(documents []manifest.Document, set *policy.Set, catalog object.Catalog) version {
	return version{Version: audit.NewVersion(set, audit.NewPoolScope(set, catalog, o.Excluded, o.AllowSecrets)), documents: documents}
}

func newChange(e edit, before, after version, catalog object.Catalog, options ScopeOptions) change {
	c := change{ScopeOptions: options, edit: e, catalog: catalog, before: before, after: after}
	c.affected = audit.Affected(before.Version, after.Version)
	// A constraint that cannot be evaluated on either side has no versions to compare.
	for _, next := range after.Set.Constraints {
		if next.Err != nil && slices.ContainsFunc(e.touched, func(d manifest.Document) bool {
			return next.IsDefinedBy(d) || (next.Needs.ExternalData && roleOf(d) == policy.RoleProvider)
		}) {
			c.affected = append(c.affected, next.Constraint)
		}
	}
	c.affected = audit.SortConstraints(c.affected)
	return c
}

// comparable returns the affected constraints whose findings after the change can be worked out.
func (c change) comparable() []finding.Constraint {
	return slices.DeleteFunc(slices.Clone(c.affected), func(name finding.Constraint) bool {
		return c.after.Constraints[name] != nil && !c.after.CanEvaluate(name)
	})
}

// sideOf reduces a version to the constraints that are compared.
func (c change) sideOf(v version) side {
	names := slices.DeleteFunc(c.comparable(), func(name finding.Constraint) bool { return !v.CanEvaluate(name) })
	scope := v.ScopeOf(names, c.catalog, c.Excluded)
	s := side{Audited: scope.Audited, Inventory: scope.Inventory, Lookups: scope.Lookups, Inputs: scope.Inputs, Trials: v.Set.Trials}
	s.Documents = slices.DeleteFunc(slices.Clone(v.documents), func(d manifest.Document) bool {
		role := roleOf(d)
		return (role == policy.RoleTemplate || role == policy.RoleAdmissionPolicy || role.IsConstraint()) &&
			!slices.ContainsFunc(names, func(name finding.Constraint) bool { return v.Constraints[name].IsDefinedBy(d) })
	})
	return s
}

// stored returns, by key, the compared constraints that exist before the change and cannot be evaluated then.
func (c change) stored() map[string]finding.Constraint {
	stored := map[string]finding.Constraint{}
	for _, name := range c.comparable() {
		if old := c.before.Constraints[name]; old != nil && !c.before.CanEvaluate(name) {
			stored[old.Key] = name
		}
	}
	return stored
}

// problems returns the problems that the change adds, and the existing ones that concern what it affects.
func (c change) problems() []finding.Problem {
	subjects := map[finding.Subject]bool{}
	for _, d := range c.touched {
		subjects[policy.SubjectOf(d)] = true
	}
	for _, name := range c.affected {
		subjects[name.Subject()], subjects[name.TemplateSubject()] = true, true
		if next := c.after.Constraints[name]; next != nil {
			for _, gap := range next.ExpansionGaps {
				subjects[gap.Subject] = true
			}
		}
	}
	for _, v := range []version{c.before, c.after} {
		for _, problem := range audit.NewScope(v.Only(c.affected), c.catalog, c.Excluded).Problems {
			subjects[problem.Subject] = subjects[problem.Subject] || problem.IsGap()
		}
	}
	problems := slices.DeleteFunc(slices.Clone(c.after.Scope.Problems), func(p finding.Problem) bool {
		return !subjects[p.Subject] && slices.Contains(c.before.Scope.Problems, p)
	})
	for i := range problems {
		problems[i].Message = strings.ReplaceAll(problems[i].Message, policy.NetworkHint,
			"builtins that reach the network are always off in a preview")
	}
	if problems = append(problems, c.edit.problems...); len(c.affected) == 0 {
		problems = append(problems, finding.Note(finding.NoMatch, finding.Component("preview"), "the change affects no constraint"))
	}
	return problems
}
