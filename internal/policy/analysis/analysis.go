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
)

// The fields of a review that differ between the objects of one kind.
const (
	Name            = "name"
	Namespace       = "namespace"
	Object          = "object"
	NamespaceObject = "namespaceObject"
)

// maxSteps bounds the walk, which follows a function anew at each call.
const maxSteps = 200_000

// maxValueParts bounds what one step of the walk goes through.
const maxValueParts = 2000

// Reads is what one constraint reads in an audit.
type Reads struct {
	// Results holds the parts of a review that decide the results.
	Results *fieldmask.Mask
	// Passing holds those that a review must share with one that passed, to pass too.
	Passing *fieldmask.Mask
	// Inventory is rooted at data.inventory. It is nil when none of that is read.
	Inventory *fieldmask.Mask
	// Joins, unless empty, account for every read of the inventory.
	Joins []*Join
	// Obstacles says why a shortcut does not apply.
	Obstacles []string
	// NeedsAdmission names a place where the code may wait, in vain, for an
	// operation, a user or an old object.
	NeedsAdmission string
}

// Unknown returns the Reads of code that could not be followed.
func Unknown(why string) Reads {
	return Reads{
		Results: fieldmask.Everything(), Passing: fieldmask.Everything(), Inventory: fieldmask.Everything(),
		Obstacles: []string{"it counts as reading everything: " + why},
	}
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
