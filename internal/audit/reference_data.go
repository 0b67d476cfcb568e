package audit

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ReferenceData is what verdicts read besides their object: Namespaces and the inventory.
// It is immutable, and the zero value is empty.
type ReferenceData struct {
	namespaces map[string]*policy.Namespace
	inventory  policy.Inventory
}

// Invalidation names an object that differs between two Worlds.
type Invalidation struct {
	Resource object.Resource
	Key      object.Key
	// indexPaths holds the places in the inventory's indexes where it was or is.
	indexPaths []policy.InventoryPath
}

// WithNamespaces returns the World after Namespaces were put or deleted.
func (d ReferenceData) WithNamespaces(changed []object.Raw) (ReferenceData, error) {
	namespaces := make(map[string]*policy.Namespace, len(d.namespaces)+len(changed))
	maps.Copy(namespaces, d.namespaces)
	for _, raw := range changed {
		if raw.Deleted() {
			delete(namespaces, raw.Name)
			continue
		}
		decoded, err := decode(object.NamespaceKind(), raw)
		if err != nil {
			return d, err
		}
		namespaces[raw.Name] = policy.NewNamespace(decoded)
	}
	d.namespaces = namespaces
	return d, nil
}

// WithIndexes returns the World whose inventory has the indexes that audits of some resources use.
func (d ReferenceData) WithIndexes(constraints []*policy.Constraint, audited []object.Resource) ReferenceData {
	var joins []policy.Join
	for _, c := range constraints {
		for _, resource := range audited {
			joins = append(joins, c.Joins(resource)...)
		}
	}
	d.inventory = d.inventory.WithIndexes(joins)
	return d
}

// WithInventory returns the World after objects of one kind were put or deleted.
// Objects in the excluded namespaces stay out, and so does what is not read of the others.
func (d ReferenceData) WithInventory(resource object.Resource, read *fieldmask.Mask, changed []object.Raw, excluded policy.Globs) (ReferenceData, []Invalidation, error) {
	kind, changes := resource.Kind, make([]policy.InventoryChange, len(changed))
	for i, raw := range changed {
		changes[i] = policy.InventoryChange{Kind: kind, Key: raw.Key}
		if raw.Deleted() || excluded.MatchNamespaceOf(kind.GroupKind(), raw.Key) {
			continue
		}
		var err error
		raw.Body = read.AppendPruned(nil, string(raw.Body))
		if changes[i].Object, err = decode(kind, raw); err != nil {
			return d, nil, err
		}
	}
	var stirred [][]policy.InventoryPath
	d.inventory, stirred = d.inventory.Apply(changes)
	invalidations := make([]Invalidation, len(changed))
	for i, raw := range changed {
		invalidations[i] = Invalidation{Resource: resource, Key: raw.Key, indexPaths: stirred[i]}
	}
	return d, invalidations, nil
}

// NewReferenceData returns the World that holds exactly these objects, for audits of some
// resources. Its inventory leaves out what none of the constraints can reach. Without
// resources, it serves any review.
func NewReferenceData(objects []*unstructured.Unstructured, constraints []*policy.Constraint, audited []object.Resource) ReferenceData {
	data := ReferenceData{namespaces: map[string]*policy.Namespace{}}
	var needs policy.Needs
	for _, c := range constraints {
		needs.Inventory = append(needs.Inventory, c.Needs.Inventory...)
	}
	read := InventoryMasks(constraints, audited, audited)
	var changes []policy.InventoryChange
	for _, o := range objects {
		resource, key := resourceOf(o), object.Key{Namespace: o.GetNamespace(), Name: o.GetName()}
		if resource.Kind == object.NamespaceKind() {
			key.Namespace = ""
			data.namespaces[key.Name] = policy.NewNamespace(o)
		}
		if needs.ReadsInventoryOf(resource) {
			changes = append(changes, policy.InventoryChange{Kind: resource.Kind, Key: key, Object: o, Mask: read[resource]})
		}
	}
	data.inventory, _ = data.inventory.Apply(changes)
	return data.WithIndexes(constraints, audited)
}

// resourceOf says as much as an object in a file can.
func resourceOf(o *unstructured.Unstructured) object.Resource {
	kind := object.Kind(o.GroupVersionKind())
	return object.Resource{Kind: kind, Namespaced: o.GetNamespace() != "" && kind != object.NamespaceKind()}
}

// InventoryMasks returns what audits of some resources read of others in the inventory.
func InventoryMasks(constraints []*policy.Constraint, audited, inventory []object.Resource) map[object.Resource]*fieldmask.Mask {
	outlines := map[object.Resource]*fieldmask.Mask{}
	for _, resource := range inventory {
		outlines[resource] = &fieldmask.Mask{}
	}
	for _, c := range constraints {
		if c.Err != nil || len(c.Needs.Inventory) == 0 {
			continue
		}
		read := c.InventoryMask(audited)
		for resource, o := range outlines {
			if c.Needs.ReadsInventoryOf(resource) {
				o.Merge(policy.ObjectMask(read, resource))
				o.Normalize()
			}
		}
	}
	return outlines
}

// Attach gives a review its Namespace and the inventory.
func (d ReferenceData) Attach(review *policy.Review) *policy.Review {
	review.Namespace, review.Inventory = d.namespaces[review.NamespaceName()], d.inventory
	return review
}

func decode(kind object.Kind, raw object.Raw) (*unstructured.Unstructured, error) {
	decoded, err := raw.Decode()
	if err != nil {
		return nil, fmt.Errorf("%s %s cannot be decoded: %w", kind, raw.Key, err)
	}
	return decoded, nil
}
