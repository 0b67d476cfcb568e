package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Inputs is a constraint's Needs, resolved against the kinds that one cluster serves.
type Inputs struct {
	Namespaces bool          `json:"namespaces,omitempty"`
	Inventory  []object.Kind `json:"inventory,omitempty"`
	Lookups    []object.Kind `json:"lookups,omitempty"`
	// Blocked means that the constraint is broken, or needs a kind that is unavailable.
	Blocked bool `json:"blocked,omitempty"`
}

// Kinds returns the kinds that must be loaded before namespaced, or cluster-scoped, objects are evaluated.
func (in Inputs) Kinds(namespaced bool) []object.Kind {
	kinds := slices.Concat(in.Inventory, in.Lookups)
	if in.Namespaces && namespaced {
		kinds = append(kinds, object.NamespaceKind())
	}
	return kinds
}
