package inventory_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

func TestAnEditedInventoryEqualsAFreshOneAndLeavesTheOldAlone(t *testing.T) {
	show := func(inv inventory.Inventory) string {
		return fmt.Sprint(inv.NewStore().Read(t.Context(), nil, []string{"inventory"}))
	}
	random := rand.New(rand.NewPCG(1, 0))
	var inv inventory.Inventory
	current := map[string]inventory.Change{}
	for round := range 300 {
		changes := make([]inventory.Change, 1+random.IntN(4))
		for i := range changes {
			change := &changes[i]
			change.Kind = object.Kind{Group: []string{"", "apps"}[random.IntN(2)], Version: "v1", Kind: "Thing"}
			change.Key = object.Key{Namespace: []string{"", "a", "b"}[random.IntN(3)], Name: fmt.Sprint(random.IntN(2))}
			id := fmt.Sprint(change.Kind, change.Key)
			delete(current, id)
			if random.IntN(3) == 0 {
				change.Object = &unstructured.Unstructured{Object: map[string]any{"round": int64(round)}}
				current[id] = *change
			}
		}
		old, before := inv, show(inv)
		inv, _ = inv.Apply(changes)
		fresh, _ := inventory.Inventory{}.Apply(slices.Collect(maps.Values(current)))
		require.Equal(t, show(fresh), show(inv))
		require.Equal(t, before, show(old))
		require.NotContains(t, show(inv), "{}", "no branch is left empty")
		for _, change := range current {
			require.Contains(t, show(inv), fmt.Sprintf(`%q: {"round": %d}`, change.Key.Name, change.Object.Object["round"]))
		}
	}
}
