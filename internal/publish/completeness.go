package publish

import (
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// gapGracePeriod is how long a gap that may clear by itself, such as that of a handover, stays unpublished.
const gapGracePeriod = 10 * time.Second

// completeness says how far the findings of one constraint, or of all, can be trusted.
type completeness struct {
	gaps []finding.Problem
	// sealed means that the ledger holds all the findings that the current plan can produce.
	sealed bool
	// examined is false if the gaps cover everything, so that a total of zero would mean nothing.
	examined bool
	// pending means that the gaps are new and may clear by themselves, so the published result should stay for now.
	pending bool
}

// gapIndex sorts the gaps of the plan and of the workers by the constraints that they concern.
// The gaps of the kinds that a constraint reads come from pool.Assessment instead.
type gapIndex struct {
	// bySubject holds the gaps of single policies and of constraint kinds.
	bySubject map[finding.Subject][]finding.Problem
	// byGroup holds the API groups whose discovery has failed.
	byGroup map[string][]finding.Problem
	// general holds all other gaps, which are assumed to concern every constraint.
	general []finding.Problem
}

func indexGaps(snapshot *Snapshot) gapIndex {
	problems := slices.Clone(snapshot.Problems)
	for _, report := range snapshot.View.Reports {
		if len(report.Slices) > 0 {
			problems = append(problems, report.Problems...)
		}
	}
	if !snapshot.View.Plan.EverSealed {
		problems = append(problems, pool.FirstAuditGap())
	}
	index := gapIndex{bySubject: map[finding.Subject][]finding.Problem{}, byGroup: map[string][]finding.Problem{}}
	for _, problem := range problems {
		subject := problem.Subject
		isFailedAPI := problem.Code == finding.DiscoveryFailed && subject.Type == finding.SubjectAPI
		switch {
		case !problem.IsGap():
		case isFailedAPI && !slices.Contains(policy.Groups(), subject.Group):
			index.byGroup[subject.Group] = append(index.byGroup[subject.Group], problem)
		case concernsSomeConstraints(problem):
			index.bySubject[subject] = append(index.bySubject[subject], problem)
		default:
			index.general = append(index.general, problem)
		}
	}
	return index
}

// concernsSomeConstraints reports whether a gap affects only the constraints that depend on its subject.
func concernsSomeConstraints(gap finding.Problem) bool {
	switch gap.Subject.Type {
	case finding.SubjectConstraint, finding.SubjectTemplate:
		return true
	case finding.SubjectResource:
		return gap.Subject.Group == policy.ConstraintGroup ||
			(gap.Code == finding.PoliciesUnavailable && slices.Contains(admissionResources(), gap.Subject))
	default:
		return gap.Code == finding.ExpansionInvalid || gap.Code == finding.MutatorNotApplied
	}
}

func admissionResources() []finding.Subject {
	return []finding.Subject{
		finding.Resource(vap.Group, "validatingadmissionpolicies"), finding.Resource(vap.Group, "validatingadmissionpolicybindings"),
	}
}

// ofConstraint combines the coverage of a constraint's kinds with the indexed gaps that concern it.
func (index gapIndex) ofConstraint(c *constraint, coverage pool.ConstraintCoverage) completeness {
	if c.compiled == nil {
		return completeness{sealed: true, examined: true}
	}
	ownResource := finding.Resource(policy.ConstraintGroup, strings.ToLower(c.Kind))
	gaps := slices.Concat(c.ownGaps, index.bySubject[c.TemplateSubject()], index.bySubject[ownResource],
		c.compiled.ExpansionGaps, index.general, coverage.Gaps)
	if c.Kind == vap.BindingKind {
		for _, resource := range admissionResources() {
			gaps = append(gaps, index.bySubject[resource]...)
		}
	}
	for group, failed := range index.byGroup {
		if c.compiled.Err == nil && c.compiled.CoversGroup(group) {
			gaps = append(gaps, failed...)
		}
	}
	pending := len(index.general) > 0 || coverage.Lagging || !coverage.Sealed
	if len(gaps) == 0 && (coverage.Blocked || !coverage.Sealed) {
		gaps = append(gaps, finding.Gap(finding.NotEvaluated, c.Subject(), "it has not been evaluated"))
		pending = true
	}
	return completeness{
		gaps:     finding.SortProblems(gaps),
		sealed:   coverage.Sealed,
		examined: !coverage.Blocked && (coverage.Readable || len(gaps) == 0),
		pending:  pending,
	}
}

// overall combines the completeness of a round's constraints.
func (index gapIndex) overall(r *round) completeness {
	all := completeness{gaps: slices.Clone(index.general), sealed: r.View.Plan.EverSealed, pending: len(index.general) > 0}
	for _, gaps := range index.bySubject {
		all.gaps = append(all.gaps, gaps...)
	}
	for _, c := range r.constraints {
		all.gaps = append(all.gaps, c.gaps...)
		all.sealed = all.sealed && c.sealed
		all.pending = all.pending || c.pending
		all.examined = all.examined || c.total > 0 || (c.examined && c.key != "")
	}
	all.gaps = finding.SortProblems(all.gaps)
	all.examined = all.examined || len(all.gaps) == 0
	return all
}
