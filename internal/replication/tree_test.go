package replication

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func decoded(t *testing.T, appendJSON func([]byte) []byte) (value any) {
	require.NoError(t, json.Unmarshal(appendJSON(nil), &value))
	return value
}

// patched applies operations as strictly as OPA does.
func patched(t *testing.T, root map[string]any, ops []Op) {
	for _, op := range ops {
		parent, name := root, op.Path[len(op.Path)-1]
		for _, step := range op.Path[:len(op.Path)-1] {
			parent, _ = parent[step].(map[string]any)
			require.NotNil(t, parent, "%v has no parent", op.Path)
		}
		_, exists := parent[name]
		require.Equal(t, op.Verb != Create, exists, "%+v", op)
		delete(parent, name)
		if op.Verb != Remove {
			parent[name] = decoded(t, op.Value)
		}
	}
}

func TestADiffFromAnyEarlierTreeGivesWhatAFreshLoadWould(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		namespaces, names := []int{0, 3, 60}[seed%3], []int{4, 400}[seed%2]
		history, current := []*Tree{{}}, map[object.Key]object.Raw{}
		documents := []any{map[string]any{}}
		for range 15 {
			changes := make([]object.Raw, 1+random.IntN([]int{3, 300}[random.IntN(2)]))
			for i := range changes {
				raw := object.Raw{Key: object.Key{Name: fmt.Sprintf(`"%d`, random.IntN(names))}}
				if namespaces > 0 {
					raw.Namespace = fmt.Sprint(random.IntN(namespaces))
				}
				delete(current, raw.Key)
				if random.IntN(2) == 0 {
					raw = object.NewRaw(raw.Key, fmt.Append(nil, random.IntN(2)))
					current[raw.Key] = raw
				}
				changes[i] = raw
			}
			next := history[len(history)-1].With(changes)
			fresh := new(Tree).With(slices.Collect(maps.Values(current)))
			want := decoded(t, fresh.AppendJSON)
			require.Equal(t, want, decoded(t, next.AppendJSON))
			require.Equal(t, fresh.Digest(), next.Digest())
			require.GreaterOrEqual(t, next.Size()+2*len(current), len(next.AppendJSON(nil)))

			i := random.IntN(len(history))
			root := map[string]any{"top": decoded(t, history[i].AppendJSON)}
			require.Equal(t, documents[i], root["top"], "an earlier Tree must not change")
			ops := Diff([]string{"top"}, history[i], next)
			patched(t, root, ops)
			require.Equal(t, want, root["top"], "seed %d", seed)
			require.LessOrEqual(t, len(ops), maxOps)
			history = append(history, next)
			documents = append(documents, root["top"])
		}
	}
}
