package server

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAQueryIsRefusedOrCanBeContinued(f *testing.F) {
	f.Add("constraint=K/a&namespace=b&kind=po&action=deny&limit=7&search=a+%22b", "shelf", "place")
	f.Add("continue="+cursor{Filter: new(Filter).digest(), Skip: 1}.String(), "", "")
	f.Fuzz(func(t *testing.T, raw, shelf, position string) {
		q, err := parseQuery(raw, "search")
		if err != nil {
			return
		}
		require.True(t, q.limit >= 1 && q.limit <= MaxLimit)
		next := q.Values()
		next.Set("continue", cursor{Filter: q.digest(), Shelf: shelf, Position: position}.String())
		again, err := parseQuery(next.Encode(), "search")
		require.NoError(t, err)
		require.Equal(t, q.Filter, again.Filter)
	})
}
