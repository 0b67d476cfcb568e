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
	current, shown := map[string]inventory.Change{}, map[string]string{}
	for round := range 300 {
		changes := make([]inventory.Change, 1+random.IntN(4))
		for i := range changes {
			kind := object.Kind{Group: []string{"", "apps"}[random.IntN(2)], Version: "v1", Kind: "Thing"}
			key := object.Key{Namespace: []string{"", "a", "b"}[random.IntN(3)], Name: fmt.Sprint(random.IntN(2))}
			id := fmt.Sprint(kind, key)
			changes[i] = inventory.Delete(kind, key)
			delete(current, id)
			if random.IntN(3) == 0 {
				changes[i] = inventory.Put(kind, key, &unstructured.Unstructured{Object: map[string]any{"round": int64(round)}}, nil)
				current[id], shown[id] = changes[i], fmt.Sprintf(`%q: {"round": %d}`, key.Name, round)
			}
		}
		old, before := inv, show(inv)
		inv, _ = inv.Apply(changes)
		fresh, _ := inventory.Inventory{}.Apply(slices.Collect(maps.Values(current)))
		require.Equal(t, show(fresh), show(inv))
		require.Equal(t, before, show(old))
		require.NotContains(t, show(inv), "{}", "no branch is left empty")
		for id := range current {
			require.Contains(t, show(inv), shown[id])
		}
	}
}
