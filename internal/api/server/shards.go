package server

import (
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/shard"
)

func (a *API) serveShards(w http.ResponseWriter, r *http.Request) {
	s := a.readSnapshot(r.Context())
	if s.err != nil || s.view.Plan == nil {
		writeNotReady(w, s, nil)
		return
	}
	shards := make([]api.Shard, len(s.view.Plan.Shards))
	for id, planned := range s.view.Plan.Shards {
		shards[id] = api.Shard{ID: shard.ID(id), Kinds: []string{}}
		if s.view.Alive(planned.Owner) {
			shards[id].Owner = planned.Owner
		}
	}
	for _, slice := range s.view.Slices {
		objects := s.objects[slice.ID]
		entry := &shards[slice.Shard]
		entry.Slices++
		if !slice.OnlyReads() {
			entry.Objects += objects
		}
		entry.Load += objects * slice.Weight()
		entry.Stale = entry.Stale || s.assessment.SliceIsStale(slice.ID)
		if kind := slice.Stream.Kind.Kind; !slices.Contains(entry.Kinds, kind) {
			entry.Kinds = append(entry.Kinds, kind)
		}
	}
	// Without the ledger's handovers, the last known ones will do.
	history, _ := a.readTrend(r.Context(), s)
	writeJSON(w, http.StatusOK,
		api.ShardMap{Coverage: s.coverage(), Shards: shards, Handovers: append([]api.Handover{}, history.Handovers...)})
}
