// Package inventory holds data.inventory, the other objects that a Rego policy can read, and indexes over them.
//
// The layout is Gatekeeper's: cluster/APIVERSION/KIND/NAME and namespace/NAMESPACE/APIVERSION/KIND/NAME.
// An Inventory is immutable, and shares unchanged branches with the one that it was derived from.
// Evaluations and changes both report Paths. Callers compare those to find the verdicts that a change affects.
package inventory

import (
	"cmp"
	"math/rand/v2"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Inventory is one version of data.inventory. The zero value is empty.
type Inventory struct {
	root    *ast.Term
	version uint64
	// indexes is keyed by Join.ID.
	indexes map[string]*index
}

// Version differs between inventories whose objects or indexes differ.
func (inv Inventory) Version() uint64 { return inv.version }

// Change replaces the object at a path, or deletes it if value is nil.
type Change struct {
	steps []string
	value *ast.Term
}

// Put returns the Change that stores the masked fields of an object. A nil mask keeps all.
func Put(kind object.Kind, key object.Key, o *unstructured.Unstructured, mask *fieldmask.Mask) Change {
	return Change{steps: stepsTo(kind, key), value: ToTerm(cmp.Or(mask, fieldmask.Everything()), o.Object)}
}

// Delete returns the Change that removes an object.
func Delete(kind object.Kind, key object.Key) Change { return Change{steps: stepsTo(kind, key)} }

// Apply returns the inventory after the changes, and for each change the index keys that it affects.
// It removes empty branches, so that the result equals an inventory built from the same objects in one step.
func (inv Inventory) Apply(changes []Change) (Inventory, [][]Path) {
	if len(changes) == 0 {
		return inv, nil
	}
	next := Inventory{root: applyEdits(inv.root, changes), version: rand.Uint64(), indexes: map[string]*index{}}
	affected := make([][]Path, len(changes))
	for id, last := range inv.indexes {
		next.indexes[id] = last.update(inv, next, changes, affected)
	}
	return next, affected
}

// get returns the value at a path, or nil. The path may lead into an object.
func (inv Inventory) get(steps []string) ast.Value {
	if inv.root == nil {
		return nil
	}
	value := inv.root.Value
	for _, step := range steps {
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

// applyEdits returns an edited copy of a branch, or nil if that is empty. The last edit of an object wins.
func applyEdits(branch *ast.Term, edits []Change) *ast.Term {
	if last := edits[len(edits)-1]; len(last.steps) == 0 {
		return last.value
	}
	if branch == nil && len(edits) == 1 {
		return wrap(edits[0])
	}
	byChild := map[ast.String][]Change{}
	for _, e := range edits {
		name := ast.String(e.steps[0])
		byChild[name] = append(byChild[name], Change{steps: e.steps[1:], value: e.value})
	}
	var children [][2]*ast.Term
	add := func(key, child *ast.Term) {
		name := key.Value.(ast.String)
		if edits, found := byChild[name]; found {
			child = applyEdits(child, edits)
			delete(byChild, name)
		}
		if child != nil {
			children = append(children, ast.Item(key, child))
		}
	}
	if branch != nil {
		branch.Value.(ast.Object).Foreach(add)
	}
	for name := range byChild {
		add(ast.NewTerm(name), nil)
	}
	if len(children) == 0 {
		return nil
	}
	return ast.ObjectTerm(children...)
}

// wrap returns a branch that holds only one object, or nil for a deletion. Indexes need one for every object and every lookup.
func wrap(only Change) *ast.Term {
	branch := only.value
	for i := len(only.steps) - 1; i >= 0 && branch != nil; i-- {
		branch = ast.ObjectTerm(ast.Item(ast.StringTerm(only.steps[i]), branch))
	}
	return branch
}
