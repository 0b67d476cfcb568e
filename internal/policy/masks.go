package policy

import (
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// readsCache holds the analysis of one version of a constraint, for each kind that it has been asked about.
type readsCache struct {
	mu     sync.RWMutex
	byKind map[object.Kind]*engine.Reads
}

// analyse returns what the code reads in an audit of a kind. The zero kind stands for any kind.
func (c *Constraint) analyse(kind object.Kind) *engine.Reads {
	if !c.Needs.DependsOnKind {
		kind = object.Kind{}
	}
	c.reads.mu.RLock()
	cached := c.reads.byKind[kind]
	c.reads.mu.RUnlock()
	if cached != nil {
		return cached
	}

	reads := readsOrEverything(c.policy, kind)
	if c.Needs.Nondeterministic {
		reads.Joins = nil
		reads.Obstacles = append(reads.Obstacles, "nothing is remembered or indexed: it reads the clock, the network or a random source")
	}
	if c.Needs.ExternalData && len(reads.Joins) > 0 {
		reads.Joins = nil
		reads.Obstacles = append(reads.Obstacles, "nothing is indexed: it calls external_data")
	}
	c.reads.mu.Lock()
	defer c.reads.mu.Unlock()
	c.reads.byKind[kind] = &reads
	return &reads
}

func readsOrEverything(evaluator engine.Evaluator, kind object.Kind) (reads engine.Reads) {
	defer func() {
		if cause := recover(); cause != nil {
			reads = engine.ReadsEverything(fmt.Sprint("the analysis crashed: ", cause))
		}
	}()
	return evaluator.Reads(kind)
}

// effectiveReads is analyse, except that it obeys Options.NoShortcuts.
func (c *Constraint) effectiveReads(kind object.Kind) *engine.Reads {
	if c.noShortcuts {
		return new(engine.ReadsEverything("--no-shortcuts is set"))
	}
	return c.analyse(kind)
}

// BaseMask returns the fields that are kept of every object: those that matching reads, and those that name its workload.
func BaseMask() *fieldmask.Mask {
	mask := &fieldmask.Mask{}
	keep := func(parent *fieldmask.Mask, names ...string) {
		for _, name := range names {
			parent.AddPath(name).All = true
		}
	}
	keep(mask, "apiVersion", "kind")
	keep(mask.AddPath("metadata"), "name", "generateName", "namespace", "labels")
	keep(mask.AddPath("metadata", "ownerReferences").AddItems(), "kind", "name", "controller")
	return mask
}

// AddToMasks adds what an audit of a resource reads to the masks of that resource's objects, and of Namespaces.
func (c *Constraint) AddToMasks(resource object.Resource, objects, namespaces *fieldmask.Mask) {
	if c.ownerKey != "" && c.CanMatch(resource) {
		objects.AddPath("metadata", "annotations", c.ownerKey).All = true
		namespaces.AddPath("metadata", "annotations", c.ownerKey).All = true
	}
	c.addCodeReads(resource, objects, namespaces)
}

func (c *Constraint) addCodeReads(resource object.Resource, objects, namespaces *fieldmask.Mask) {
	for _, kind := range c.evaluatedKinds(resource) {
		read := c.effectiveReads(kind).Results
		if c.codeReadsNamespace() {
			namespaces.Merge(read.Field(engine.FieldNamespaceObject))
		}
		if kind == resource.Kind || read.All {
			objects.Merge(read.Field(engine.FieldObject))
			continue
		}
		for _, t := range c.expansions.For(resource.Kind) {
			objects.AddPath(t.Source...).All = true
		}
	}
}

// LookupMask returns the fields that the constraint reads of a resource's objects when it looks them up, or nil if it does not.
func (c *Constraint) LookupMask(resource object.Resource) *fieldmask.Mask {
	for looked, mask := range c.Needs.Lookups {
		if looked.Kind == resource.Kind && c.noShortcuts {
			return fieldmask.Everything()
		} else if looked.Kind == resource.Kind {
			return mask
		}
	}
	return nil
}

// InventoryMask returns the mask of data.inventory for audits of some resources.
func (c *Constraint) InventoryMask(audited []object.Resource) *fieldmask.Mask {
	mask := &fieldmask.Mask{}
	for _, resource := range audited {
		for _, kind := range c.evaluatedKinds(resource) {
			mask.Merge(c.effectiveReads(kind).Inventory)
		}
	}
	return mask.Normalize()
}

// Joins returns the joins that speed up an audit of a resource, once the inventory has indexes for them.
func (c *Constraint) Joins(resource object.Resource) (joins []inventory.Join) {
	if c.Err == nil && len(c.Needs.Inventory) > 0 {
		for _, kind := range c.evaluatedKinds(resource) {
			joins = append(joins, c.effectiveReads(kind).Joins...)
		}
	}
	return joins
}

// MayExposeSecrets reports whether the constraint's findings on a resource can hold the contents of a Secret.
func (c *Constraint) MayExposeSecrets(resource object.Resource) bool {
	if c.Err != nil {
		// Its stale findings come from an earlier version, and what that one read is unknown.
		return resource.Kind == object.SecretKind()
	}
	return hasSecretContents(c.secretReads(resource))
}

// secretReads returns what the code reads of any Secret in an audit of a resource.
func (c *Constraint) secretReads(resource object.Resource) *fieldmask.Mask {
	secrets, read := object.Resource{Kind: object.SecretKind(), Namespaced: true}, &fieldmask.Mask{}
	if resource.Kind == secrets.Kind {
		c.addCodeReads(secrets, read, &fieldmask.Mask{})
	}
	if c.Needs.ReadsInventoryOf(secrets) {
		read.Merge(inventory.ObjectMask(c.InventoryMask([]object.Resource{resource}), secrets))
	}
	read.Merge(c.LookupMask(secrets))
	return read.Normalize()
}

// MayQuoteSecrets reports whether the findings of a constraint of the latest Set, on a resource, can hold the contents of a
// Secret or a provider's answers. They can if it is broken or unknown, since they then come from an earlier version.
func (c *Compiler) MayQuoteSecrets(name finding.Constraint, resource object.Resource) bool {
	for _, constraint := range c.Constraints() {
		if constraint.Constraint == name {
			return constraint.MayExposeSecrets(resource) || constraint.MayQuoteProviders()
		}
	}
	return true
}

// hasSecretContents also looks at the annotation into which kubectl apply copies the contents.
func hasSecretContents(read *fieldmask.Mask) bool {
	return read.Field("data") != nil || read.Field("stringData") != nil ||
		read.Field("metadata").Field("annotations").Field(corev1.LastAppliedConfigAnnotation) != nil
}
