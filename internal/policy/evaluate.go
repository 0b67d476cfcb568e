package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Verdict is one constraint's judgement of one object, and of those generated from it.
type Verdict struct {
	// Matched is false when the constraint has nothing to say about the object.
	Matched bool
	// Evaluations counts the times that code ran, as opposed to being remembered.
	Evaluations int
	// Results are sorted, and empty when the object passes.
	Results []finding.Result
	Reads   Reads
	// OverBudget means that an evaluation has passed a limit or crashed. Results has its error, and may lack violations.
	OverBudget bool
}

// Reads is what a verdict depended on besides the object and the constraint.
type Reads struct {
	Inventory []InventoryPath
	Namespace bool
	// Expires means that the verdict may differ next time with nothing changed.
	Expires bool
}

// Any reports whether the verdict can change while its object does not.
func (r Reads) Any() bool { return r.Namespace || r.Expires || len(r.Inventory) > 0 }

// Evaluate matches and evaluates reviews: usually one, or those of objects that share a name.
// The verdict means nothing if ctx has ended.
func (c *Constraint) Evaluate(ctx context.Context, reviews ...*Review) (verdict Verdict) {
	for _, review := range reviews {
		first := len(verdict.Results)
		c.evaluateOne(ctx, review, &verdict)
		for _, child := range c.expansions.expand(review) {
			if child.err == nil {
				c.evaluateOne(ctx, child.review, &verdict)
			} else if c.wouldHaveSeen(child, review) {
				c.report(&verdict, child.origin, []violation{failure("%v", child.err)})
			}
		}
		for i := first; i < len(verdict.Results); i++ {
			verdict.Results[i].Workload = review.workload()
		}
	}
	slices.SortFunc(verdict.Results, compareResults)
	return verdict
}

func compareResults(a, b finding.Result) int {
	return cmp.Or(strings.Compare(a.Message, b.Message), slices.Compare(a.Details, b.Details))
}

// wouldHaveSeen reports whether an object that could not be generated might have matched.
func (c *Constraint) wouldHaveSeen(missing child, parent *Review) bool {
	kinds := append(c.expansions.descendants(missing.origin.Child), missing.origin.Child)
	return slices.ContainsFunc(kinds, c.Match.coversGenerated) && c.Match.coversNamespace(parent.NamespaceName())
}

func (c *Constraint) evaluateOne(ctx context.Context, review *Review, verdict *Verdict) {
	matched, readNamespace, err := c.Match.review(review)
	reads := &verdict.Reads
	if reads.Namespace = reads.Namespace || readNamespace; err != nil {
		c.report(verdict, review.origin, []violation{failure("%v", err)})
	}
	if !matched {
		return
	}
	found, remembered := c.outcome(ctx, review)
	if remembered {
		c.cost.hits.Add(1)
	} else {
		verdict.Evaluations++
	}
	reads.Namespace = reads.Namespace || (c.codeReadsNamespace && review.request.Namespace != "")
	reads.Inventory = append(reads.Inventory, found.inventory...)
	verdict.OverBudget = verdict.OverBudget || found.overBudget
	// What is near a limit may stay within it next time.
	reads.Expires = reads.Expires || c.Needs.Nondeterministic || found.aborted
	c.report(verdict, review.origin, found.violations)
}

func (c *Constraint) report(verdict *Verdict, origin *expansion, violations []violation) {
	verdict.Matched = true
	for _, v := range violations {
		result := finding.Result{
			EnforcementAction:  c.action.name,
			EnforcementActions: c.action.scoped,
			Message:            v.message,
			Details:            json.RawMessage(cmp.Or(v.details, "{}")),
			Error:              v.failed,
		}
		if origin != nil {
			result.Message = fmt.Sprintf("[Implied by %s] %s", origin.Name, v.message)
			result.EnforcementAction = cmp.Or(origin.Action, result.EnforcementAction)
		}
		verdict.Results = append(verdict.Results, result)
	}
}

// run evaluates the code. s is nil for no shortcut.
func (c *Constraint) run(ctx context.Context, review *Review, s *shortcut) evalResult {
	start := time.Now()
	found := c.limiter.run(ctx, func(ctx context.Context) evalResult { return c.code.evaluate(ctx, review, s) })
	c.cost.evaluations.Add(1)
	c.cost.nanoseconds.Add(int64(time.Since(start)))
	return found
}
