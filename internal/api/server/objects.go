package server

import (
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// objectCounts has the last known number of objects in each slice, by ID. A worker that takes over a slice counts from zero,
// so without these a total would dip until the worker had listed the slice. It is immutable.
type objectCounts map[string]int

// next returns the counts for a view that has a plan.
func (c objectCounts) next(view pool.View) objectCounts {
	next := objectCounts{}
	// A plan that is being rebuilt may lack slices that will return.
	if !view.Plan.EverSealed {
		maps.Copy(next, c)
	}
	for _, slice := range view.Slices {
		report := view.SliceReport(slice)
		if next[slice.ID] = report.Objects; !report.Listed {
			next[slice.ID] = max(report.Objects, c[slice.ID])
		}
	}
	return next
}

// applyTo returns the kinds with their last known counts. They must be in the order of the plan's streams.
func (c objectCounts) applyTo(kinds []pool.Kind, plan *pool.Plan) []pool.Kind {
	kinds = slices.Clone(kinds)
	for i := range kinds {
		kinds[i].Objects = c[plan.Streams[i].ID()]
	}
	return kinds
}
