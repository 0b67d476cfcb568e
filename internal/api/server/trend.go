package server

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	trendSpan    = 24 * time.Hour
	maxPoints    = 600
	maxHandovers = 50
)

// Trend is the answer of TrendPath.
type Trend struct {
	// Points is oldest first. Each holds until the next.
	Points []TrendPoint `json:"points"`
}

// TrendPoint is the totals from one moment on.
type TrendPoint struct {
	Time     time.Time `json:"time"`
	Complete bool      `json:"complete"`
	// Actions is nil while the ledger holds no whole audit.
	Actions map[string]int `json:"actions"`
}

// Handover is the move of some shards with slices between two workers.
type Handover struct {
	Time time.Time `json:"time"`
	// From or To is empty while the pool has no worker.
	From   string     `json:"from"`
	To     string     `json:"to"`
	Shards []shard.ID `json:"shards"`
}

// trendRecorder is what this replica has seen since it started. It costs the ledger nothing.
type trendRecorder struct {
	mu     sync.Mutex
	points []TrendPoint
	// handovers is newest first.
	handovers []Handover
	owners    map[shard.ID]string
}

// record takes sights in their order.
func (r *trendRecorder) record(s snapshot, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	point := TrendPoint{Time: now.UTC().Truncate(time.Second), Complete: s.status.Complete}
	if s.sealed {
		point.Actions = s.status.byAction
	}
	r.addPoint(point)
	if s.err == nil && s.view.Plan != nil {
		r.recordHandovers(s.view, point.Time)
	}
}

// addPoint makes room by thinning the older half, so that the recent past keeps its detail.
func (r *trendRecorder) addPoint(point TrendPoint) {
	for len(r.points) > 1 && point.Time.Sub(r.points[1].Time) > trendSpan {
		r.points = r.points[1:]
	}
	if len(r.points) > 0 {
		last := r.points[len(r.points)-1]
		if last.Complete == point.Complete && (last.Actions == nil) == (point.Actions == nil) && maps.Equal(last.Actions, point.Actions) {
			return
		}
	}
	if r.points = append(r.points, point); len(r.points) <= maxPoints {
		return
	}
	thinned := make([]TrendPoint, 0, maxPoints)
	for pair := range slices.Chunk(r.points[:maxPoints/2], 2) {
		thinned = append(thinned, TrendPoint{Time: pair[0].Time, Complete: pair[0].Complete && pair[1].Complete, Actions: pair[0].Actions})
	}
	r.points = append(thinned, r.points[maxPoints/2:]...)
}

func (r *trendRecorder) recordHandovers(view pool.View, now time.Time) {
	owners := map[shard.ID]string{}
	for _, slice := range view.Slices {
		owners[slice.Shard] = view.Plan.Shards[slice.Shard].Owner
	}
	var moves []Handover
	for _, id := range slices.Sorted(maps.Keys(owners)) {
		from, seen := r.owners[id]
		to := owners[id]
		if !seen || from == to {
			continue
		}
		i := slices.IndexFunc(moves, func(h Handover) bool { return h.From == from && h.To == to })
		if i < 0 {
			i, moves = len(moves), append(moves, Handover{Time: now, From: from, To: to})
		}
		moves[i].Shards = append(moves[i].Shards, id)
	}
	if r.owners = owners; len(moves) > 0 {
		r.handovers = append(moves, r.handovers...)[:min(len(moves)+len(r.handovers), maxHandovers)]
	}
}

func (r *trendRecorder) trend() Trend {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Trend{Points: append([]TrendPoint{}, r.points...)}
}

func (r *trendRecorder) recentHandovers() []Handover {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]Handover{}, r.handovers...)
}
