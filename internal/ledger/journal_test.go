package ledger

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func messagesOf(findings []finding.Finding) string {
	var text strings.Builder
	for _, found := range findings {
		text.WriteString(found.Message + ";")
	}
	return text.String()
}

func TestTheJournal(t *testing.T) {
	for name, open := range map[string]backend{
		"embedded": embedded,
		"Redis":    func(t *testing.T, pool string) *Ledger { return opener(securedRedis(t, testbed.For(t)))(t, pool) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, open(t, "journal"))
			require.NoError(t, f.commit(writeOf("0:\x01", "found by the first audit")))
			position := f.state().Journal
			require.Zero(t, position.Number, "the journal starts once the plan is sealed")
			f.publish(func(p *Publication) { p.EverSealed = true })

			random, replayed := rand.New(rand.NewPCG(1, 2)), map[string]string{"0:\x01": "found by the first audit;"}
			for range 20 {
				for range random.IntN(5) {
					messages := []string{"12:a", "bö\n", "ccc"}[random.IntN(2):][:random.IntN(3)]
					require.NoError(t, f.commit(writeOf(fmt.Sprintf("%d:\x01", random.IntN(3)), messages...), writeOf("same", "always")))
				}
				end := f.state().Journal
				require.NoError(t, f.WalkJournal(t.Context(), f.feed.Incarnation, position, end, func(change Change) error {
					before, after, err := change.Findings()
					require.Equal(t, things().GroupKind(), change.Kind)
					require.Equal(t, replayed[change.Name], messagesOf(before))
					require.NotEqual(t, before, after)
					require.True(t, change.Time.After(position.Time) && !change.Time.After(end.Time))
					replayed[change.Name] = messagesOf(after)
					if after == nil {
						delete(replayed, change.Name)
					}
					return err
				}))
				stored := map[string]string{}
				for _, found := range f.findings(FindingsQuery{}) {
					stored[found.Object.Name] += found.Message + ";"
				}
				require.Equal(t, stored, replayed)
				position = end
			}
			require.NoError(t, f.term.MarkAnnounced(t.Context(), position))
			require.Equal(t, position.Time, f.state().AnnouncedAt)

			f.SetHistoryBytes(64 << 10)
			f.publish(func(p *Publication) { p.EverSealed = true })
			ignore := func(Change) error { return nil }
			for i := range 6 {
				require.NoError(t, f.commit(writeOf("large", strings.Repeat("x", f.limits.journalBytes/8+i))))
			}
			end := f.state().Journal
			require.ErrorIs(t, f.WalkJournal(t.Context(), f.feed.Incarnation, position, end, ignore), ErrLogTrimmed)
			require.NoError(t, f.WalkJournal(t.Context(), f.feed.Incarnation, JournalPosition{Number: end.Number - 3}, end, ignore))
		})
	}
}

func TestALeaderStatusLastsForItsTerm(t *testing.T) {
	f := newFixture(t, embedded(t, ""))
	require.NoError(t, f.term.SetLeaderStatus(t.Context(), []byte("news")))
	first := f.state()
	require.Equal(t, "news", string(must(f.Read(t.Context(), first, ReadOptions{Policies: true, Pool: true}))(t).LeaderStatus))

	next := must(f.BeginTerm(t.Context(), first, "next"))(t)
	require.ErrorIs(t, f.term.SetLeaderStatus(t.Context(), []byte("late")), ErrFenced)
	require.ErrorIs(t, f.term.Confirm(t.Context()), ErrFenced)
	require.NoError(t, next.Confirm(t.Context()))
	require.Empty(t, f.state().LeaderStatus)
}
