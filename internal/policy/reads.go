package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

// Identity returns what is kept of every object: all that matching looks at, and its workload.
func Identity() *fieldmask.Outline {
	identity := &fieldmask.Outline{}
	identity.At("apiVersion").Whole, identity.At("kind").Whole = true, true
	for _, name := range []string{"name", "generateName", "namespace", "labels"} {
		identity.At("metadata", name).Whole = true
	}
	owner := identity.At("metadata", "ownerReferences").Each()
	owner.At("kind").Whole, owner.At("name").Whole, owner.At("controller").Whole = true, true, true
	return identity
}

// AddReads adds what an audit of one resource reads to the outlines of objects of that
// resource, and of Namespaces.
func (c *Constraint) AddReads(resource object.Resource, objects, namespaces *fieldmask.Outline) {
	for _, kind := range c.reviewedKinds(resource) {
		s := c.shortcut(kind)
		if c.codeReadsNamespace {
			namespaces.Add(s.Results.Field(analysis.NamespaceObject))
		}
		if kind == resource.Kind || s.Results.Whole {
			objects.Add(s.Results.Field(analysis.Object))
			continue
		}
		for _, e := range c.expansions.of(resource.Kind) {
			objects.At(e.Source...).Whole = true
		}
	}
}

// InventoryReads returns the outline of data.inventory for audits of some resources.
func (c *Constraint) InventoryReads(audited []object.Resource) *fieldmask.Outline {
	inventory := &fieldmask.Outline{}
	for _, resource := range audited {
		for _, kind := range c.reviewedKinds(resource) {
			inventory.Add(c.shortcut(kind).Inventory)
		}
	}
	return inventory.Settle()
}

// InInventory returns what an outline of data.inventory says of one resource's objects, or nil.
func InInventory(inventory *fieldmask.Outline, resource object.Resource) *fieldmask.Outline {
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
