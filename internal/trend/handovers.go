package trend

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

const maxHandovers = 200

// recordHandovers needs a view with a plan. It reports whether the state has changed.
func (s *recorderState) recordHandovers(view pool.View, now time.Time) bool {
	owners := map[shard.ID]string{}
	for _, slice := range view.Slices {
		owners[slice.Shard] = view.Plan.Shards[slice.Shard].Owner
	}
	if maps.Equal(owners, s.Owners) {
		return false
	}
	var moves []api.Handover
	for _, id := range slices.Sorted(maps.Keys(owners)) {
		from, seen := s.Owners[id]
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
	all := slices.DeleteFunc(append(moves, s.Handovers...), func(h api.Handover) bool { return now.Sub(h.Time) > Span })
	s.Owners, s.Handovers = owners, all[:min(len(all), maxHandovers)]
	return true
}
