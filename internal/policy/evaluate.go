package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// Verdict is what one constraint says about one object, and about the objects generated from it.
type Verdict struct {
	// Matched is false if the constraint applies to none of them.
	Matched bool
	// Evaluations counts the times that code ran. Cache hits do not count.
	Evaluations int
	// Results are sorted, and empty if the object passes.
	Results      []finding.Result
	Dependencies Dependencies
	// OverBudget means that an evaluation has exceeded a limit or crashed. Results has its error, and may lack violations.
	OverBudget bool
}

// Dependencies is what a verdict depends on besides the object and the constraint.
type Dependencies struct {
	// Inventory has the paths of lookups too.
	Inventory []inventory.Path
	Namespace bool
	// Expires means that the verdict may differ next time, even if nothing has changed.
	Expires bool
}

// Any reports whether the verdict can change while its object does not.
func (d Dependencies) Any() bool { return d.Namespace || d.Expires || len(d.Inventory) > 0 }

// Evaluate matches and evaluates reviews: usually one, or several for objects that share a name.
// The verdict means nothing if ctx has ended.
func (c *Constraint) Evaluate(ctx context.Context, reviews ...*Review) (verdict Verdict) {
	for _, review := range reviews {
		ctx := c.guardSecrets(ctx, review)
		first := len(verdict.Results)
		c.evaluateOne(ctx, review, nil, &verdict)
		for _, child := range review.expand(c.expansions, c.mutators) {
			if child.ReadNamespace && c.mightMatchChild(review, child) {
				verdict.Dependencies.Namespace = true
			}
			if child.Err == nil {
				c.evaluateOne(ctx, child.review, child.Template, &verdict)
			} else if c.mightMatchChild(review, child) {
				// The object that could not be generated might have matched.
				c.addViolations(&verdict, child.Template, engine.Errorf("%v", child.Err))
			}
		}
		for i := first; i < len(verdict.Results); i++ {
			verdict.Results[i].Workload, verdict.Results[i].Metadata = review.workload(), review.findingMetadata(c.ownerKey)
		}
	}
	slices.SortFunc(verdict.Results, func(a, b finding.Result) int {
		return cmp.Or(strings.Compare(a.Message, b.Message), slices.Compare(a.Details, b.Details))
	})
	return verdict
}

// evaluateOne adds the results for one object to verdict. origin is nil unless the object is generated.
func (c *Constraint) evaluateOne(ctx context.Context, review *Review, origin *expansion.Template, verdict *Verdict) {
	reads := &verdict.Dependencies
	matched, readNamespace, err := c.policy.Matches(&review.Input)
	reads.Namespace = reads.Namespace || readNamespace
	if err != nil {
		c.addViolations(verdict, origin, engine.Errorf("%v", err))
	}
	if !matched {
		return
	}
	var lookedUp []byte
	if policy, looksUp := c.policy.(engine.LookupPolicy); looksUp {
		var paths []inventory.Path
		lookedUp, paths = policy.LookUp(&review.Input)
		reads.Inventory = append(reads.Inventory, paths...)
	}
	result, cached := c.cachedResult(ctx, review, lookedUp)
	if cached {
		c.cost.hits.Add(1)
	} else {
		verdict.Evaluations++
	}
	reads.Namespace = reads.Namespace || (review.Request.Namespace != "" && c.codeReadsNamespace())
	reads.Inventory = append(reads.Inventory, result.Inventory...)
	// An evaluation that has exceeded a limit may stay within it next time.
	reads.Expires = reads.Expires || c.Needs.Nondeterministic || result.Aborted
	verdict.OverBudget = verdict.OverBudget || result.OverBudget
	c.addViolations(verdict, origin, result.Violations...)
}

// codeReadsNamespace is Needs.Namespace without the namespaceSelector.
func (c *Constraint) codeReadsNamespace() bool {
	return c.Needs.Namespace && c.policy.Needs().Namespace
}

// cachedResult evaluates a review, unless the cache has the result for one that is equal in every field that is read.
func (c *Constraint) cachedResult(ctx context.Context, review *Review, lookedUp []byte) (result engine.Result, cached bool) {
	if c.noShortcuts || review.Admission || c.Needs.Nondeterministic {
		return c.run(ctx, review, nil), false
	}
	if c.Needs.ExternalData {
		return c.resultWithProviders(ctx, review)
	}
	reads := c.analyse(review.Kind())
	// A pass is cached under fewer fields than other results, so that Pods which differ only in name can share it.
	passKey := c.verdictKey('p', reads, reads.Passing, review, lookedUp)
	if result, cached = c.verdicts.get(passKey); cached {
		return result, true
	}
	// The Pods of one workload arrive together, and would otherwise be evaluated on every core at once.
	defer c.verdicts.lockKey(ctx, passKey, c.limiter.EverStuck())()
	resultKey := c.verdictKey('r', reads, reads.Results, review, lookedUp)
	if result, cached = c.verdicts.get(passKey, resultKey); cached {
		return result, true
	}
	result = c.run(ctx, review, reads)
	switch {
	case result.Aborted:
	case result.NotPassed || len(result.Violations) > 0:
		c.verdicts.put(resultKey, result)
	default:
		c.verdicts.put(passKey, result)
	}
	return result, false
}

// verdictKey uses a cryptographic hash, so that nobody can craft an object that gets another object's verdict.
func (c *Constraint) verdictKey(prefix byte, reads *engine.Reads, mask *fieldmask.Mask, review *Review, lookedUp []byte) verdictKey {
	kind := review.Kind()
	text := append(append(review.keyBuffer[:0], prefix), c.codeVersion...)
	for _, name := range []string{kind.Group, kind.Version, kind.Kind, string(lookedUp)} {
		text = append(binary.AppendUvarint(text, uint64(len(name))), name...)
	}
	if reads.Inventory != nil {
		text = binary.BigEndian.AppendUint64(text, review.Inventory.Version())
	}
	review.keyBuffer = mask.AppendKey(text, review.Fields())
	sum := sha256.Sum256(review.keyBuffer)
	return verdictKey(sum[:])
}

// run evaluates the code within the constraint's limits. With nil reads, the code sees the whole object and inventory.
func (c *Constraint) run(ctx context.Context, review *Review, reads *engine.Reads) (result engine.Result) {
	start := time.Now()
	err := c.limiter.Run(ctx, func(ctx context.Context) bool {
		result = c.policy.Evaluate(ctx, &review.Input, reads)
		return result.Aborted
	})
	if err != nil {
		result.Violations = []engine.Violation{engine.Errorf("%v", err)}
		result.Aborted, result.OverBudget = true, true
	}
	c.cost.evaluations.Add(1)
	c.cost.nanoseconds.Add(int64(time.Since(start)))
	return result
}

// addViolations marks the verdict as matched, and adds the violations to it.
func (c *Constraint) addViolations(verdict *Verdict, origin *expansion.Template, violations ...engine.Violation) {
	verdict.Matched = true
	for _, v := range violations {
		result := finding.Result{
			EnforcementAction:  cmp.Or(v.Action, c.action.name),
			EnforcementActions: c.action.scoped,
			Message:            v.Message,
			Details:            json.RawMessage(cmp.Or(v.Details, "{}")),
			Error:              v.Error,
		}
		if origin != nil {
			result.Generated = true
			result.Message = fmt.Sprintf("[Implied by %s] %s", origin.Name, v.Message)
			result.EnforcementAction = cmp.Or(origin.Action, result.EnforcementAction)
		}
		verdict.Results = append(verdict.Results, result)
	}
}
