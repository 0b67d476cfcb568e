package pool

import "github.com/shardkeeper/shardkeeper/shard"

// Owners returns the worker of each shard that has slices, or "" where no living one holds it.
func (v View) Owners() map[shard.ID]string {
	owners := map[shard.ID]string{}
	for _, slice := range v.Slices {
		if owner := v.Plan.Shards[slice.Shard].Owner; v.Alive(owner) {
			owners[slice.Shard] = owner
		} else {
			owners[slice.Shard] = ""
		}
	}
	return owners
}

// DesiredWorkers is how many workers the steady load and the backlog call for. A silent
// worker's last word counts, since its load has not gone with it.
func (v View) DesiredWorkers() (wanted float64) {
	for _, report := range v.Reports {
		wanted += report.Demand
	}
	return wanted
}
