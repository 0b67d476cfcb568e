package ledger

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// findingsOf writes a constraint's message on each of some objects. With no message it removes their findings.
func findingsOf(constraint string, objects int, message ...string) []Write {
	writes, r := make([]Write, objects), record(constraint, message...)
	for i := range writes {
		writes[i] = Write{Key: object.Key{Namespace: "shop", Name: fmt.Sprint(i)}, Records: []finding.Record{r}}
	}
	return writes
}

func omittedBy(t *testing.T, err error) []Omission {
	t.Helper()
	full, isFull := errors.AsType[*FullError](err)
	require.True(t, isFull, "%v", err)
	return full.Omitted
}

func TestLargeConstraintsLeaveRoomForSmallOnes(t *testing.T) {
	const maxMemory, objects = 32 << 20, 300
	server, ctx := must(testbed.For(t).StartRedis(t.Context(), fmt.Sprint("maxmemory ", maxMemory)))(t), t.Context()
	f := newFixture(t, opener(Options{URL: server.URL()})(t, DefaultPool))
	f.publish(func(p *Publication) { p.EverSealed = true })
	for _, constraint := range []string{"first", "second", "third"} {
		omitted := omittedBy(t, f.commit(findingsOf(constraint, objects, strings.Repeat("x", 100_000))...))
		require.Len(t, f.findings(FindingsQuery{Constraint: constraint}), objects-len(omitted))
		require.Equal(t, constraint, omitted[0].Constraint)
		require.NoError(t, f.commit(findingsOf("small after "+constraint, objects, "short")...))
	}
	require.Less(t, must(server.UsedMemory(ctx))(t), int64(maxMemory))

	room := must(f.session.Room(ctx, f.claim, "third"))(t)
	require.False(t, room.RedisFull)
	require.NoError(t, f.commit(findingsOf("first", objects)...))
	require.Greater(t, must(f.session.Room(ctx, f.claim, "third"))(t).Bytes, room.Bytes+1<<20)
	require.NoError(t, f.term.Verify(ctx))
}

func TestTheHistoryGivesWayInAFillingRedis(t *testing.T) {
	const maxMemory = 100 << 20
	server, ctx := must(testbed.For(t).StartRedis(t.Context(), fmt.Sprint("maxmemory ", maxMemory)))(t), t.Context()
	f := newFixture(t, opener(Options{URL: server.URL()})(t, DefaultPool))
	f.publish(func(p *Publication) { p.EverSealed = true })
	journalBytes := func() int { return must(server.Do(ctx, "HGET", f.keys.single("journal")[0], "bytes").Int())(t) }
	for i := range 150 {
		require.NoError(t, f.commit(writeOf("a", fmt.Sprint(i, strings.Repeat("x", 100_000)))))
	}
	require.InDelta(t, maxMemory/5-500_000, journalBytes(), 500_000)
	require.NoError(t, server.Do(ctx, "SETRANGE", "another program's", 62<<20, "x").Err())
	require.NoError(t, f.commit(writeOf("a", "short")))
	require.InDelta(t, 8<<20-500_000, journalBytes(), 500_000)
}

