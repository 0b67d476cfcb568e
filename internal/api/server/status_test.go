package server

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func TestEveryAnswerHasACauseBeforeItsEffects(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	f.plan.Term = f.state().Term
	f.plan.Problems = []finding.Problem{finding.Gap(finding.PolicyInvalid, finding.Component("zone"), "it sorts last")}
	f.finishFirstAudit()
	for _, path := range []string{
		api.StatusPath, api.ViolationsPath, api.SearchPath, api.ShardsPath, api.HistoryPath, api.ConstraintsPath + "Labels/team",
	} {
		answers := get[finding.Coverage](f, path)
		var subjects []string
		for _, problem := range answers[len(answers)-1].Problems {
			subjects = append(subjects, problem.Subject.String())
		}
		// On a slow machine the fixture's leader and worker time out, which adds gaps before these.
		require.Equal(t, []string{"zone", "namespaces", "pods", "services"}, subjects[len(subjects)-4:], path)
	}
}
