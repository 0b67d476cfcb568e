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
	Points []Point `json:"points"`
}

// Point is the totals from one moment on.
type Point struct {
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

// chronicle is what this replica has seen since it started. It costs the ledger nothing.
type chronicle struct {
	mu     sync.Mutex
	points []Point
	// handovers is newest first.
	handovers []Handover
	owners    map[shard.ID]string
}

// note takes sights in their order.
func (c *chronicle) note(s sight, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	point := Point{Time: now.UTC().Truncate(time.Second), Complete: s.status.Complete}
	if s.whole {
		point.Actions = s.status.byAction
	}
	c.addPoint(point)
	if s.err == nil && s.view.Plan != nil {
		c.noteOwners(s.view, point.Time)
	}
}

// addPoint makes room by thinning the older half, so that the recent past keeps its detail.
func (c *chronicle) addPoint(point Point) {
	for len(c.points) > 1 && point.Time.Sub(c.points[1].Time) > trendSpan {
		c.points = c.points[1:]
	}
	if len(c.points) > 0 {
		last := c.points[len(c.points)-1]
		if last.Complete == point.Complete && (last.Actions == nil) == (point.Actions == nil) && maps.Equal(last.Actions, point.Actions) {
			return
		}
	}
	if c.points = append(c.points, point); len(c.points) <= maxPoints {
		return
	}
	thinned := make([]Point, 0, maxPoints)
	for pair := range slices.Chunk(c.points[:maxPoints/2], 2) {
		thinned = append(thinned, Point{Time: pair[0].Time, Complete: pair[0].Complete && pair[1].Complete, Actions: pair[0].Actions})
	}
	c.points = append(thinned, c.points[maxPoints/2:]...)
}

func (c *chronicle) noteOwners(view pool.View, now time.Time) {
	owners := map[shard.ID]string{}
	for _, slice := range view.Slices {
		owners[slice.Shard] = view.Plan.Shards[slice.Shard].Owner
	}
	var moves []Handover
	for _, id := range slices.Sorted(maps.Keys(owners)) {
		from, seen := c.owners[id]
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
	if c.owners = owners; len(moves) > 0 {
		c.handovers = append(moves, c.handovers...)[:min(len(moves)+len(c.handovers), maxHandovers)]
	}
}

func (c *chronicle) trend() Trend {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Trend{Points: append([]Point{}, c.points...)}
}

func (c *chronicle) recentHandovers() []Handover {
	c.mu.Lock()
	defer c.mu.Unlock()
	return append([]Handover{}, c.handovers...)
}
