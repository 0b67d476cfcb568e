package fieldmask_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	sigsjson "sigs.k8s.io/json"
)

func FuzzPruningKeepsTheKey(f *testing.F) {
	for i, seed := range []string{`{"a":{"b":[1,{"a":"\"}"}]},"b":null}`, `{"é\"\n":[[],{}],"a":-1.5e3}`} {
		f.Add(seed, uint64(i))
	}
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		// The API server sends what Go's encoder writes.
		var given, whole, pruned map[string]any
		if sigsjson.UnmarshalCaseSensitivePreserveInts([]byte(text), &given) != nil || given == nil {
			t.Skip()
		}
		body, err := json.Marshal(given)
		require.NoError(t, err)
		m := randomMask(rand.New(rand.NewPCG(seed, 0)))
		require.NoError(t, sigsjson.UnmarshalCaseSensitivePreserveInts(body, &whole))
		require.NoError(t, sigsjson.UnmarshalCaseSensitivePreserveInts(m.AppendPruned(nil, body), &pruned))
		require.Equal(t, m.AppendKey(nil, whole), m.AppendKey(nil, pruned))
	})
}
