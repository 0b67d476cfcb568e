package audit

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Lister calls page with every object of a resource, one page at a time. It may prune the objects to Scope.Mask.
type Lister func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error

func (list Lister) all(ctx context.Context, resource object.Resource) (objects []object.Raw, err error) {
	err = list(ctx, resource, func(page []object.Raw) error {
		objects = append(objects, page...)
		return nil
	})
	return objects, err
}

// Cluster audits the objects that list returns. A kind that cannot be listed is a gap, and so is each constraint that reads it.
func Cluster(ctx context.Context, set *policy.Set, scope Scope, list Lister, emit Emit) (Coverage, error) {
	a := newClusterAuditor(set, scope, list)
	if err := a.loadReferenceData(ctx, nil); err != nil {
		return a.Coverage, err
	}
	for _, resource := range scope.Audited {
		constraints := a.constraintsFor(resource)
		// A failure to evaluate or emit ends the audit, while a failure to list is only a gap.
		var fatal, listErr error
		onPage := func(page []object.Raw) error {
			if len(page) == 0 {
				return nil
			}
			var findings []finding.Finding
			if findings, fatal = a.evaluateListed(ctx, constraints, resource, page); fatal == nil {
				fatal = emit(findings, a.Coverage)
			}
			return fatal
		}
		if objects, loaded := a.inputs[resource.Kind]; loaded {
			listErr = onPage(objects)
		} else {
			listErr = list.forConstraints(constraints)(ctx, resource, onPage)
		}
		if err := errors.Join(fatal, ctx.Err()); err != nil {
			return a.Coverage, err
		}
		if listErr != nil {
			a.Problems = append(a.Problems, ListGap(resource, listErr))
		}
	}
	a.Problems = finding.SortProblems(a.Problems)
	return a.Coverage, nil
}

// ListGap is the gap for a resource that could not be listed.
func ListGap(resource object.Resource, err error) finding.Problem {
	return finding.Gap(finding.ReadFailed, resource.Subject(), "%v", err)
}

// clusterAuditor is one audit of a cluster under one policy set.
type clusterAuditor struct {
	auditor
	scope Scope
	list  Lister
	// inputs holds the objects of each kind that is loaded into the reference data.
	inputs map[object.Kind][]object.Raw
	// needsNamespaces loads them even if nothing in the set reads them.
	needsNamespaces bool
}

func newClusterAuditor(set *policy.Set, scope Scope, list Lister) *clusterAuditor {
	coverage := Coverage{Problems: slices.Clone(scope.Problems)}
	return &clusterAuditor{auditor: auditor{Coverage: coverage, set: set}, scope: scope, list: list, inputs: map[object.Kind][]object.Raw{}}
}

// loadReferenceData loads the Namespaces, the inventory and the lookups. It lists each kind that listed does not already hold.
func (a *clusterAuditor) loadReferenceData(ctx context.Context, listed map[object.Kind][]object.Raw) (err error) {
	resources := slices.Concat(a.scope.Inventory, a.scope.Lookups)
	if a.needsNamespaces || a.scope.NeedsNamespaces() || a.set.Triage.NeedsNamespaces() {
		resources = append(resources, object.Namespaces())
	}
	masks := InventoryMasks(a.set.Constraints, a.scope.Audited, a.scope.Inventory)
	for i, resource := range resources {
		if slices.ContainsFunc(resources[:i], func(earlier object.Resource) bool { return earlier.Kind == resource.Kind }) {
			continue
		}
		objects, found := listed[resource.Kind]
		if !found {
			if objects, err = a.list.all(ctx, resource); err != nil {
				a.Problems = append(a.Problems, ListGap(resource, err))
				continue
			}
		}
		a.inputs[resource.Kind] = objects
		if slices.Contains(a.scope.Inventory, resource) {
			if a.data, _, err = a.data.WithInventory(resource, masks[resource], objects, a.set.SyncExcluded); err != nil {
				return err
			}
		}
		if slices.Contains(a.scope.Lookups, resource) {
			if a.data, _, err = a.data.WithLookups(resource, LookupMask(a.set.Constraints, resource), objects); err != nil {
				return err
			}
		}
	}
	a.data, err = a.data.WithIndexes(a.set.Constraints, a.scope.Audited).WithNamespaces(a.inputs[object.NamespaceKind()])
	return err
}

// constraintsFor returns the constraints that can be evaluated on a resource, and adds a gap for each that lacks an input.
func (a *clusterAuditor) constraintsFor(resource object.Resource) []*policy.Constraint {
	return slices.DeleteFunc(slices.Clone(a.set.Constraints), func(c *policy.Constraint) bool {
		inputs := a.scope.Inputs[c.Key]
		if inputs.Blocked || !c.Covers(resource) {
			return true
		}
		for _, kind := range inputs.Kinds(resource.Namespaced) {
			if _, loaded := a.inputs[kind]; !loaded {
				a.Problems = append(a.Problems, notEvaluatedGap(c, "it reads %s, which cannot be listed", kind))
				return true
			}
		}
		return false
	})
}

func (a *clusterAuditor) evaluateListed(
	ctx context.Context, constraints []*policy.Constraint, resource object.Resource, page []object.Raw,
) (_ []finding.Finding, err error) {
	if _, needed := a.inputs[object.NamespaceKind()]; needed {
		keys := make([]object.Key, len(page))
		for i, raw := range page {
			keys[i] = raw.Key
		}
		a.data, err = a.data.WithLateNamespaces(keys, func([]string) ([]object.Raw, error) { return a.list.all(ctx, object.Namespaces()) })
		if err != nil {
			return nil, err
		}
	}
	return a.evaluatePage(ctx, constraints, len(page), func(i int) (*unstructured.Unstructured, error) {
		return Decode(resource.Kind, page[i])
	})
}
