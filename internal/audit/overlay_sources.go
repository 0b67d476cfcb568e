package audit

import (
	"context"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// inputChange is an object in the files that changes the inventory or a lookup.
type inputChange struct {
	FileObject
	// paths holds what a verdict has read if it depends on the object.
	paths []inventory.Path
}

func (r *overlayRun) findInputChanges() error {
	after := r.comparison.sides[1]
	masks := InventoryMasks(after.set.Constraints, after.scope.Audited, after.scope.Inventory)
	for _, resource := range slices.Concat(after.scope.Inventory, after.scope.Lookups) {
		files := slices.DeleteFunc(slices.Clone(r.Files[resource]), func(file FileObject) bool {
			return !file.changesIn(after.scope.Mask(resource.Kind))
		})
		// Undoing the changes tells which entries of the indexes hold each object, before or after.
		undone := make([]object.Raw, len(files))
		for i, file := range files {
			undone[i] = file.Before
		}
		invalidations := make([]Invalidation, len(files))
		if mask := masks[resource]; mask != nil {
			var err error
			if _, invalidations, err = after.data.WithInventory(resource, mask, undone, after.set.SyncExcluded); err != nil {
				return err
			}
		}
		for i, file := range files {
			paths := append(inventory.AffectedPaths(resource.Kind, file.After.Key), invalidations[i].IndexPaths...)
			r.causes = append(r.causes, inputChange{FileObject: file, paths: paths})
		}
	}
	return nil
}

// addSources gives each finding the place of its object in the files, or else that of the change that affects the object.
func (r *overlayRun) addSources(ctx context.Context, resource object.Resource, page []object.Raw, changes []finding.Finding) {
	if len(changes) == 0 {
		return
	}
	objects := make(map[object.Key]object.Raw, len(page))
	for _, raw := range page {
		objects[raw.Key] = raw
	}
	for i, found := range changes {
		file, inFiles := r.inFiles[resource][keyOf(found)]
		if !inFiles {
			file.Document = r.causeOf(ctx, found, objects[keyOf(found)])
		}
		changes[i].Source = sourceOf(file.Document)
	}
}

// causeOf returns the document that most likely changes a finding on another object: the first of its constraint, its Namespace,
// an object that its evaluation has read, and any other policy object.
func (r *overlayRun) causeOf(ctx context.Context, found finding.Finding, raw object.Raw) manifest.Document {
	name := found.Constraint
	for _, v := range []Version{r.After, r.Before} {
		for _, d := range r.Policies {
			if c := v.Constraints[name]; c != nil && c.IsDefinedBy(d) {
				return d
			}
		}
	}
	dependencies := r.dependenciesOf(ctx, name, raw)
	namespace := r.inFiles[object.Namespaces()][object.Key{Name: raw.Namespace}]
	if r.reach.namespaces[raw.Namespace] && dependencies.Namespace {
		return namespace.Document
	}
	read := slices.DeleteFunc(slices.Clone(r.causes), func(cause inputChange) bool {
		return !slices.ContainsFunc(cause.paths, func(path inventory.Path) bool { return slices.Contains(dependencies.Inventory, path) })
	})
	// A template that scans a whole kind reads every change to it, but its message usually names the one that matters.
	named := slices.IndexFunc(read, func(cause inputChange) bool { return strings.Contains(found.Message, cause.After.Name) })
	switch {
	case len(read) > 0:
		return read[max(named, 0)].Document
	case r.reach.namespaces[raw.Namespace] || len(r.Policies) == 0:
		return namespace.Document
	}
	// What is left is a Config, a mutator or the like, and not another constraint.
	shared := slices.IndexFunc(r.Policies, func(d manifest.Document) bool {
		return !slices.ContainsFunc(r.After.Set.Constraints, func(c *policy.Constraint) bool { return c.IsDefinedBy(d) })
	})
	return r.Policies[max(shared, 0)]
}

// dependenciesOf returns what a constraint reads for an object on either side. The verdicts are cached by now.
func (r *overlayRun) dependenciesOf(ctx context.Context, name finding.Constraint, raw object.Raw) (all policy.Dependencies) {
	decoded, err := raw.Decode()
	for i, v := range []Version{r.Before, r.After} {
		if err == nil && v.CanEvaluate(name) && !callsProviders(v.Constraints[name]) {
			read := v.Constraints[name].Evaluate(ctx, r.comparison.sides[i].data.Attach(policy.NewReview(decoded))).Dependencies
			all.Namespace, all.Inventory = all.Namespace || read.Namespace, append(all.Inventory, read.Inventory...)
		}
	}
	return all
}
