package search

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

func FuzzAQueryIsRefusedOrCanBeContinued(f *testing.F) {
	f.Add("constraint=K/a&namespace=b&kind=po&action=deny&limit=7&search=a+%22b", "range", "position")
	f.Add("continue="+new(PageQuery).continueToken(pageCursor{Skip: 1}), "", "")
	f.Fuzz(func(t *testing.T, rawQuery, rangeName, position string) {
		q, err := ParsePageQuery(rawQuery, api.SearchParameter)
		if err != nil {
			return
		}
		require.True(t, q.limit >= 1 && q.limit <= api.MaxLimit)
		next := q.Values()
		next.Set("continue", q.continueToken(pageCursor{Range: rangeName, Position: position}))
		again, err := ParsePageQuery(next.Encode(), api.SearchParameter)
		require.NoError(t, err)
		require.Equal(t, q.Filter, again.Filter)
	})
}
