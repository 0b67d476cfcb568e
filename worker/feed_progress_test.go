package worker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFeedPositionIsReportedOnlyOnceItsChangesAreEvaluated(t *testing.T) {
	var p feedProgress
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	position := func(n int64) map[string]int64 { return map[string]int64{"feed": n} }

	p.delivered(position(5), at(10))
	require.Equal(t, position(0), p.advance(at(10)), "a feed that is loaded but not evaluated is still reported")
	p.delivered(position(6), at(20))
	require.Equal(t, position(0), p.advance(at(9)))
	require.Equal(t, position(5), p.advance(at(19)), "constant change does not stop progress")
	require.Equal(t, position(6), p.advance(time.Time{}))

	p.delivered(nil, at(30))
	require.Empty(t, p.advance(at(29)))
}
