package audit

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Side is one of the two policy sets of a Comparison. What it reads has been worked out beforehand.
type Side struct {
	Set   *policy.Set
	Scope Scope
}

// NewSide takes a Scope that has only its kinds and its inputs, and none that is blocked.
func NewSide(set *policy.Set, scope Scope) Side {
	scope.addMasks(set.Constraints)
	return Side{Set: set, Scope: scope}
}

// MaskOf returns the parts of a kind's objects that any side reads, or nil for all of them.
func MaskOf(kind object.Kind, sides ...Side) *fieldmask.Mask {
	union := &fieldmask.Mask{}
	for _, side := range sides {
		read := side.Scope.Mask(kind)
		if read == nil {
			return nil
		}
		union.Merge(read)
	}
	return union.Normalize()
}

// Comparison puts the same versions of objects before two policy sets, in the same World, so
// that a change in the cluster meanwhile is never taken for a difference between them. It is
// safe for concurrent use.
type Comparison struct {
	list   Lister
	inputs map[object.Kind][]object.Raw

	mu            sync.Mutex
	before, after *sideAuditor
}

// sideAuditor is the audit of one side.
type sideAuditor struct {
	auditor
	scope  Scope
	loaded map[object.Kind][]object.Raw
	found  []finding.Finding
}

// NewComparison lists the Namespaces and the inventory that the sides read.
func NewComparison(ctx context.Context, before, after Side, list Lister) (_ *Comparison, err error) {
	c := &Comparison{list: list, inputs: map[object.Kind][]object.Raw{}}
	if c.before, err = c.newSideAuditor(ctx, before); err == nil {
		c.after, err = c.newSideAuditor(ctx, after)
	}
	return c, err
}

func (c *Comparison) newSideAuditor(ctx context.Context, side Side) (t *sideAuditor, err error) {
	t = &sideAuditor{auditor: auditor{set: side.Set, semaphore: newSemaphore()}, scope: side.Scope}
	t.emit = func(findings []finding.Finding, _ Coverage) error {
		t.found = findings
		return nil
	}
	t.loaded, err = t.loadReferenceData(ctx, side.Scope, c.listOnce)
	return t, err
}

func (c *Comparison) listOnce(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
	if _, listed := c.inputs[resource.Kind]; !listed {
		objects, err := listAll(ctx, c.list, resource)
		if err != nil {
			return err
		}
		c.inputs[resource.Kind] = objects
	}
	return page(c.inputs[resource.Kind])
}

// Input returns the objects of a kind that is in the World. Judging those, and not a later
// list, keeps each object in step with its own entry in the inventory.
func (c *Comparison) Input(kind object.Kind) (objects []object.Raw, isInput bool) {
	objects, isInput = c.inputs[kind]
	return objects, isInput
}

// Evaluate returns each side's findings on some objects. A constraint that either side cannot
// evaluate is left out of both, and is a gap.
func (c *Comparison) Evaluate(ctx context.Context, resource object.Resource, page []object.Raw) (before, after []finding.Finding, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	trials := []*sideAuditor{c.before, c.after}
	constraints := [][]*policy.Constraint{c.before.constraintsOn(resource), c.after.constraintsOn(resource)}
	gaps := c.problems()
	for i, t := range trials {
		t.found, constraints[i] = nil, slices.DeleteFunc(constraints[i], func(constraint *policy.Constraint) bool {
			return slices.ContainsFunc(gaps, func(gap finding.Problem) bool { return gap.Subject == constraint.Subject() })
		})
		if len(constraints[i]) == 0 {
			continue
		}
		if err := t.addLateNamespaces(ctx, page, t.loaded, c.list); err != nil {
			return nil, nil, err
		}
		if err := t.evaluatePage(ctx, constraints[i], len(page), func(i int) (*unstructured.Unstructured, error) { return decode(resource.Kind, page[i]) }); err != nil {
			return nil, nil, err
		}
	}
	return c.before.found, c.after.found, nil
}

func (a *sideAuditor) constraintsOn(resource object.Resource) []*policy.Constraint {
	if !slices.Contains(a.scope.Audited, resource) {
		return nil
	}
	constraints := a.constraintsFor(resource, a.scope, a.loaded)
	a.Problems = finding.SortProblems(a.Problems)
	return constraints
}

// Problems returns the gaps so far.
func (c *Comparison) Problems() []finding.Problem {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.problems()
}

func (c *Comparison) problems() []finding.Problem {
	return slices.Concat(c.before.Problems, c.after.Problems)
}
