package audit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Side is one of the two policy sets of a Comparison.
type Side struct {
	set   *policy.Set
	scope Scope
}

// NewSide completes a Scope of which only Audited, Inventory, Lookups and Inputs are set. No constraint of the set may be blocked.
func NewSide(set *policy.Set, scope Scope) Side {
	scope.addMasks(set.Constraints)
	return Side{set: set, scope: scope}
}

// MaskOf returns the fields of a kind that any side reads, or nil for all fields.
func MaskOf(kind object.Kind, sides ...Side) *fieldmask.Mask {
	union := &fieldmask.Mask{}
	for _, side := range sides {
		mask := side.scope.Mask(kind)
		if mask == nil {
			return nil
		}
		union.Merge(mask)
	}
	return union.Normalize()
}

// Comparison evaluates objects under two policy sets. Both see the same versions of the objects, the Namespaces and the
// inventory, so a change in the cluster is never mistaken for a difference between them. It is safe for concurrent use.
type Comparison struct {
	// inputs holds the objects of each kind that is in either side's reference data.
	inputs map[object.Kind][]object.Raw

	mu sync.Mutex
	// sides holds the audit before the change, and the one after it.
	sides [2]*clusterAuditor
}

// NewComparison lists the Namespaces and the inventory that the sides read.
func NewComparison(ctx context.Context, before, after Side, list Lister) (*Comparison, error) {
	c := &Comparison{inputs: map[object.Kind][]object.Raw{}}
	for i, side := range []Side{before, after} {
		c.sides[i] = newClusterAuditor(side.set, side.scope, list)
		if err := c.sides[i].loadReferenceData(ctx, c.inputs); err != nil {
			return nil, err
		}
		maps.Copy(c.inputs, c.sides[i].inputs)
	}
	return c, nil
}

// Input returns the objects of a kind that was listed for the reference data. Callers must evaluate these and not list the
// kind again, or an object could differ from its own entry in the inventory.
func (c *Comparison) Input(kind object.Kind) (objects []object.Raw, isInput bool) {
	objects, isInput = c.inputs[kind]
	return objects, isInput
}

// Evaluate returns each side's findings on a page of objects. A constraint that either side cannot evaluate is a gap, and
// is left out of both sides, so that its findings do not show as added or removed.
func (c *Comparison) Evaluate(
	ctx context.Context, resource object.Resource, page []object.Raw,
) (before, after []finding.Finding, err error) {
	return c.evaluate(ctx, resource, [2][]object.Raw{page, page}, func(finding.Constraint) bool { return true })
}

// evaluate is Evaluate with a page for each side, and for only the wanted constraints.
func (c *Comparison) evaluate(
	ctx context.Context, resource object.Resource, pages [2][]object.Raw, wanted func(finding.Constraint) bool,
) (before, after []finding.Finding, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var constraints [2][]*policy.Constraint
	for i, side := range c.sides {
		if slices.Contains(side.scope.Audited, resource) {
			constraints[i] = side.constraintsFor(resource)
			// Every page adds the same gaps, and sorting drops the repeats.
			side.Problems = finding.SortProblems(side.Problems)
		}
	}
	gaps := c.problems()
	isLeftOut := func(constraint *policy.Constraint) bool {
		return !wanted(constraint.Constraint) ||
			slices.ContainsFunc(gaps, func(gap finding.Problem) bool { return gap.Subject == constraint.Subject() })
	}
	var findings [2][]finding.Finding
	for i, side := range c.sides {
		if usable := slices.DeleteFunc(constraints[i], isLeftOut); len(usable) > 0 && len(pages[i]) > 0 {
			if findings[i], err = side.evaluateListed(ctx, usable, resource, pages[i]); err != nil {
				return nil, nil, err
			}
		}
	}
	return findings[0], findings[1], nil
}

// Triage gives a constraint's stored findings its name, and the owner and exemption that they have before the change.
func (c *Comparison) Triage(name finding.Constraint, findings []finding.Finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rules, now := &c.sides[0].set.Triage, time.Now()
	for i := range findings {
		findings[i].Constraint = name
		rules.Apply(&findings[i], rules.NamespaceOf(c.sides[0].data.namespaces[findings[i].Object.Scope()]), now)
	}
}

// Problems returns the gaps so far.
func (c *Comparison) Problems() []finding.Problem {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.problems()
}

func (c *Comparison) problems() []finding.Problem {
	return slices.Concat(c.sides[0].Problems, c.sides[1].Problems)
}
