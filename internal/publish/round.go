package publish

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// round is a Snapshot, with what all reconcilers derive from it. They share it, so it must not be changed.
type round struct {
	*Snapshot
	// audited is sorted by group, version and kind, which is the order of the violations in a status.
	audited []*pool.Stream
	// constraints holds all constraints among the policies, and byKey only those in the plan.
	constraints []*constraint
	byKey       map[string]*constraint
	templates   []policyObject
	// deleted holds the constraints that are no longer among the policies, but that finalizers keep in the cluster.
	deleted []*liveObject
	// byAction counts the findings by enforcement action.
	byAction map[string]int
	overall  completeness
}

// policyObject is a template or a constraint.
type policyObject struct {
	document *unstructured.Unstructured
	// live is nil if the policies come from files.
	live *liveObject
	// ownGaps holds the gaps whose subject is this object.
	ownGaps []finding.Problem
}

type constraint struct {
	finding.Constraint
	policyObject
	completeness
	// key is empty, and compiled is nil, if the constraint does not apply to audits.
	key      string
	compiled *policy.Constraint
	// total and byKind count its findings.
	total  int
	byKind map[schema.GroupKind]int
}

// roundBuilder turns Snapshots into rounds, and holds what carries over from one to the next.
type roundBuilder struct {
	live map[finding.Subject]*liveObject
	// gapSince holds when each constraint stopped being complete. The zero Subject stands for the whole audit.
	gapSince map[finding.Subject]time.Time
}

func (b *roundBuilder) build(snapshot *Snapshot) *round {
	r := &round{Snapshot: snapshot, byKey: map[string]*constraint{}, byAction: map[string]int{}}
	for i := range r.View.Plan.Streams {
		if stream := &r.View.Plan.Streams[i]; stream.Audited {
			r.audited = append(r.audited, stream)
		}
	}
	slices.SortFunc(r.audited, func(a, b *pool.Stream) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Kind.Kind, b.Kind.Kind))
	})
	b.live = observeAll(snapshot, b.live)
	index, assessment := indexGaps(snapshot), pool.Assess(r.View)
	r.addPolicies(b.live, index)
	r.count(assessment)

	gapSince := map[finding.Subject]time.Time{}
	applyGracePeriod := func(subject finding.Subject, c completeness) completeness {
		if len(c.gaps) > 0 {
			gapSince[subject] = cmp.Or(b.gapSince[subject], r.At)
			c.pending = c.pending && r.At.Sub(gapSince[subject]) < gapGracePeriod
		}
		return c
	}
	for _, c := range r.constraints {
		c.completeness = applyGracePeriod(c.Subject(), index.ofConstraint(c, assessment.Constraint(c.key)))
	}
	r.overall = applyGracePeriod(finding.Subject{}, index.overall(r))
	b.gapSince = gapSince

	// Excluded kinds do not make the audit incomplete. But a reader of one status does not know of the flag, and would
	// take a total of zero for a pass.
	for _, c := range r.constraints {
		if r.excludesAllKindsOf(c) {
			c.gaps = append(c.gaps, finding.Gap(finding.Excluded, c.Subject(), "--exclude-kinds names every kind that it matches"))
			c.examined = false
		}
	}
	return r
}

func (r *round) addPolicies(live map[finding.Subject]*liveObject, index gapIndex) {
	keys := map[finding.Constraint]string{}
	for _, planned := range r.View.Plan.Constraints {
		keys[planned.Constraint] = planned.Key
	}
	compiled := map[string]*policy.Constraint{}
	for _, c := range r.Set.Constraints {
		compiled[c.Key] = c
	}
	// If two documents have the same name, the last one counts.
	seen := map[finding.Subject]bool{}
	for _, document := range slices.Backward(r.Documents) {
		subject := policy.SubjectOf(document)
		if seen[subject] {
			continue
		}
		seen[subject] = true
		o := policyObject{document: document.Object, live: live[subject], ownGaps: index.bySubject[subject]}
		switch subject.Type {
		case finding.SubjectTemplate:
			r.templates = append(r.templates, o)
		case finding.SubjectConstraint:
			name := finding.Constraint{Kind: subject.Kind, Name: subject.Name}
			key := keys[name]
			c := &constraint{Constraint: name, policyObject: o, key: key, compiled: compiled[key], byKind: map[schema.GroupKind]int{}}
			r.constraints = append(r.constraints, c)
			if key != "" {
				r.byKey[key] = c
			}
		default:
		}
	}
	for subject, o := range live {
		if o.deleting && subject.Type == finding.SubjectConstraint && !seen[subject] {
			r.deleted = append(r.deleted, o)
		}
	}
}

// count skips the findings of constraints and kinds that have left the plan, as the API does.
func (r *round) count(assessment pool.Assessment) {
	for _, count := range r.View.Counts {
		if c := r.byKey[count.Constraint]; c != nil && assessment.Audits(count.Kind) {
			c.total += count.Findings
			c.byKind[count.Kind] += count.Findings
			r.byAction[count.Action] += count.Findings
		}
	}
}

// excludesAllKindsOf reports whether the cluster serves kinds that a constraint matches, but none of them is audited.
func (r *round) excludesAllKindsOf(c *constraint) bool {
	return c.compiled != nil && c.compiled.Err == nil &&
		!slices.ContainsFunc(r.audited, func(s *pool.Stream) bool { return c.compiled.Covers(s.Resource) }) &&
		slices.ContainsFunc(r.Catalog.Resources, func(served object.Resource) bool { return served.Preferred && c.compiled.Covers(served) })
}

// violated returns the audited streams that have findings.
func (r *round) violated() []*pool.Stream {
	kinds := map[schema.GroupKind]bool{}
	for _, count := range r.View.Counts {
		kinds[count.Kind] = true
	}
	return slices.DeleteFunc(slices.Clone(r.audited), func(s *pool.Stream) bool { return !kinds[s.GroupKind()] })
}
