package inventory

import (
	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Values returns the inventory as decoded JSON.
func (inv Inventory) Values() map[string]any {
	if inv.root == nil {
		return nil
	}
	// The inventory was made from JSON.
	decoded, _ := ast.JSON(inv.root.Value)
	values, _ := decoded.(map[string]any)
	return values
}

// ValuesRead returns the branches and objects that have been read, as decoded JSON.
func (s *Store) ValuesRead() map[string]any {
	var edits []Change
	for _, steps := range s.read {
		if value := s.inventory.get(steps); value != nil {
			edits = append(edits, Change{steps: steps, value: ast.NewTerm(value)})
		}
	}
	if len(edits) == 0 {
		return nil
	}
	// No path is recorded after one that contains it, so no edit goes into a branch that an earlier one has stored.
	return Inventory{root: applyEdits(nil, edits)}.Values()
}

// Target reverses PathTo.
func (p Path) Target() (object.Kind, object.Key) {
	var key object.Key
	steps := p.steps()
	if steps[0] == NamespaceScope {
		key.Namespace, steps = steps[1], steps[1:]
	}
	if len(steps) > 3 {
		key.Name = steps[3]
	}
	return object.Kind(schema.FromAPIVersionAndKind(steps[1], steps[2])), key
}

// HasNamespaced reports whether some namespace has an object of a kind.
func (inv Inventory) HasNamespaced(kind object.Kind) bool {
	namespaces, isObject := inv.get([]string{NamespaceScope}).(ast.Object)
	return isObject && namespaces.Until(func(name, _ *ast.Term) bool {
		return inv.get([]string{NamespaceScope, string(name.Value.(ast.String)), kind.APIVersion(), kind.Kind}) != nil
	})
}

// Root is the path of the whole inventory.
const Root Path = ""

// LeavesNamespace reports whether a path can lead to an object in another namespace than one.
func (p Path) LeavesNamespace(name string) bool {
	steps := p.steps()
	return p == Root || (steps[0] == NamespaceScope && (len(steps) < 2 || steps[1] != name))
}
