package audit

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// ReferenceData is what constraints read besides the object under review: Namespaces, the inventory and lookups.
// It is immutable, so each With method returns a changed copy. The zero value is empty.
type ReferenceData struct {
	// namespaces holds nil for a Namespace that was looked up and does not exist.
	namespaces map[string]*engine.Namespace
	inventory  inventory.Inventory
	lookups    lookup.Store
}

// Invalidation names an object that has changed in the reference data, so verdicts that read it are out of date.
type Invalidation struct {
	Resource object.Resource
	Key      object.Key
	// IndexPaths holds the entries of the inventory's indexes that held the object before the change, or hold it now.
	IndexPaths []inventory.Path
}

// NewReferenceData builds the reference data from objects in files, and keeps only what the constraints can read when they
// review the audited resources. If audited is nil, it can serve a review of any kind.
func NewReferenceData(objects []*unstructured.Unstructured, constraints []*policy.Constraint, audited []object.Resource) ReferenceData {
	data := ReferenceData{namespaces: map[string]*engine.Namespace{}}
	var needs engine.Needs
	for _, c := range constraints {
		needs.Inventory = append(needs.Inventory, c.Needs.Inventory...)
	}
	masks := InventoryMasks(constraints, audited, audited)
	var changes []inventory.Change
	for _, o := range objects {
		resource, key := resourceOf(o), object.Key{Namespace: o.GetNamespace(), Name: o.GetName()}
		if resource.Kind == object.NamespaceKind() {
			key.Namespace = ""
			data.namespaces[key.Name] = engine.NewNamespace(o)
		}
		if needs.ReadsInventoryOf(resource) {
			changes = append(changes, inventory.Put(resource.Kind, key, o, masks[resource]))
		}
	}
	data.inventory, _ = data.inventory.Apply(changes)
	data.lookups = lookupsAmong(objects, constraints)
	return data.WithIndexes(constraints, audited)
}

// Attach gives a review its Namespace, the inventory and the lookups.
func (d ReferenceData) Attach(review *policy.Review) *policy.Review {
	review.Namespace, review.Inventory, review.Lookups = d.namespaces[review.NamespaceName()], d.inventory, d.lookups
	return review
}

// WithNamespaces applies new, changed and deleted Namespaces.
func (d ReferenceData) WithNamespaces(changed []object.Raw) (ReferenceData, error) {
	namespaces := make(map[string]*engine.Namespace, len(d.namespaces)+len(changed))
	maps.Copy(namespaces, d.namespaces)
	for _, raw := range changed {
		if raw.Deleted() {
			delete(namespaces, raw.Name)
			continue
		}
		decoded, err := Decode(object.NamespaceKind(), raw)
		if err != nil {
			return d, err
		}
		namespaces[raw.Name] = engine.NewNamespace(decoded)
	}
	d.namespaces = namespaces
	return d, nil
}

// WithLateNamespaces must be called before objects from a cluster are evaluated. Namespaces and objects are read
// separately, so an object can arrive before its Namespace does, and would then get a false finding.
//
// If the data lacks any of the objects' Namespaces, fetch is called with their names, and must ask the API server. It may
// return other Namespaces too. One that it does not find is remembered as absent, and is not fetched again.
func (d ReferenceData) WithLateNamespaces(objects []object.Key, fetch func(names []string) ([]object.Raw, error)) (ReferenceData, error) {
	late := map[string]bool{}
	for _, key := range objects {
		if _, known := d.namespaces[key.Namespace]; !known && key.Namespace != "" {
			late[key.Namespace] = true
		}
	}
	if len(late) == 0 {
		return d, nil
	}
	fetched, err := fetch(slices.Sorted(maps.Keys(late)))
	if err == nil {
		d, err = d.WithNamespaces(fetched)
	}
	if err != nil {
		return d, err
	}
	for name := range late {
		if _, found := d.namespaces[name]; !found {
			d.namespaces[name] = nil // WithNamespaces has copied the map
		}
	}
	return d, nil
}

// WithIndexes gives the inventory the indexes that the constraints use when they review the audited resources.
func (d ReferenceData) WithIndexes(constraints []*policy.Constraint, audited []object.Resource) ReferenceData {
	var joins []inventory.Join
	for _, c := range constraints {
		for _, resource := range audited {
			joins = append(joins, c.Joins(resource)...)
		}
	}
	d.inventory = d.inventory.WithIndexes(joins)
	return d
}

// WithInventory applies new, changed and deleted objects of one resource to the inventory.
// It prunes the objects to mask, and leaves out those in the excluded namespaces.
func (d ReferenceData) WithInventory(
	resource object.Resource, mask *fieldmask.Mask, changed []object.Raw, excluded match.Globs,
) (ReferenceData, []Invalidation, error) {
	kind, changes := resource.Kind, make([]inventory.Change, len(changed))
	for i, raw := range changed {
		if raw.Deleted() || excluded.MatchNamespaceOf(kind.GroupKind(), raw.Key) {
			changes[i] = inventory.Delete(kind, raw.Key)
			continue
		}
		raw.Body = mask.AppendPruned(nil, raw.Body)
		decoded, err := Decode(kind, raw)
		if err != nil {
			return d, nil, err
		}
		changes[i] = inventory.Put(kind, raw.Key, decoded, nil)
	}
	var indexPaths [][]inventory.Path
	d.inventory, indexPaths = d.inventory.Apply(changes)
	invalidations := make([]Invalidation, len(changed))
	for i, raw := range changed {
		invalidations[i] = Invalidation{Resource: resource, Key: raw.Key, IndexPaths: indexPaths[i]}
	}
	return d, invalidations, nil
}

// InventoryMasks returns, for each synced resource, the fields that the constraints read when they review the audited resources.
func InventoryMasks(constraints []*policy.Constraint, audited, synced []object.Resource) map[object.Resource]*fieldmask.Mask {
	masks := map[object.Resource]*fieldmask.Mask{}
	for _, resource := range synced {
		masks[resource] = &fieldmask.Mask{}
	}
	for _, c := range constraints {
		if c.Err != nil || len(c.Needs.Inventory) == 0 {
			continue
		}
		read := c.InventoryMask(audited)
		for resource, mask := range masks {
			if c.Needs.ReadsInventoryOf(resource) {
				mask.Merge(inventory.ObjectMask(read, resource))
				mask.Normalize()
			}
		}
	}
	return masks
}

// resourceOf returns what an object in a file shows of its resource: the kind, and whether it is namespaced.
func resourceOf(o *unstructured.Unstructured) object.Resource {
	kind := object.Kind(o.GroupVersionKind())
	return object.Resource{Kind: kind, Namespaced: o.GetNamespace() != "" && kind != object.NamespaceKind()}
}

// Decode is Raw.Decode with an error that names the object.
func Decode(kind object.Kind, raw object.Raw) (*unstructured.Unstructured, error) {
	decoded, err := raw.Decode()
	if err != nil {
		return nil, fmt.Errorf("%s %s cannot be decoded: %w", kind, raw.Key, err)
	}
	return decoded, nil
}
