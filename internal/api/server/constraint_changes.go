package server

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// lastChanges is an immutable map from a constraint's key to when this replica first saw the constraint in its current state.
// Workers post their costs with a delay, so for a while after a change the costs are those of the old policies or shards.
type lastChanges map[string]lastChange

type lastChange struct {
	state constraintState
	at    time.Time
}

type constraintState struct {
	revision, inputsHash string
	stale                bool
}

// next needs a sealed snapshot.
func (c lastChanges) next(s snapshot, now time.Time) lastChanges {
	next := make(lastChanges, len(s.status.Constraints))
	for i, total := range s.status.Constraints {
		key := s.view.Plan.Constraints[i].Key
		state := constraintState{revision: s.view.Revision, inputsHash: s.view.InputsHash, stale: total.Stale}
		next[key] = c[key]
		if c[key].state != state {
			next[key] = lastChange{state: state, at: now}
		}
	}
	return next
}

// costsAreCurrent reports whether every worker has posted its costs since the constraint last changed.
func (c lastChanges) costsAreCurrent(key string, now time.Time) bool {
	return !c[key].state.stale && now.Sub(c[key].at) > pool.CostsDelay
}
