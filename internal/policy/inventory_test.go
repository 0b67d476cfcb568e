package policy_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestAnEditedInventoryEqualsAFreshOneAndLeavesTheOldAlone(t *testing.T) {
	dump := constraint(t, policies(rego(`violation[{"msg": json.marshal(data.inventory)}] { true }`), "", ""))
	show := func(inventory policy.Inventory) []string {
		review := policy.NewReview(parseOne(t, pod))
		review.Inventory = inventory
		return messages(dump.Evaluate(t.Context(), review))
	}
	random := rand.New(rand.NewPCG(1, 0))
	var inventory policy.Inventory
	current := map[string]policy.InventoryChange{}
	for round := range 300 {
		changes := make([]policy.InventoryChange, 1+random.IntN(4))
		for i := range changes {
			change := &changes[i]
			change.Kind = object.Kind{Group: []string{"", "apps"}[random.IntN(2)], Version: "v1", Kind: "Thing"}
			change.Key = object.Key{Namespace: []string{"", "a", "b"}[random.IntN(3)], Name: fmt.Sprint(random.IntN(2))}
			id := fmt.Sprint(change.Kind, change.Key)
			if delete(current, id); random.IntN(3) == 0 {
				change.Object = &unstructured.Unstructured{Object: map[string]any{"round": int64(round)}}
				current[id] = *change
			}
		}
		old, before := inventory, show(inventory)
		inventory, _ = inventory.Apply(changes)
		fresh, _ := policy.Inventory{}.Apply(slices.Collect(maps.Values(current)))
		require.Equal(t, show(fresh), show(inventory))
		require.Equal(t, before, show(old))
		require.NotContains(t, fmt.Sprint(show(inventory)), "{}", "no branch is left empty")
	}
}
