package publish

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

func TestAGapReachesTheConstraintsThatItsSubjectConcerns(t *testing.T) {
	ours, other := finding.Constraint{Kind: "Ours", Name: "a"}, finding.Constraint{Kind: "Other", Name: "a"}
	for name, c := range map[string]struct {
		code             finding.Code
		subject          finding.Subject
		reaches, pending bool
	}{
		"its template": {code: finding.PolicyInvalid, subject: ours.TemplateSubject(), reaches: true},
		"its kind of constraint": {
			code: finding.PoliciesUnavailable, subject: finding.Resource(policy.ConstraintGroup, "ours"), reaches: true,
		},
		"another template":   {code: finding.PolicyInvalid, subject: other.TemplateSubject()},
		"another constraint": {code: finding.PolicyInvalid, subject: other.Subject()},
		"another kind of constraint": {
			code: finding.PoliciesUnavailable, subject: finding.Resource(policy.ConstraintGroup, "other"),
		},
		"the discovery of policies": {
			code: finding.DiscoveryFailed, subject: finding.API(policy.ConstraintGroup, "v1"), reaches: true, pending: true,
		},
		"a file whose name reads like another template": {
			code: finding.FileInvalid, subject: finding.File(other.TemplateSubject().String()), reaches: true, pending: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			gap := finding.Gap(c.code, c.subject, "it is broken")
			index := indexGaps(&Snapshot{View: pool.View{Plan: &pool.Plan{EverSealed: true}}, Problems: []finding.Problem{gap}})
			covered := pool.ConstraintCoverage{Coverage: pool.Coverage{Sealed: true, Readable: true}}
			got := index.ofConstraint(&constraint{Constraint: ours, compiled: &policy.Constraint{}}, covered)
			require.Equal(t, c.reaches, finding.HasGap(got.gaps))
			require.Equal(t, c.pending, got.pending)
		})
	}
}
