package policy

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// Trace says what a constraint does with an object, or with one that is generated from it. Its JSON is public.
type Trace struct {
	// Generated is zero for the object itself.
	Generated Generated `json:"generated,omitzero"`
	// Mismatches says why the constraint does not apply. It is empty if it does.
	Mismatches []string `json:"mismatches,omitempty"`
	// Values holds what the code reads. Omitted counts those beyond the limit.
	Values  []fieldmask.Value `json:"values,omitempty"`
	Omitted int               `json:"omitted,omitempty"`
	// Output is what print has written. Errors includes those that did not end the evaluation, and so are in no finding.
	Output []string `json:"output,omitempty"`
	Errors []string `json:"errors,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	// Read holds the paths at which the code has looked into the inventory.
	Read []inventory.Path `json:"-"`
}

// Generated names a generated object, and the ExpansionTemplate that it comes from.
type Generated struct {
	Kind string `json:"kind"`
	By   string `json:"by"`
}

// subject is an object that a constraint may be evaluated on. review is nil if it could not be generated.
type subject struct {
	review *Review
	Trace
}

// subjects returns the object, and those generated from it that are of a kind that the constraint covers, with their mismatches.
func (c *Constraint) subjects(review *Review) []subject {
	mismatches := func(r *Review) []string {
		if matched, _, err := c.policy.Matches(&r.Input); matched || err != nil {
			return nil
		}
		if reasons := c.policy.Mismatches(&r.Input); len(reasons) > 0 {
			return reasons
		}
		// Without a reason, the object would count as matched.
		return []string{"its criteria rule the object out"}
	}
	subjects := []subject{{review, Trace{Mismatches: mismatches(review)}}}
	for _, child := range review.expand(c.expansions, c.mutators) {
		kind := child.Template.Child.GroupKind()
		trace := Trace{Generated: Generated{Kind: kind.Kind, By: child.Template.Name}}
		if child.Err == nil && (c.policy.CoversKind(kind, true) || c.policy.CoversKind(kind, false)) {
			trace.Mismatches = mismatches(child.review)
			subjects = append(subjects, subject{child.review, trace})
		} else if child.Err != nil && c.mightMatchChild(review, child) {
			subjects = append(subjects, subject{nil, trace})
		}
	}
	return subjects
}

// Mismatches returns why the constraint applies neither to an object nor to any generated from it, or nil if it may. It runs no code.
func (c *Constraint) Mismatches(review *Review) (traces []Trace) {
	for _, s := range c.subjects(review) {
		if len(s.Mismatches) == 0 {
			return nil
		}
		traces = append(traces, s.Trace)
	}
	if kind := review.Kind(); c.MissesPodsOf(kind) && expansion.IsBuiltinWorkload(kind) && !c.CanMatch(review.resource()) {
		traces[0].Mismatches = append(traces[0].Mismatches, "--expand-workloads would check its Pod")
	}
	return traces
}

func (r *Review) resource() object.Resource {
	return object.Resource{Kind: r.Kind(), Namespaced: r.NamespaceName() != ""}
}

// LookupPaths returns where the constraint would look for objects by name or label, given those that the review has already.
func (c *Constraint) LookupPaths(review *Review) (paths []inventory.Path) {
	if policy, looksUp := c.policy.(engine.LookupPolicy); looksUp {
		_, paths = policy.LookUp(&review.Input)
	}
	return paths
}

// Trace evaluates a review again, within the constraint's limits, and neither uses nor changes a cached verdict.
// ctx is as for Evaluate. The traces hold nothing of a Secret's contents.
func (c *Constraint) Trace(ctx context.Context, review *Review) (traces []Trace) {
	ctx = c.guardSecrets(ctx, review)
	// The analysis does not see print statements, so they may show anything that the code can reach.
	withOutput := !c.reachesSecrets(review)
	for _, s := range c.subjects(review) {
		if c.runs(s) {
			others := c.traceOne(ctx, &s, withOutput)
			// There is no telling where an object that is generated from a Secret has its contents.
			if s.review == review || review.Kind() != object.SecretKind() {
				c.addValues(&s, others)
			}
		}
		traces = append(traces, s.Trace)
	}
	return traces
}

// Output returns the lines of Trace.Output and Trace.Errors for a test case. Its Secrets are samples, and are not hidden.
func (c *Constraint) Output(ctx context.Context, review *Review) (lines []string) {
	for _, s := range c.subjects(review) {
		if c.runs(s) {
			c.traceOne(ctx, &s, true)
			lines = slices.Concat(lines, s.Output, s.Errors)
		}
	}
	return lines
}

func (c *Constraint) runs(s subject) bool {
	if s.review == nil {
		return false
	}
	matched, _, _ := c.policy.Matches(&s.review.Input)
	return matched
}

// reachesSecrets reports whether a Secret is among what the code is given. Needs.Inventory would miss what only print reads.
func (c *Constraint) reachesSecrets(review *Review) bool {
	secret := object.SecretKind()
	return review.Kind() == secret || c.Needs.LooksUp(secret) || review.Inventory.HasNamespaced(secret)
}

// MayQuoteSecrets reports whether a usable constraint's findings on a review can hold a value that a Trace hides.
func (c *Constraint) MayQuoteSecrets(review *Review) bool {
	if !c.reachesSecrets(review) {
		return false
	}
	read := c.secretReads(review.resource())
	return hasSecretContents(read) || read.Field("metadata").Field("annotations") != nil
}

// traceOne returns engine.Trace.Inventory.
func (c *Constraint) traceOne(ctx context.Context, s *subject, withOutput bool) (others map[string]any) {
	input, reads := &s.review.Input, c.analyse(s.review.Kind())
	var trace engine.Trace
	if tracer, traces := c.evaluator().(engine.Tracer); traces {
		err := c.limiter.Run(ctx, func(ctx context.Context) bool {
			trace = engine.Trace{}
			tracer.Trace(ctx, input, reads, withOutput, &trace)
			return ctx.Err() != nil
		})
		if err != nil {
			s.Notes = append(s.Notes, fmt.Sprintf("what is shown here is cut short: %v", err))
			trace.Read = []inventory.Path{inventory.Root}
		}
	}
	if s.Read = trace.Read; !trace.Validated {
		s.Mismatches = slices.Compact(trace.Unmet)
	}
	for _, line := range trace.Output {
		s.Output = append(s.Output, withLeadingFileLine(c.codeFile.Document, line))
	}
	for _, line := range trace.Errors {
		s.Errors = append(s.Errors, withFileLines(c.codeFile.Document, line))
	}
	if trace.Withheld {
		s.Notes = append(s.Notes, "its print output or errors are not shown, because they could quote a Secret")
	}
	return trace.Inventory
}

// evaluator returns the part of the policy that runs its code.
func (c *Constraint) evaluator() engine.Evaluator {
	if policy, isGatekeeper := c.policy.(*gatekeeperPolicy); isGatekeeper {
		return policy.Evaluator
	}
	return c.policy
}

// bindingInputs is zero unless the constraint is the binding of an admission policy.
func (c *Constraint) bindingInputs(input *engine.Input) vap.Inputs {
	if binding, isBinding := c.policy.(*vap.Binding); isBinding {
		return binding.InputsFor(input)
	}
	return vap.Inputs{}
}
