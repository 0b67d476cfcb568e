package publish

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// round is a Brief, and what follows from it. It must not be changed.
type round struct {
	*Snapshot
	// audited is in the order of a status: by group, version and kind.
	audited []*pool.Stream
	// constraints holds every one among the policies, and byKey those that the plan has.
	constraints []*constraint
	byKey       map[string]*constraint
	templates   []policyObject
	byAction    map[string]int
	// overall is the standing of the audit as a whole.
	overall completeness
}

// policyObject is a template or a constraint.
type policyObject struct {
	document *unstructured.Unstructured
	// live is nil unless it is in the cluster.
	live *liveObject
	// ownGaps holds the gaps that are about the object itself.
	ownGaps []finding.Problem
}

type constraint struct {
	finding.Constraint
	policyObject
	completeness
	// key is empty when the constraint does not apply to audits.
	key    string
	total  int
	byKind map[schema.GroupKind]int
}

// roundBuilder turns Briefs into rounds.
type roundBuilder struct {
	// live and troubledSince are keyed by KIND/NAME.
	live     map[string]*liveObject
	gapSince map[string]time.Time
}

func (j *roundBuilder) build(snapshot *Snapshot) *round {
	r := &round{Snapshot: snapshot, byKey: map[string]*constraint{}, byAction: map[string]int{}}
	for i := range snapshot.View.Plan.Streams {
		if stream := &snapshot.View.Plan.Streams[i]; stream.Audited {
			r.audited = append(r.audited, stream)
		}
	}
	slices.SortFunc(r.audited, func(a, b *pool.Stream) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Kind.Kind, b.Kind.Kind))
	})
	j.live = observeAll(snapshot, j.live)
	coverage := newCoverage(r)
	j.addPolicies(r, coverage)
	r.count(coverage.assessment)

	gapSince := map[string]time.Time{}
	weigh := func(subject string, s completeness) completeness {
		if len(s.gaps) > 0 {
			gapSince[subject] = cmp.Or(j.gapSince[subject], snapshot.At)
			s.pending = s.pending && snapshot.At.Sub(gapSince[subject]) < gapGracePeriod
		}
		return s
	}
	for _, c := range r.constraints {
		c.completeness = weigh(c.String(), coverage.of(c))
	}
	r.overall, j.gapSince = weigh("", coverage.overall()), gapSince
	// The audit is as complete as it was asked to be, but a reader of the status does not know what was asked.
	for _, c := range r.constraints {
		if coverage.excludes(c) {
			c.gaps, c.examined = append(c.gaps, finding.Gap(finding.Excluded, c.Subject(), "--exclude-kinds names every kind that it matches")), false
		}
	}
	return r
}

func (j *roundBuilder) addPolicies(r *round, coverage *coverage) {
	keys := map[finding.Constraint]string{}
	for _, planned := range r.View.Plan.Constraints {
		keys[planned.Constraint] = planned.Key
	}
	// Of two documents with one name, the last counts.
	taken := map[string]bool{}
	for _, document := range slices.Backward(r.Documents) {
		name := finding.Constraint{Kind: document.Object.GetKind(), Name: document.Object.GetName()}
		subject := name.String()
		if taken[subject] {
			continue
		}
		o := policyObject{document: document.Object, live: j.live[subject], ownGaps: coverage.bySubject[policy.SubjectOf(document)]}
		switch policy.RoleOf(document.Object.GroupVersionKind().GroupKind()) {
		case policy.RoleTemplate:
			r.templates, taken[subject] = append(r.templates, o), true
		case policy.RoleConstraint:
			c := &constraint{Constraint: name, policyObject: o, key: keys[name], byKind: map[schema.GroupKind]int{}}
			if r.constraints, taken[subject] = append(r.constraints, c), true; c.key != "" {
				r.byKey[c.key] = c
			}
		default:
		}
	}
}

// count leaves out what the plan no longer covers, as the API does.
func (r *round) count(assessment pool.Assessment) {
	for _, count := range r.View.Counts {
		if c := r.byKey[count.Constraint]; c != nil && assessment.Audits(count.Kind) {
			c.total += count.Findings
			c.byKind[count.Kind] += count.Findings
			r.byAction[count.Action] += count.Findings
		}
	}
}

// violated returns the audited streams that have findings.
func (r *round) violated() []*pool.Stream {
	kinds := map[schema.GroupKind]bool{}
	for _, count := range r.View.Counts {
		kinds[count.Kind] = true
	}
	return slices.DeleteFunc(slices.Clone(r.audited), func(s *pool.Stream) bool { return !kinds[s.GroupKind()] })
}
