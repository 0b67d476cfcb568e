package policy

import (
	"cmp"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// The two branches of data.inventory.
const (
	clusterScope   = "cluster"
	namespaceScope = "namespace"
)

// KindPattern describes the kinds that one reference to the inventory can reach.
// An empty field matches anything.
type KindPattern struct {
	Scope, APIVersion, Kind string
}

// Matches reports whether objects of a resource lie within the pattern.
func (p KindPattern) Matches(resource object.Resource) bool {
	return (p.Scope == "" || (p.Scope == namespaceScope) == resource.Namespaced) &&
		(p.Kind == "" || p.Kind == resource.Kind.Kind) &&
		(p.APIVersion == "" || p.APIVersion == resource.APIVersion())
}

// InventoryPath is a place in the inventory, no deeper than an object, or in one of its indexes.
type InventoryPath string

func newInventoryPath(steps []string) InventoryPath {
	return InventoryPath(strings.Join(steps, "\x00"))
}

func (p InventoryPath) steps() []string { return strings.Split(string(p), "\x00") }

// objectDepth is the number of steps to an object, in the branch that they start in.
func objectDepth(steps []string) int {
	if len(steps) > 0 && steps[0] == clusterScope {
		return 4
	}
	return 5
}

func stepsTo(kind object.Kind, key object.Key) []string {
	if key.Namespace == "" {
		return []string{clusterScope, kind.APIVersion(), kind.Kind, key.Name}
	}
	return []string{namespaceScope, key.Namespace, kind.APIVersion(), kind.Kind, key.Name}
}

// AffectedPaths returns every place whose content changes with an object.
func AffectedPaths(kind object.Kind, key object.Key) []InventoryPath {
	steps := stepsTo(kind, key)
	paths := make([]InventoryPath, len(steps)+1)
	for i := range paths {
		paths[i] = newInventoryPath(steps[:i])
	}
	return paths
}

// Inventory is an immutable data.inventory. The zero value is empty.
type Inventory struct {
	root *ast.Term
	// version tells inventories with different content or indexes apart.
	version uint64
	indexes map[string]*index
}

// find returns the value at a path, or nil.
func find(value ast.Value, path []string) ast.Value {
	for _, step := range path {
		var child *ast.Term
		switch parent := value.(type) {
		case ast.Object:
			child = parent.Get(ast.StringTerm(step))
		case *ast.Array:
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < parent.Len() {
				child = parent.Elem(i)
			}
		}
		if child == nil {
			return nil
		}
		value = child.Value
	}
	return value
}

// InventoryChange puts an object, or removes it when Object is nil.
type InventoryChange struct {
	Kind   object.Kind
	Key    object.Key
	Object *unstructured.Unstructured
	// Mask is what is kept of it, or nil for all.
	Mask *fieldmask.Mask
}

// Apply returns the inventory after the changes, and for each change the places in
// indexes that it stirs. It shares what they leave alone, and has no empty branches,
// so that it equals one that was loaded afresh.
func (inv Inventory) Apply(changes []InventoryChange) (Inventory, [][]InventoryPath) {
	if len(changes) == 0 {
		return inv, nil
	}
	edits := make([]edit, len(changes))
	for i, change := range changes {
		edits[i].steps = stepsTo(change.Kind, change.Key)
		if change.Object != nil {
			edits[i].value = objectTerm(cmp.Or(change.Mask, fieldmask.Everything()), change.Object.Object)
		}
	}
	next, affected := Inventory{root: edited(inv.root, edits), version: rand.Uint64(), indexes: map[string]*index{}}, make([][]InventoryPath, len(changes))
	for id, last := range inv.indexes {
		next.indexes[id] = last.with(inv, next, edits, affected)
	}
	return next, affected
}

// at returns what is at a place, or nil.
func (inv Inventory) at(steps []string) ast.Value {
	if inv.root == nil {
		return nil
	}
	return find(inv.root.Value, steps)
}

type edit struct {
	steps []string
	value *ast.Term
}

// edited returns a copy of a branch with edits applied below it, or nil if it ends up empty.
func edited(branch *ast.Term, edits []edit) *ast.Term {
	if last := edits[len(edits)-1]; len(last.steps) == 0 {
		return last.value
	}
	below := map[ast.String][]edit{}
	for _, e := range edits {
		name := ast.String(e.steps[0])
		below[name] = append(below[name], edit{steps: e.steps[1:], value: e.value})
	}
	var children [][2]*ast.Term
	add := func(key, child *ast.Term) {
		name := key.Value.(ast.String)
		if edits, found := below[name]; found {
			child = edited(child, edits)
			delete(below, name)
		}
		if child != nil {
			children = append(children, ast.Item(key, child))
		}
	}
	if branch != nil {
		branch.Value.(ast.Object).Foreach(add)
	}
	for name := range below {
		add(ast.NewTerm(name), nil)
	}
	if len(children) == 0 {
		return nil
	}
	return ast.ObjectTerm(children...)
}
