package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

// BaseMask returns what is kept of every object: all that matching looks at, and its workload.
func BaseMask() *fieldmask.Mask {
	identity := &fieldmask.Mask{}
	identity.AddPath("apiVersion").All, identity.AddPath("kind").All = true, true
	for _, name := range []string{"name", "generateName", "namespace", "labels"} {
		identity.AddPath("metadata", name).All = true
	}
	owner := identity.AddPath("metadata", "ownerReferences").AddItems()
	owner.AddPath("kind").All, owner.AddPath("name").All, owner.AddPath("controller").All = true, true, true
	return identity
}

// AddToMasks adds what an audit of one resource reads to the outlines of objects of that
// resource, and of Namespaces.
func (c *Constraint) AddToMasks(resource object.Resource, objects, namespaces *fieldmask.Mask) {
	for _, kind := range c.reviewedKinds(resource) {
		s := c.shortcut(kind)
		if c.codeReadsNamespace {
			namespaces.Merge(s.Results.Field(analysis.NamespaceObject))
		}
		if kind == resource.Kind || s.Results.All {
			objects.Merge(s.Results.Field(analysis.Object))
			continue
		}
		for _, e := range c.expansions.of(resource.Kind) {
			objects.AddPath(e.Source...).All = true
		}
	}
}

// InventoryMask returns the outline of data.inventory for audits of some resources.
func (c *Constraint) InventoryMask(audited []object.Resource) *fieldmask.Mask {
	inventory := &fieldmask.Mask{}
	for _, resource := range audited {
		for _, kind := range c.reviewedKinds(resource) {
			inventory.Merge(c.shortcut(kind).Inventory)
		}
	}
	return inventory.Normalize()
}

// ObjectMask returns what an outline of data.inventory says of one resource's objects, or nil.
func ObjectMask(inventory *fieldmask.Mask, resource object.Resource) *fieldmask.Mask {
	versions := inventory.Field(clusterScope)
	if resource.Namespaced {
		versions = inventory.Field(namespaceScope).AnyField()
	}
	return versions.Field(resource.APIVersion()).Field(resource.Kind.Kind).AnyField()
}

// Joins returns those that an audit of a resource uses, if the inventory has their indexes.
func (c *Constraint) Joins(resource object.Resource) (joins []Join) {
	if c.Err == nil && len(c.Needs.Inventory) > 0 {
		for _, kind := range c.reviewedKinds(resource) {
			joins = slices.Concat(joins, c.shortcut(kind).joins)
		}
	}
	return joins
}
