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
		held := func() (keys []string) {
			for _, from := range slices.Sorted(maps.Keys(stored)) {
				for _, e := range stored[from] {
					keys = append(keys, e.sortKey)
				}
			}
			return keys
		}
		for range 8 {
			for range random.IntN(40) {
				key := fmt.Sprintf("%03d", random.IntN(80))
				if random.IntN(3) == 0 {
					delete(open, key)
				} else if open[key].sortKey == "" {
					open[key] = entry{sortKey: key, encoded: make([]byte, 1+random.IntN(30))}
				}
			}
			staying := slices.DeleteFunc(held(), func(key string) bool { return open[key].sortKey == "" })
			for done := false; !done; {
				var spans []span
				for from, entries := range stored {
					spans = append(spans, parseSpan(span{from: from, to: entries[len(entries)-1].sortKey}.String()))
				}
				splitter := newReportSplitter(spans, limit, func(from string, entries []entry) bool {
					if random.IntN(12) == 0 {
						return false
					}
					stored[from] = entries
					if len(entries) == 0 {
						delete(stored, from)
					}
					bytes, now := 0, held()
					for _, e := range entries {
						bytes += len(e.encoded)
					}
					require.LessOrEqual(t, bytes, limit)
					slices.Sort(now)
					require.False(t, slices.ContainsFunc(staying, func(key string) bool {
						_, found := slices.BinarySearch(now, key)
						return !found
					}), "seed %splitter", seed)
					return true
				})
				for _, key := range slices.Sorted(maps.Keys(open)) {
					splitter.add(open[key])
				}
				done = splitter.finish()
			}
			require.Equal(t, slices.Sorted(maps.Keys(open)), held(), "seed %splitter", seed)
		}
	}
}
