package server

import (
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/shard"
)

// ShardMap is the answer of ShardsPath.
type ShardMap struct {
	finding.Coverage
	Shards    []Shard    `json:"shards"`
	Handovers []Handover `json:"handovers"`
}

// Shard is what one holds.
type Shard struct {
	ID shard.ID `json:"id"`
	// Owner is empty unless a living worker holds it.
	Owner   string `json:"owner"`
	Slices  int    `json:"slices"`
	Objects int    `json:"objects"`
	// Load is the objects, each weighted by one plus the constraints on its kind.
	Load int `json:"load"`
	// Stale means that one of its slices is not audited and current.
	Stale bool     `json:"stale"`
	Kinds []string `json:"kinds"`
}

func (a *API) serveShards(w http.ResponseWriter, r *http.Request) {
	s := a.readSnapshot(r.Context())
	if s.err != nil || s.view.Plan == nil {
		notReady(w, s, nil)
		return
	}
	shards := make([]Shard, len(s.view.Plan.Shards))
	for id, planned := range s.view.Plan.Shards {
		if shards[id] = (Shard{ID: shard.ID(id), Kinds: []string{}}); s.view.Alive(planned.Owner) {
			shards[id].Owner = planned.Owner
		}
	}
	for _, slice := range s.view.Slices {
		held, progress := &shards[slice.Shard], s.view.SliceReport(slice)
		held.Slices++
		objects := s.objects.of(s.view, slice)
		held.Objects += objects
		held.Load += objects * slice.Stream.Weight
		held.Stale = held.Stale || !progress.Evaluated || !progress.Current || progress.Problem != ""
		if kind := slice.Stream.Kind.Kind; !slices.Contains(held.Kinds, kind) {
			held.Kinds = append(held.Kinds, kind)
		}
	}
	writeJSON(w, http.StatusOK, ShardMap{Coverage: coverageOf(s.gaps()), Shards: shards, Handovers: a.trend.recentHandovers()})
}
