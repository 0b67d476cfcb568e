package publish

import (
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// gapGracePeriod is how long a gap that may pass by itself, as a handover's does, goes unpublished.
const gapGracePeriod = 10 * time.Second

// completeness is how far some findings can be trusted.
type completeness struct {
	gaps []finding.Problem
	// sealed means that the ledger holds all that can be found.
	sealed bool
	// examined is false when the gaps leave nothing, so that a count of zero says nothing.
	examined bool
	// pending means that the gaps are new, and may pass by themselves.
	pending bool
}

func (c *completeness) addTransient(gaps ...finding.Problem) {
	c.gaps, c.pending = append(c.gaps, gaps...), c.pending || len(gaps) > 0
}

func (c *completeness) addStream(stream pool.Coverage) {
	c.gaps = append(c.gaps, stream.Gaps...)
	c.sealed = c.sealed && stream.Sealed
	c.pending = c.pending || stream.Lagging || !stream.Sealed
}

// coverage works out which gaps concern which constraint.
type coverage struct {
	*round
	assessment pool.Assessment
	// bySubject holds the gaps of single policies, and byGroup those of APIs. The general
	// ones are all others, and are taken to concern every constraint.
	bySubject map[finding.Subject][]finding.Problem
	byGroup   map[string][]finding.Problem
	general   []finding.Problem
	planned   map[string]pool.Constraint
	compiled  map[string]*policy.Constraint
}

func newCoverage(r *round) *coverage {
	c := &coverage{
		round: r, assessment: pool.Assess(r.View),
		bySubject: map[finding.Subject][]finding.Problem{}, byGroup: map[string][]finding.Problem{},
		planned: map[string]pool.Constraint{}, compiled: map[string]*policy.Constraint{},
	}
	for _, planned := range r.View.Plan.Constraints {
		c.planned[planned.Key] = planned
	}
	for _, compiled := range r.Set.Constraints {
		c.compiled[compiled.Key] = compiled
	}
	problems := slices.Clone(r.Problems)
	for _, report := range r.View.Reports {
		if len(report.Slices) > 0 {
			problems = append(problems, report.Problems...)
		}
	}
	for _, gap := range slices.DeleteFunc(problems, func(p finding.Problem) bool { return !p.IsGap() }) {
		switch {
		case gap.Code == finding.DiscoveryFailed && gap.Subject.Type == finding.SubjectAPI && !slices.Contains(policy.Groups(), gap.Subject.Group):
			c.byGroup[gap.Subject.Group] = append(c.byGroup[gap.Subject.Group], gap)
		case concernsSomeConstraints(gap):
			c.bySubject[gap.Subject] = append(c.bySubject[gap.Subject], gap)
		default:
			c.general = append(c.general, gap)
		}
	}
	if !r.View.Plan.EverSealed {
		c.general = append(c.general, pool.FirstAuditGap())
	}
	return c
}

// concernsSomeConstraints reports whether a gap leaves the constraints that do not depend on its subject complete.
func concernsSomeConstraints(gap finding.Problem) bool {
	switch gap.Subject.Type {
	case finding.SubjectConstraint, finding.SubjectTemplate:
		return true
	case finding.SubjectResource:
		return gap.Subject.Group == policy.ConstraintGroup
	default:
		return gap.Code == finding.ExpansionInvalid || gap.Code == finding.MutatorNotApplied
	}
}

func (c *coverage) of(subject *constraint) completeness {
	compiled, planned := c.compiled[subject.key], c.planned[subject.key]
	if compiled == nil {
		return completeness{sealed: true, examined: true}
	}
	s := completeness{sealed: c.View.Plan.EverSealed, gaps: slices.Concat(subject.ownGaps,
		c.bySubject[subject.TemplateSubject()], c.bySubject[finding.Resource(policy.ConstraintGroup, strings.ToLower(subject.Kind))], compiled.ExpansionGaps)}
	s.addTransient(c.general...)
	for _, stream := range c.audited {
		if subject.byKind[stream.GroupKind()] > 0 || (compiled.Err == nil && compiled.Covers(stream.Resource)) {
			read := c.assessment.CoverageOf(stream.ID())
			s.addStream(read)
			s.examined = s.examined || read.Readable
		}
	}
	for group, gaps := range c.byGroup {
		if compiled.Err == nil && compiled.CoversGroup(group) {
			s.gaps = append(s.gaps, gaps...)
		}
	}
	blocked := planned.Blocked
	for _, kind := range planned.Kinds(true) {
		if stream := c.View.Plan.Stream(kind.String()); stream != nil {
			s.addStream(c.assessment.CoverageOf(stream.ID()))
			blocked = blocked || stream.FeedState == pool.FeedGap
		}
	}
	if len(s.gaps) == 0 && (blocked || !s.sealed) {
		s.addTransient(finding.Gap(finding.NotEvaluated, subject.Subject(), "it has not been evaluated"))
	}
	s.gaps = finding.SortProblems(s.gaps)
	s.examined = !blocked && (s.examined || len(s.gaps) == 0)
	return s
}

func (c *coverage) overall() completeness {
	s := completeness{sealed: c.View.Plan.EverSealed}
	s.addTransient(c.general...)
	for _, gaps := range c.bySubject {
		s.gaps = append(s.gaps, gaps...)
	}
	for _, subject := range c.constraints {
		s.gaps = append(s.gaps, subject.gaps...)
		s.sealed, s.pending = s.sealed && subject.sealed, s.pending || subject.pending
		s.examined = s.examined || subject.total > 0 || (subject.examined && subject.key != "")
	}
	s.gaps, s.examined = finding.SortProblems(s.gaps), s.examined || len(s.gaps) == 0
	return s
}

// excludes reports whether the cluster serves kinds that a constraint covers, and none is audited.
func (c *coverage) excludes(subject *constraint) bool {
	compiled := c.compiled[subject.key]
	return compiled != nil && compiled.Err == nil &&
		!slices.ContainsFunc(c.audited, func(s *pool.Stream) bool { return compiled.Covers(s.Resource) }) &&
		slices.ContainsFunc(c.Catalog.Resources, func(r object.Resource) bool { return r.Preferred && compiled.Covers(r) })
}
