package audit

import (
	"context"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// Reader returns the object of a resource that has a key. For a key without a name, it returns those in the key's namespace,
// or in all. It may prune them to Scope.Mask.
type Reader func(ctx context.Context, resource object.Resource, key object.Key) ([]object.Raw, error)

// clusterExplainer reads only what the constraints that match the object need.
type clusterExplainer struct {
	*explainer
	scope   Scope
	catalog object.Catalog
	read    Reader

	namespaceErr error
	// listErrs and lookupErrs have an entry for all that has been read, which is nil unless that failed.
	listErrs   map[object.Kind]error
	lookupErrs map[inventory.Path]error
	// partial holds the kinds in listErrs whose objects in the object's own namespace are in the inventory all the same.
	partial map[object.Kind]bool
}

// ExplainInCluster explains an object of a resource. What cannot be read is a gap of each constraint that needs it.
func ExplainInCluster(ctx context.Context, q Question, resource object.Resource, catalog object.Catalog, scope Scope, read Reader) (
	Explanation, error,
) {
	e := &clusterExplainer{
		explainer: newExplainer(q, resource), scope: scope, catalog: catalog, read: read,
		listErrs: map[object.Kind]error{}, lookupErrs: map[inventory.Path]error{}, partial: map[object.Kind]bool{},
	}
	for _, c := range q.Constraints {
		if c.CanMatch(resource) && !c.Covers(resource) {
			e.rejectWith(c, "the cluster serves Events in two API groups, and it is evaluated on those of the other")
		}
	}
	if err := e.loadNamespace(ctx, e.selectMatching(false)); err != nil {
		return Explanation{}, err
	}
	var ready []*policy.Constraint
	matching := e.selectMatching(e.namespaceErr == nil)
	for _, c := range matching {
		if loaded, err := e.loadInputs(ctx, c); err != nil {
			return Explanation{}, err
		} else if loaded {
			ready = append(ready, c)
		}
	}
	e.data = e.data.WithIndexes(ready, []object.Resource{resource})
	if err := e.evaluateAll(ctx, ready); err != nil {
		return Explanation{}, err
	}
	for _, c := range ready {
		e.checkPartialInventory(c)
	}
	return e.finish(scope.Problems, matching), nil
}

func (e *clusterExplainer) loadNamespace(ctx context.Context, matching []*policy.Constraint) (err error) {
	name, forTriage := e.key().Namespace, len(matching) > 0 && e.set.Triage.NeedsNamespaces()
	if name == "" || (!forTriage && !slices.ContainsFunc(matching, func(c *policy.Constraint) bool { return c.Needs.Namespace })) {
		return nil
	}
	var found []object.Raw
	if found, e.namespaceErr = e.read(ctx, object.Namespaces(), object.Key{Name: name}); e.namespaceErr != nil && forTriage {
		e.Problems = append(e.Problems,
			finding.Gap(finding.ReadFailed, object.Namespaces().Subject(), "owners and exemptions may be missing: %v", e.namespaceErr))
	}
	e.data, err = e.data.WithNamespaces(found)
	return err
}

// loadInputs reports whether the constraint can be evaluated, and otherwise leaves a gap.
func (e *clusterExplainer) loadInputs(ctx context.Context, c *policy.Constraint) (loaded bool, _ error) {
	inputs := e.scope.Inputs[c.Key]
	if inputs.Blocked {
		return false, nil
	}
	if c.Needs.Namespace && e.namespaceErr != nil {
		e.addGap(c, "the object's Namespace", e.namespaceErr)
		return false, nil //nolint:nilerr // It is a gap of this constraint, and the others go on.
	}
	for _, kind := range inputs.Inventory {
		if err := e.loadInventory(ctx, kind); err != nil {
			return false, err
		} else if e.listErrs[kind] != nil && !e.partial[kind] {
			e.addGap(c, kind.String(), e.listErrs[kind])
			return false, nil
		}
	}
	return e.loadLookups(ctx, c)
}

func (e *clusterExplainer) addGap(c *policy.Constraint, what string, err error) {
	e.Problems = append(e.Problems, notEvaluatedGap(c, "it reads %s: %v", what, err))
}

// loadInventory falls back on the object's own namespace, which is all that many templates read, and all that a team may.
func (e *clusterExplainer) loadInventory(ctx context.Context, kind object.Kind) error {
	if _, tried := e.listErrs[kind]; tried {
		return nil
	}
	resource, _ := e.catalog.Find(kind)
	objects, err := e.read(ctx, resource, object.Key{})
	if e.listErrs[kind] = err; err != nil && resource.Namespaced && e.key().Namespace != "" {
		objects, err = e.read(ctx, resource, object.Key{Namespace: e.key().Namespace})
		e.partial[kind] = err == nil
	}
	if err != nil {
		return ctx.Err()
	}
	mask := InventoryMasks(e.set.Constraints, []object.Resource{e.resource}, []object.Resource{resource})[resource]
	e.data, _, err = e.data.WithInventory(resource, mask, objects, e.set.SyncExcluded)
	return err
}

// checkPartialInventory withdraws a verdict for which the code has looked beyond the namespace that could be read.
func (e *clusterExplainer) checkPartialInventory(c *policy.Constraint) {
	explained := e.explained[c]
	leaves := slices.ContainsFunc(explained.Traces, func(t policy.Trace) bool {
		return slices.ContainsFunc(t.Read, func(path inventory.Path) bool { return path.LeavesNamespace(e.key().Namespace) })
	})
	for _, kind := range e.scope.Inputs[c.Key].Inventory {
		if e.partial[kind] && leaves {
			explained.Findings, explained.Traces = []finding.Finding{}, []policy.Trace{}
			e.addGap(c, kind.String()+" in other namespaces", e.listErrs[kind])
		}
	}
}

// loadLookups reads until the constraint asks for nothing new: it looks for parameters only once it has the converted object.
func (e *clusterExplainer) loadLookups(ctx context.Context, c *policy.Constraint) (loaded bool, _ error) {
	for asked := true; asked; {
		asked = false
		for _, path := range c.LookupPaths(e.review()) {
			kind, key := path.Target()
			if _, tried := e.lookupErrs[path]; !tried {
				resource, _ := e.catalog.Find(kind)
				objects, err := e.read(ctx, resource, key)
				if e.lookupErrs[path], asked = err, true; err == nil {
					if e.data, _, err = e.data.WithLookups(resource, LookupMask(e.set.Constraints, resource), objects); err != nil {
						return false, err
					}
				}
			}
			if err := e.lookupErrs[path]; err != nil {
				e.addGap(c, kind.String(), err)
				return false, nil
			}
		}
	}
	return true, nil
}
