package policy

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/object"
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
		(p.APIVersion == "" || p.APIVersion == resource.APIVersion()) &&
		(p.Kind == "" || p.Kind == resource.Kind.Kind)
}

// InventoryPath is a place in the inventory, no deeper than an object.
type InventoryPath string

func newInventoryPath(steps []string) InventoryPath {
	return InventoryPath(strings.Join(steps, "\x00"))
}

func stepsTo(kind object.Kind, key object.Key) []string {
	if key.Namespace == "" {
		return []string{clusterScope, kind.APIVersion(), kind.Kind, key.Name}
	}
	return []string{namespaceScope, key.Namespace, kind.APIVersion(), kind.Kind, key.Name}
}

// PathsAbove returns every place whose content changes with an object.
func PathsAbove(kind object.Kind, key object.Key) []InventoryPath {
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
	// memo holds what templates have worked out from its objects.
	memo *memo
}

// holds reports whether this very object, not an equal one, is in the inventory.
func (inv Inventory) holds(o ast.Object) bool {
	text := func(path ...string) string {
		value, _ := find(o, path).(ast.String)
		return string(value)
	}
	steps := []string{namespaceScope, text("metadata", "namespace"), text("apiVersion"), text("kind"), text("metadata", "name")}
	if steps[1] == "" {
		steps = append([]string{clusterScope}, steps[2:]...)
	}
	return inv.root != nil && find(inv.root.Value, steps) == ast.Value(o)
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
}

// With returns the inventory after the changes. It shares what they leave alone,
// and has no empty branches, so that it equals one that was loaded afresh.
func (inv Inventory) With(changes []InventoryChange) Inventory {
	if len(changes) == 0 {
		return inv
	}
	edits := make([]edit, len(changes))
	for i, change := range changes {
		edits[i].steps = stepsTo(change.Kind, change.Key)
		if change.Object != nil {
			edits[i].value = objectTerm(change.Object.Object)
		}
	}
	return Inventory{root: edited(inv.root, edits), memo: &memo{limit: inventoryMemoCalls}}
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

// inventoryStore shows an Inventory to one evaluation, and records what it reads.
// A recorded place stands for everything below it.
type inventoryStore struct {
	// Store is nil: evaluating a query only ever calls Read.
	storage.Store
	inventory Inventory
	places    [][]string
}

var errNoDocument = &storage.Error{Code: storage.NotFoundErr}

func (s *inventoryStore) Read(_ context.Context, _ storage.Transaction, path storage.Path) (any, error) {
	if len(path) > 0 && path[0] != "inventory" {
		return nil, errNoDocument
	}
	s.record(path[min(1, len(path)):])
	switch {
	case s.inventory.root == nil:
	case len(path) == 0:
		return ast.NewObject(ast.Item(ast.InternedTerm("inventory"), s.inventory.root)), nil
	default:
		if value := find(s.inventory.root.Value, path[1:]); value != nil {
			return value, nil
		}
	}
	return nil, errNoDocument
}

func (s *inventoryStore) record(steps []string) {
	objectDepth := 5
	if len(steps) > 0 && steps[0] == clusterScope {
		objectDepth = 4
	}
	covers := func(place []string) bool { return len(place) <= len(steps) && slices.Equal(place, steps[:len(place)]) }
	if !slices.ContainsFunc(s.places, covers) {
		s.places = append(s.places, slices.Clone(steps[:min(len(steps), objectDepth)]))
	}
}

func (s *inventoryStore) reads() (paths []InventoryPath) {
	for _, place := range s.places {
		paths = append(paths, newInventoryPath(place))
	}
	return paths
}
