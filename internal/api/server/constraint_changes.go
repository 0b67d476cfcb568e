package server

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// lastChanges holds, by constraint key, when this replica first saw the constraint in its present state.
// Workers post their costs late, so for a while after a change those are of the earlier policies or shards.
// The map is never changed once made.
type lastChanges map[string]lastChange

type lastChange struct {
	state constraintState
	at    time.Time
}

type constraintState struct {
	revision, basis string
	stale           bool
}

// next takes a sight that is whole.
func (c lastChanges) next(s snapshot, now time.Time) lastChanges {
	next := make(lastChanges, len(s.status.Constraints))
	for i, total := range s.status.Constraints {
		key := s.view.Plan.Constraints[i].Key
		state := constraintState{revision: s.view.Revision, basis: s.view.InputsHash, stale: total.Stale}
		if next[key] = c[key]; c[key].state != state {
			next[key] = lastChange{state: state, at: now}
		}
	}
	return next
}

// costsAreCurrent reports whether every worker has posted its costs since the constraint last changed.
func (c lastChanges) costsAreCurrent(key string, now time.Time) bool {
	return !c[key].state.stale && now.Sub(c[key].at) > pool.CostsDelay
}
