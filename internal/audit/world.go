package audit

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// World is what verdicts read besides their object: Namespaces and the inventory.
// It is immutable, and the zero value is empty.
type World struct {
	namespaces map[string]*policy.Namespace
	inventory  policy.Inventory
}

// Touch names an object that differs between two Worlds.
type Touch struct {
	Resource object.Resource
	Key      object.Key
	// indexed holds the places in the inventory's indexes where it was or is.
	indexed []policy.InventoryPath
}

// WithNamespaces returns the World after Namespaces were put or deleted.
func (w World) WithNamespaces(changed []object.Raw) (World, error) {
	namespaces := make(map[string]*policy.Namespace, len(w.namespaces)+len(changed))
	maps.Copy(namespaces, w.namespaces)
	for _, raw := range changed {
		if raw.Deleted() {
			delete(namespaces, raw.Name)
			continue
		}
		decoded, err := decode(object.NamespaceKind(), raw)
		if err != nil {
			return w, err
		}
		namespaces[raw.Name] = policy.NewNamespace(decoded)
	}
	w.namespaces = namespaces
	return w, nil
}

// IndexedFor returns the World whose inventory has the indexes that audits of some resources use.
func (w World) IndexedFor(constraints []*policy.Constraint, audited []object.Resource) World {
	var joins []policy.Join
	for _, c := range constraints {
		for _, resource := range audited {
			joins = append(joins, c.Joins(resource)...)
		}
	}
	w.inventory = w.inventory.Indexed(joins)
	return w
}

// WithInventory returns the World after objects of one kind were put or deleted.
// Objects in the excluded namespaces stay out, and so does what is not read of the others.
func (w World) WithInventory(resource object.Resource, read *fieldmask.Outline, changed []object.Raw, excluded policy.Globs) (World, []Touch, error) {
	kind, changes := resource.Kind, make([]policy.InventoryChange, len(changed))
	for i, raw := range changed {
		changes[i] = policy.InventoryChange{Kind: kind, Key: raw.Key}
		if raw.Deleted() || excluded.Cover(kind.GroupKind(), raw.Key) {
			continue
		}
		var err error
		raw.Body = read.AppendPruned(nil, string(raw.Body))
		if changes[i].Object, err = decode(kind, raw); err != nil {
			return w, nil, err
		}
	}
	var stirred [][]policy.InventoryPath
	w.inventory, stirred = w.inventory.With(changes)
	touches := make([]Touch, len(changed))
	for i, raw := range changed {
		touches[i] = Touch{Resource: resource, Key: raw.Key, indexed: stirred[i]}
	}
	return w, touches, nil
}

// WorldOf returns the World that holds exactly these objects, for audits of some
// resources. Its inventory leaves out what none of the constraints can reach. Without
// resources, it serves any review.
func WorldOf(objects []*unstructured.Unstructured, constraints []*policy.Constraint, audited []object.Resource) World {
	world := World{namespaces: map[string]*policy.Namespace{}}
	var needs policy.Needs
	for _, c := range constraints {
		needs.Inventory = append(needs.Inventory, c.Needs.Inventory...)
	}
	read := InventoryOutlines(constraints, audited, audited)
	var changes []policy.InventoryChange
	for _, o := range objects {
		resource, key := resourceOf(o), object.Key{Namespace: o.GetNamespace(), Name: o.GetName()}
		if resource.Kind == object.NamespaceKind() {
			key.Namespace = ""
			world.namespaces[key.Name] = policy.NewNamespace(o)
		}
		if needs.Reaches(resource) {
			changes = append(changes, policy.InventoryChange{Kind: resource.Kind, Key: key, Object: o, Read: read[resource]})
		}
	}
	world.inventory, _ = world.inventory.With(changes)
	return world.IndexedFor(constraints, audited)
}

// resourceOf says as much as an object in a file can.
func resourceOf(o *unstructured.Unstructured) object.Resource {
	kind := object.Kind(o.GroupVersionKind())
	return object.Resource{Kind: kind, Namespaced: o.GetNamespace() != "" && kind != object.NamespaceKind()}
}

// InventoryOutlines returns what audits of some resources read of others in the inventory.
func InventoryOutlines(constraints []*policy.Constraint, audited, inventory []object.Resource) map[object.Resource]*fieldmask.Outline {
	outlines := map[object.Resource]*fieldmask.Outline{}
	for _, resource := range inventory {
		outlines[resource] = &fieldmask.Outline{}
	}
	for _, c := range constraints {
		if c.Err != nil || len(c.Needs.Inventory) == 0 {
			continue
		}
		read := c.InventoryReads(audited)
		for resource, o := range outlines {
			if c.Needs.Reaches(resource) {
				o.Add(policy.InInventory(read, resource))
				o.Settle()
			}
		}
	}
	return outlines
}

// Attach gives a review its Namespace and the inventory.
func (w World) Attach(review *policy.Review) *policy.Review {
	review.Namespace, review.Inventory = w.namespaces[review.NamespaceName()], w.inventory
	return review
}

func decode(kind object.Kind, raw object.Raw) (*unstructured.Unstructured, error) {
	decoded, err := raw.Decode()
	if err != nil {
		return nil, fmt.Errorf("%s %s cannot be decoded: %w", kind, raw.Key, err)
	}
	return decoded, nil
}
