package server

import (
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// objectCounts has the last known numbers of objects. A worker that takes over a slice counts from zero, so without
// these a total would dip until the worker had listed the slice. The maps are immutable.
type objectCounts struct {
	// bySlice and byStream are keyed by ID.
	bySlice, byStream map[string]int
}

// next returns the counts for a view that has a plan.
func (c objectCounts) next(view pool.View) objectCounts {
	next := objectCounts{bySlice: map[string]int{}, byStream: map[string]int{}}
	// A plan that is being rebuilt may lack slices that will return.
	if !view.Plan.EverSealed {
		maps.Copy(next.bySlice, c.bySlice)
		maps.Copy(next.byStream, c.byStream)
	}
	sums, uncounted := map[*pool.Stream]int{}, map[*pool.Stream]bool{}
	for _, slice := range view.Slices {
		report := view.SliceReport(slice)
		switch last, known := c.bySlice[slice.ID]; {
		case report.Listed:
			next.bySlice[slice.ID] = report.Objects
		case known || report.Refused:
			next.bySlice[slice.ID] = last
		default:
			uncounted[slice.Stream] = true
		}
		sums[slice.Stream] += next.ofSlice(view, slice)
	}
	for i := range view.Plan.Streams {
		stream := &view.Plan.Streams[i]
		// A kind that has just been split by namespace has the same objects in slices that are new.
		if uncounted[stream] || stream.CensusPending {
			sums[stream] = max(sums[stream], c.byStream[stream.ID()])
		}
		next.byStream[stream.ID()] = sums[stream]
	}
	return next
}

func (c objectCounts) ofSlice(view pool.View, slice pool.Slice) int {
	return max(c.bySlice[slice.ID], view.SliceReport(slice).Objects)
}

// applyTo returns the kinds with their last known counts. They must be in the order of the plan's streams.
func (c objectCounts) applyTo(kinds []pool.Kind, plan *pool.Plan) []pool.Kind {
	kinds = slices.Clone(kinds)
	for i := range kinds {
		kinds[i].Objects = c.byStream[plan.Streams[i].ID()]
	}
	return kinds
}
