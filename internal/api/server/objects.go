package server

import (
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// objectCounts holds the last known numbers of objects. A worker that takes over a slice counts from zero,
// and without these a total would fall until it had listed the slice. The maps are never changed once made.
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
		progress := view.SliceReport(slice)
		switch last, known := c.bySlice[slice.ID]; {
		case progress.Listed:
			next.bySlice[slice.ID] = progress.Objects
		case known || progress.Refused:
			next.bySlice[slice.ID] = last
		default:
			uncounted[slice.Stream] = true
		}
		sums[slice.Stream] += next.of(view, slice)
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

func (c objectCounts) of(view pool.View, slice pool.Slice) int {
	return max(c.bySlice[slice.ID], view.SliceReport(slice).Objects)
}

// applyTo takes kinds in the order of the plan's streams.
func (c objectCounts) applyTo(kinds []pool.Kind, plan *pool.Plan) []pool.Kind {
	kinds = slices.Clone(kinds)
	for i := range kinds {
		kinds[i].Objects = c.byStream[plan.Streams[i].ID()]
	}
	return kinds
}

func staleKinds(kinds []pool.Kind) []pool.Kind {
	kinds = slices.Clone(kinds)
	for i := range kinds {
		kinds[i].Stale = true
	}
	return kinds
}
