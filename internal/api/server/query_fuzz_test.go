package server

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAQueryIsRefusedOrCanBeContinued(f *testing.F) {
	f.Add("constraint=K/a&namespace=b&kind=po&action=deny&limit=7&search=a+%22b", "shelf", "place")
	f.Add("continue="+pageCursor{Filter: new(Filter).digest(), Skip: 1}.String(), "", "")
	f.Fuzz(func(t *testing.T, raw, shelf, position string) {
		q, err := parsePageQuery(raw, "search")
		if err != nil {
			return
		}
		require.True(t, q.limit >= 1 && q.limit <= MaxLimit)
		next := q.Values()
		next.Set("continue", pageCursor{Filter: q.digest(), Range: shelf, Position: position}.String())
		again, err := parsePageQuery(next.Encode(), "search")
		require.NoError(t, err)
		require.Equal(t, q.Filter, again.Filter)
	})
}
