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
		"Redis":    func(t *testing.T, pool string) *Ledger { return opener(guarded(t, testbed.For(t)))(t, pool) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, open(t, "journal"))
			require.NoError(t, f.commit(saying("0:\x01", "found by the first audit")))
			mark := f.state().Journal
			require.Zero(t, mark.Number, "only changes under a whole plan are news")
			f.publish(func(p *Publication) { p.EverSealed = true })

			random, replayed := rand.New(rand.NewPCG(1, 2)), map[string]string{"0:\x01": "found by the first audit;"}
			for range 20 {
				for range random.IntN(5) {
					messages := []string{"12:a", "bö\n", "ccc"}[random.IntN(2):][:random.IntN(3)]
					require.NoError(t, f.commit(saying(fmt.Sprintf("%d:\x01", random.IntN(3)), messages...), saying("same", "always")))
				}
				end := f.state().Journal
				require.NoError(t, f.WalkJournal(t.Context(), f.feed.Incarnation, mark, end, func(change Change) error {
					before, after, err := change.Findings()
					require.Equal(t, things().GroupKind(), change.Kind)
					require.Equal(t, replayed[change.Name], messagesOf(before))
					require.NotEqual(t, before, after)
					require.True(t, change.Time.After(mark.Time) && !change.Time.After(end.Time))
					if replayed[change.Name] = messagesOf(after); after == nil {
						delete(replayed, change.Name)
					}
					return err
				}))
				stored := map[string]string{}
				for _, found := range f.findings(FindingsQuery{}) {
					stored[found.Object.Name] += found.Message + ";"
				}
				require.Equal(t, stored, replayed)
				mark = end
			}
			require.NoError(t, f.term.MarkAnnounced(t.Context(), mark))
			require.Equal(t, mark.Time, f.state().AnnouncedAt)

			ignore := func(Change) error { return nil }
			for i := range 6 {
				require.NoError(t, f.commit(saying("large", strings.Repeat("x", journalBytes/8+i))))
			}
			end := f.state().Journal
			require.ErrorIs(t, f.WalkJournal(t.Context(), f.feed.Incarnation, mark, end, ignore), ErrLogTrimmed)
			require.NoError(t, f.WalkJournal(t.Context(), f.feed.Incarnation, JournalPosition{Number: end.Number - 3}, end, ignore))
		})
	}
}

func TestABulletinLastsForItsTerm(t *testing.T) {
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
