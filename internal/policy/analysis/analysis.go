// Package analysis works out what a constraint's code reads, without running it.
//
// It walks the code with values that stand for all that could be in a variable, and
// marks each part of the review or the inventory that something depends on. Two
// reviews that agree on those parts take the same course through the code, errors
// included. Whatever it cannot follow reads everything from there down.
//
// It decides no verdict. Remembering and pruning are left to callers.
package analysis

import (
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// maxSteps bounds the walk, which follows a function anew at each call.
const maxSteps = 200_000

// maxValueParts bounds what one step of the walk goes through.
const maxValueParts = 2000

// readsOf combines the two walks through a template. It reports false if either gave up.
func readsOf(results, passing *walkState) (reads engine.Reads, complete bool) {
	if why := max(results.gaveUp, passing.gaveUp); why != "" {
		return engine.ReadsEverything(why), false
	}
	return engine.Reads{Results: results.review.Normalize(), Passing: passing.review.Normalize(), NeedsAdmission: results.needsAdmission}, true
}

// walkState is the part of a walk that does not depend on the language.
type walkState struct {
	review *fieldmask.Mask
	steps  int
	// gaveUp says why the walk was given up, or is empty.
	gaveUp         string
	needsAdmission string
}

func (s *walkState) giveUp(why string) {
	if s.gaveUp == "" {
		s.gaveUp = why
	}
}

// advance reports whether the walk goes on.
func (s *walkState) advance() bool {
	if s.steps++; s.steps > maxSteps {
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

func (s *walkState) noteAdmission(where string) {
	if s.needsAdmission == "" {
		s.needsAdmission = where
	}
}
