package server

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func TestTheTrendIsBoundedAndNeverForgetsThatATimeWasIncomplete(t *testing.T) {
	const seconds, incomplete = 5 * maxPoints, 7
	var c trendRecorder
	start := time.Unix(0, 0)
	for i := range seconds {
		at := start.Add(time.Duration(i) * time.Second)
		c.addPoint(api.TrendPoint{Time: at, Complete: i != incomplete, Actions: map[string]int{finding.Deny: i}})
	}
	points := c.trend().Points
	require.LessOrEqual(t, len(points), maxPoints)
	require.Equal(t, start, points[0].Time)
	require.Equal(t, seconds-2, points[len(points)-2].Actions[finding.Deny])
	next := slices.IndexFunc(points, func(p api.TrendPoint) bool { return p.Time.After(start.Add(incomplete * time.Second)) })
	require.False(t, points[next-1].Complete)

	c.addPoint(api.TrendPoint{Time: start.Add(2 * trendSpan)})
	require.Len(t, c.trend().Points, 2, "one says how the day began")
}
