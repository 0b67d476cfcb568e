package publish

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoResultIsEverMissingWhileReportsSplit(t *testing.T) {
	const limit = 100
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		open, stored := map[string]entry{}, map[string][]entry{}
		held := func() (places []string) {
			for _, from := range slices.Sorted(maps.Keys(stored)) {
				for _, e := range stored[from] {
					places = append(places, e.sortKey)
				}
			}
			return places
		}
		for range 8 {
			for range random.IntN(40) {
				if place := fmt.Sprintf("%03d", random.IntN(80)); random.IntN(3) == 0 {
					delete(open, place)
				} else if open[place].sortKey == "" {
					open[place] = entry{sortKey: place, encoded: make([]byte, 1+random.IntN(30))}
				}
			}
			staying := slices.DeleteFunc(held(), func(place string) bool { return open[place].sortKey == "" })
			for done := false; !done; {
				var spans []span
				for from, entries := range stored {
					spans = append(spans, parseSpan(span{from: from, to: entries[len(entries)-1].sortKey}.String()))
				}
				d := newReportSplitter(spans, limit, func(from string, entries []entry) bool {
					if random.IntN(12) == 0 {
						return false
					}
					if stored[from] = entries; len(entries) == 0 {
						delete(stored, from)
					}
					bytes, now := 0, held()
					for _, e := range entries {
						bytes += len(e.encoded)
					}
					require.LessOrEqual(t, bytes, limit)
					slices.Sort(now)
					require.False(t, slices.ContainsFunc(staying, func(place string) bool {
						_, found := slices.BinarySearch(now, place)
						return !found
					}), "seed %d", seed)
					return true
				})
				for _, place := range slices.Sorted(maps.Keys(open)) {
					d.add(open[place])
				}
				done = d.finish()
			}
			require.Equal(t, slices.Sorted(maps.Keys(open)), held(), "seed %d", seed)
		}
	}
}
