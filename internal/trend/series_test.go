package trend

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func everything(since time.Time, groupBy string) Query {
	return Query{Since: since, GroupBy: groupBy, Selects: func(search.TotalKey) bool { return true }}
}

func TestThinningKeepsTheTrueTotalsOfEachPointThatRemains(t *testing.T) {
	random := rand.New(rand.NewPCG(19, 7))
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	var points series
	totals, truth, fixedAt := map[string]int{}, map[time.Time]map[string]int{}, []time.Time{}
	for i := range 4000 {
		now = now.Add(time.Duration(1+random.IntN(7200)) * time.Second)
		owner, changes := fmt.Sprint("team-", random.IntN(20)), entries{}
		change := entry{Delta: 1 + random.IntN(3)}
		if totals[owner] > 0 && random.IntN(2) == 0 {
			change, fixedAt = entry{Delta: -1, Fixes: 1, FixSeconds: 60}, append(fixedAt, now)
		}
		changes.add(unique.Make(search.TotalKey{Owner: owner, Action: finding.Deny}), change)
		if totals[owner] += change.Delta; totals[owner] == 0 {
			delete(totals, owner)
		}
		truth[now] = maps.Clone(totals)
		if points = append(points, newPoint(pointState{Time: now, Ready: true, Complete: true}, changes)); i%50 == 0 {
			points = points.thinned(now, maxEntries)
		}
	}
	points = points.thinned(now, maxEntries)
	require.Less(t, len(points), 90+7*24+24*12)
	require.Greater(t, now.Sub(points[0].Time), Span, "one point says how the span began")
	require.LessOrEqual(t, now.Sub(points[1].Time), Span)

	for _, limit := range []int{maxEntries, 300, 1} {
		stored := map[string]string{}
		thin := points.thinned(now, limit)
		for _, p := range thin {
			stored[p.field] = p.encode()
		}
		stored[stateField] = fmt.Sprintf(`{"points": %d}`, len(thin))
		decoded, _ := decodeStore(stored, nil)
		trend := History{points: decoded}.Trend(everything(time.Time{}, "owner"))
		require.Equal(t, now, trend.Points[len(trend.Points)-1].Time)
		for _, p := range trend.Points {
			require.Equal(t, truth[p.Time], p.Groups, p.Time)
		}
		require.Equal(t, limit == 1, len(thin) == 1)

		delete(stored, thin[0].field)
		decoded, _ = decodeStore(stored, nil)
		require.Empty(t, decoded, "every total after a lost point would be wrong")
	}

	since := points[len(points)/2].Time.Add(time.Millisecond)
	recent := 0
	for _, at := range fixedAt {
		if at.After(since) {
			recent++
		}
	}
	trend := History{points: points}.Trend(everything(since, "owner"))
	require.Equal(t, since, trend.Points[0].Time)
	require.Equal(t, recent, trend.Fixes[finding.None].Count)
	require.InDelta(t, 60, trend.Fixes[finding.None].MeanSeconds, 0.001)
}

func TestThinningForgetsAHandoverButNotAnOutage(t *testing.T) {
	start := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for lasted, wantComplete := range map[time.Duration]bool{5 * time.Second: true, time.Hour: false} {
		at := func(after time.Duration, complete bool) point {
			return newPoint(pointState{Time: start.Add(after), Ready: true, Complete: complete}, entries{})
		}
		const day = 24 * time.Hour
		thin := series{at(0, true), at(day, false), at(day+lasted, true), at(30*day, true)}.thinned(start.Add(30*day), maxEntries)
		require.Len(t, thin, 3)
		require.Equal(t, wantComplete, thin[0].Complete)
	}
}

func TestTotalsWithoutNamespacesAreUnknownToAQueryThatNeedsThem(t *testing.T) {
	changes := entries{unique.Make(search.TotalKey{Action: finding.Deny}): {Delta: 5}}
	history := History{points: series{newPoint(pointState{Time: time.Now(), Ready: true, Complete: true, Coarse: true}, changes)}}
	q := everything(time.Time{}, "severity")
	require.Equal(t, 5, history.Trend(q).Points[0].Actions[finding.Deny])
	q.NeedsDetail = true
	require.Nil(t, history.Trend(q).Points[0].Actions)
	require.False(t, history.Trend(q).Points[0].Complete)
}
