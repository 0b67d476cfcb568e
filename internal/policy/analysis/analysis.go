// Package analysis works out which fields a constraint's Rego or CEL code reads, without running it.
//
// It is an abstract interpreter. It walks the code with values that represent everything a variable could hold, and marks in a
// field mask each part of the review or the inventory that something depends on. Two reviews that are equal under the mask take
// the same path through the code, errors included. Where it cannot follow the code, it marks more: a whole subtree, or everything.
//
// Each constraint is walked twice: for the fields that decide its results, and for the fewer that decide whether an object passes.
// The package decides no verdict, and leaves caching and pruning to callers.
package analysis

import (
	"cmp"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// maxSteps bounds a walk, which goes through a function again at each call.
const maxSteps = 200_000

// maxValueParts bounds the size of one value, and so the cost of one step.
const maxValueParts = 2000

// readsOf combines the two walks through a template. It reports false if either gave up.
func readsOf(results, passing *walkState) (reads engine.Reads, complete bool) {
	if why := max(results.gaveUp, passing.gaveUp); why != "" {
		return engine.ReadsEverything(why), false
	}
	return engine.Reads{
		Results: results.review.Normalize(), Passing: passing.review.Normalize(), NeedsAdmission: results.needsAdmission,
	}, true
}

// walkState is the part of a walk that does not depend on the language.
type walkState struct {
	review *fieldmask.Mask
	steps  int
	// gaveUp says why the walk was given up, or is empty.
	gaveUp         string
	needsAdmission string
	// inspector is nil, except in the walk for package lint.
	inspector *inspector
}

func (s *walkState) giveUp(why string) { s.gaveUp = cmp.Or(s.gaveUp, why) }

// advance counts a step, and reports whether the walk may continue.
func (s *walkState) advance() bool {
	s.steps++
	if s.steps > maxSteps {
		s.giveUp("the code is too long to follow")
	}
	return s.gaveUp == ""
}

// bounded gives up on a value that is too large to follow. Values share their parts, so
// their size can double with each step.
func (s *walkState) bounded(v value) value {
	if s.gaveUp == "" && v.budgetAfter(maxValueParts) >= 0 {
		return v
	}
	s.giveUp("it builds a value that is too large to follow")
	return value{}
}

// noteAdmission records the first place where an audit's lack of an operation, user or old object prevents a violation.
func (s *walkState) noteAdmission(where string) { s.needsAdmission = cmp.Or(s.needsAdmission, where) }
