package vap

import (
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// Problems returns what a user must know to read the binding's findings.
func (b *Binding) Problems(subject finding.Subject) (problems []finding.Problem) {
	if where := b.compiled.program.Reads.NeedsAdmission; where != "" {
		problems = append(problems, finding.Note(finding.PolicyWarning, subject,
			"it may never fire in an audit, where every object stands for a CREATE without an oldObject: see its policy's %s", where))
	}
	if b.parameters.unknown {
		problems = append(problems, finding.Note(finding.NotServed, subject,
			"its parameters are of the kind %s, which the cluster does not serve", b.parameters.resource.Kind))
	}
	if b.environment.Files {
		problems = append(problems, b.fileProblems(subject)...)
	}
	return append(problems, b.misspeltResources(subject)...)
}

// fileProblems covers what only an API server could tell.
func (b *Binding) fileProblems(subject finding.Subject) (problems []finding.Problem) {
	for _, t := range b.conversions {
		problems = append(problems, finding.Gap(finding.NotEvaluated, subject,
			"not evaluated on %s: its policy is for %s, and only an API server can convert between them", t.audited.Kind, t.matched.Kind))
	}
	if p := b.parameters; p.reference != nil && !p.stored && !b.hasGiven && len(b.targets) > 0 {
		problems = append(problems, finding.Gap(finding.NotEvaluated, subject,
			"its parameters are of the kind %s, and the files hold none; add them to the policies or to the objects", p.resource.Kind))
	}
	for _, resource := range b.environment.Resources {
		namesGroup := func(rule registrationv1.NamedRuleWithOperations) bool {
			return slices.Contains(rule.APIGroups, resource.Group)
		}
		matched := b.CoversKind(resource.GroupKind(), true) || b.CoversKind(resource.GroupKind(), false)
		if resource.Plural == "" && !matched && slices.ContainsFunc(b.policy.creating(), namesGroup) {
			problems = append(problems, finding.Note(finding.NoMatch, subject,
				"it is taken not to match %s, whose plural is not known; add its CRD to the files", resource.Kind))
		}
	}
	return problems
}

// misspeltResources returns a note for each rule that names a kind in place of its resource, or names the wrong API group.
func (b *Binding) misspeltResources(subject finding.Subject) (notes []finding.Problem) {
	for _, rule := range slices.Concat(b.policy.creating(), b.binding.creating()) {
		names := wholeResources(rule)
		isNamed := func(r object.Resource) bool {
			return match.Listed(rule.APIGroups, r.Group) && match.Listed(names, r.Plural)
		}
		for _, name := range names {
			similar := slices.DeleteFunc(slices.Clone(b.environment.Resources), func(r object.Resource) bool {
				return r.Plural == "" || !r.HasName(name)
			})
			if len(similar) > 0 && !slices.ContainsFunc(similar, isNamed) {
				notes = append(notes,
					finding.Note(finding.NoMatch, subject, "%s in the API groups %q matches nothing: did you mean %s in %q?",
						name, rule.APIGroups, similar[0].Plural, similar[0].Group))
			}
		}
	}
	return notes
}