func TestAFullRedisTakesEveryWriteThatLeadsToRoom(t *testing.T) {
	for name, config := range map[string]string{"with INFO": "", "without INFO": "user default on nopass ~* &* +@all -info"} {
		t.Run(name, func(t *testing.T) {
			server, ctx := must(testbed.For(t).StartRedis(t.Context(), config))(t), t.Context()
			f := newFixture(t, opener(Options{URL: server.URL()})(t, DefaultPool))
			big := writeOf("big", strings.Repeat("x", 2<<20))
			require.NoError(t, f.commit(writeOf("a", "a long message"), big))
			require.NoError(t, server.Do(ctx, "CONFIG", "SET", "maxmemory", 1).Err())

			f = newFixture(t, f.Ledger)
			require.NoError(t, errors.Join(f.term.Heartbeat(ctx), f.session.Heartbeat(ctx, []byte("report")), f.term.Verify(ctx)))
			writes := []Write{writeOf("new", "refused"), writeOf("a", "shorter")}
			omitted := omittedBy(t, f.commit(writes...))
			require.Equal(t, []object.Key{writes[0].Key, writes[0].Key}, []object.Key{omitted[0].Key, omitted[1].Key})
			require.Equal(t, []string{"rule", ""}, []string{omitted[0].Constraint, omitted[1].Constraint})
			f.session.lastSent--
			require.Equal(t, omitted, omittedBy(t, f.commit(writes...)), "a repeat gets the same answer")
			require.Equal(t, Room{RedisFull: true}, must(f.session.Room(ctx, f.claim, "rule"))(t))

			require.NoError(t, f.commit(Write{Key: big.Key, Records: []finding.Record{record("rule")}, Feed: &object.Raw{Key: big.Key}}))
			require.Equal(t, []string{"shorter"}, f.messages())
			require.NoError(t, f.commit(Write{Key: writes[0].Key, Feed: writes[0].Feed}), "a small feed always fits")

			f.publish(func(p *Publication) { p.Streams = nil })
			require.NoError(t, f.term.SweepFindings(ctx, things().GroupKind(), f.state().Counts))
			require.NoError(t, f.term.SweepFeed(ctx, things().String()))
			require.NotRegexp(t, "bytes:|length:|findings", server.Do(ctx, "HKEYS", f.keys.single("meta")[0]).String())
			require.NotContains(t, server.Do(ctx, "KEYS", "*").String(), "Thing")
		})
	}
}

func TestAConstraintHasALimitWithoutMaxmemory(t *testing.T) {
	f := newFixture(t, embedded(t, ""))
	f.limits.constraintBytes = 105_000
	require.Len(t, omittedBy(t, f.commit(findingsOf("large", 30, strings.Repeat("x", 10_000))...)), 20)
	require.NoError(t, f.commit(findingsOf("small", 30, "short")...))
	require.NoError(t, f.commit(findingsOf("large", 30, "shortened")...))
}

func readPage(tb testing.TB, l *Ledger, query FindingsQuery) {
	read := 0
	query.Kind, query.PageSize = things().GroupKind(), 100
	require.NoError(tb, l.Findings(tb.Context(), query, func(StoredRecord) bool {
		read++
		return read < query.PageSize
	}))
	require.Equal(tb, query.PageSize, read)
}

func TestAnEmbeddedPageCostsTheSameAmongMoreFindings(t *testing.T) {
	f := newFixture(t, embedded(t, ""))
	// Sorting or copying an index allocates in proportion to it. The least of a few readings leaves out other goroutines' work.
	allocatedAmong := func(findings int) (least uint64) {
		require.NoError(t, f.commit(findingsOf("rule", findings, "message")...))
		least = 1 << 62
		for range 5 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			readPage(t, f.Ledger, FindingsQuery{Incarnation: f.feed.Incarnation})
			readPage(t, f.Ledger, FindingsQuery{Incarnation: f.feed.Incarnation, Constraint: "rule", Namespace: "shop"})
			runtime.ReadMemStats(&after)
			least = min(least, after.TotalAlloc-before.TotalAlloc)
		}
		return least
	}
	few := allocatedAmong(200)
	require.Less(t, allocatedAmong(5000), few+100_000)
}

func BenchmarkEmbeddedPage(b *testing.B) {
	for _, findings := range []int{1200, 120_000} {
		b.Run(fmt.Sprint(findings), func(b *testing.B) {
			l := NewEmbedded()
			defer l.Close()
			f := newFixture(b, l)
			require.NoError(b, f.commit(findingsOf("rule", findings, "message")...))
			for b.Loop() {
				readPage(b, l, FindingsQuery{Incarnation: f.feed.Incarnation})
			}
		})
	}
}
