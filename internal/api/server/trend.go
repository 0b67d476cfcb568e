package server

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	trendSpan    = 24 * time.Hour
	maxPoints    = 600
	maxHandovers = 50
)

// trendRecorder remembers the totals and the handovers that this replica has seen since it started. It stores nothing in the ledger.
type trendRecorder struct {
	mu     sync.Mutex
	points []api.TrendPoint
	// handovers is newest first.
	handovers []api.Handover
	owners    map[shard.ID]string
}

// record must get snapshots in the order in which they were read.
func (r *trendRecorder) record(s snapshot, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	point := api.TrendPoint{Time: now.UTC().Truncate(time.Second), Complete: s.status.Complete}
	if s.sealed {
		point.Actions = s.byAction
	}
	r.addPoint(point)
	if s.err == nil && s.view.Plan != nil {
		r.recordHandovers(s.view, point.Time)
	}
}

// addPoint skips a point that changes nothing. When the trend is full it merges pairs of points in the older half, so that
// recent points keep their detail.
func (r *trendRecorder) addPoint(point api.TrendPoint) {
	for len(r.points) > 1 && point.Time.Sub(r.points[1].Time) > trendSpan {
		r.points = r.points[1:]
	}
	if len(r.points) > 0 {
		last := r.points[len(r.points)-1]
		sameActions := (last.Actions == nil) == (point.Actions == nil) && maps.Equal(last.Actions, point.Actions)
		if sameActions && last.Complete == point.Complete {
			return
		}
	}
	if r.points = append(r.points, point); len(r.points) <= maxPoints {
		return
	}
	thinned := make([]api.TrendPoint, 0, maxPoints)
	for pair := range slices.Chunk(r.points[:maxPoints/2], 2) {
		merged := pair[0]
		merged.Complete = pair[0].Complete && pair[1].Complete
		thinned = append(thinned, merged)
	}
	r.points = append(thinned, r.points[maxPoints/2:]...)
}

func (r *trendRecorder) recordHandovers(view pool.View, now time.Time) {
	owners := map[shard.ID]string{}
	for _, slice := range view.Slices {
		owners[slice.Shard] = view.Plan.Shards[slice.Shard].Owner
	}
	var moves []api.Handover
	for _, id := range slices.Sorted(maps.Keys(owners)) {
		from, seen := r.owners[id]
		to := owners[id]
		if !seen || from == to {
			continue
		}
		i := slices.IndexFunc(moves, func(h api.Handover) bool { return h.From == from && h.To == to })
		if i < 0 {
			i = len(moves)
			moves = append(moves, api.Handover{Time: now, From: from, To: to})
		}
		moves[i].Shards = append(moves[i].Shards, id)
	}
	r.owners = owners
	if len(moves) > 0 {
		r.handovers = append(moves, r.handovers...)[:min(len(moves)+len(r.handovers), maxHandovers)]
	}
}

func (a *API) serveTrend(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, a.trend.trend())
}

func (r *trendRecorder) trend() api.Trend {
	r.mu.Lock()
	defer r.mu.Unlock()
	return api.Trend{Points: append([]api.TrendPoint{}, r.points...)}
}

func (r *trendRecorder) recentHandovers() []api.Handover {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]api.Handover{}, r.handovers...)
}
