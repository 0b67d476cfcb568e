package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Inputs is what a constraint's Needs come to in one cluster.
type Inputs struct {
	Namespaces bool          `json:"namespaces,omitempty"`
	Inventory  []object.Kind `json:"inventory,omitempty"`
	// Blocked means that the constraint is broken, or needs a kind that cannot be had.
	Blocked bool `json:"blocked,omitempty"`
}

// Kinds lists the inputs for judging objects that have a namespace, or that have none.
func (in Inputs) Kinds(namespaced bool) []object.Kind {
	if in.Namespaces && namespaced {
		return append(slices.Clip(in.Inventory), object.NamespaceKind())
	}
	return in.Inventory
}
