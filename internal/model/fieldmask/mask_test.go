package fieldmask_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	sigsjson "sigs.k8s.io/json"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
)

func randomName(random *rand.Rand) string { return []string{"a", "b", "é\"\n"}[random.IntN(3)] }

func randomMask(random *rand.Rand) *fieldmask.Mask {
	root := &fieldmask.Mask{}
	for range random.IntN(5) {
		child := root
		for range 1 + random.IntN(3) {
			if random.IntN(3) == 0 {
				child = child.AddItems()
			} else {
				child = child.AddPath(randomName(random))
			}
		}
		child.Merge(&fieldmask.Mask{All: random.IntN(4) == 0, Scalar: random.IntN(3) == 0, List: random.IntN(6) == 0})
	}
	return root.Normalize()
}

func randomValue(random *rand.Rand, depth int) any {
	switch n := random.IntN(4); {
	case depth > 0 && n == 0:
		items := []any{}
		for range random.IntN(3) {
			items = append(items, randomValue(random, depth-1))
		}
		return items
	case depth > 0 && n < 3:
		fields := map[string]any{}
		for range random.IntN(4) {
			fields[randomName(random)] = randomValue(random, depth-1)
		}
		return fields
	}
	return []any{nil, true, false, "", "}", "\\\"", int64(0), int64(1), 1.5}[random.IntN(9)]
}

func encode(t *testing.T, value any) string {
	encoded, err := json.MarshalIndent(value, "", " ")
	require.NoError(t, err)
	return string(encoded)
}

func prune(t *testing.T, m *fieldmask.Mask, value any) (pruned any) {
	require.NoError(t, sigsjson.UnmarshalCaseSensitivePreserveInts(m.AppendPruned(nil, []byte(encode(t, value))), &pruned))
	return pruned
}

func TestPruningKeepsTheKeyOfEveryMaskThatItCovers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		narrow, other, value := randomMask(random), randomMask(random), randomValue(random, 3)
		wide := &fieldmask.Mask{}
		wide.Merge(narrow)
		wide.Merge(other)
		require.True(t, wide.Normalize().Covers(narrow))

		// A plan carries masks as JSON.
		var stored *fieldmask.Mask
		require.NoError(t, json.Unmarshal([]byte(encode(t, wide)), &stored))
		require.Equal(t, wide, stored)

		key := narrow.AppendKey(nil, value)
		require.Equal(t, key, narrow.AppendKey(nil, prune(t, stored, value)))
		if other.Covers(narrow) {
			require.Equal(t, key, narrow.AppendKey(nil, prune(t, other, value)))
		}
	}
}

func TestValuesWithOneKeyDifferOnlyOutsideTheMask(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	whole := map[string]string{}
	for range 5000 {
		value := randomValue(random, 2)
		key := string(fieldmask.Everything().AppendKey(nil, value))
		if earlier, seen := whole[key]; seen {
			require.Equal(t, earlier, encode(t, value))
		}
		whole[key] = encode(t, value)
	}

	m := &fieldmask.Mask{}
	m.AddPath("a")
	keys := map[string]bool{}
	for _, a := range []any{nil, true, false, "", "other", int64(0), int64(7), 0.5, []any{}, []any{true}, map[string]any{}} {
		keys[string(m.AppendKey(nil, map[string]any{"a": a, "b": a}))] = true
	}
	keys[string(m.AppendKey(nil, map[string]any{}))] = true
	require.Len(t, keys, 9, "absent, null, true, false, text, whole number, other number, list and map")
}
