package shard

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

const (
	// tolerance is the fraction by which a worker's load may differ from the fair share before shards move.
	tolerance = 0.2
	// minGain is the fraction of the fair share by which a shard's new owner must end up lighter than its old one was.
	// A move costs a list, so a small gain is not worth it.
	minGain = 0.1
	// placementTolerance replaces both for shards that have only just been placed, since moving those costs nothing.
	// A first audit takes as long as its busiest worker.
	placementTolerance = 0.02
)

// Assignment names the owner of each shard, by ID. An empty name means none.
type Assignment []string

// Assign gives every shard to one of the workers. loads holds each shard's steady load.
//
// A shard whose owner is not among the workers is placed by rendezvous hashing, among the workers with room for it.
// Other shards stay, except that up to maxMoves of them move when a worker is well above or below its fair share.
// Repeated calls with the same loads reach an assignment that no longer changes.
func Assign(previous Assignment, loads []int64, workers []string, maxMoves int) Assignment {
	if len(workers) == 0 {
		return make(Assignment, len(loads))
	}
	b := balancer{
		owners:     make(Assignment, len(loads)),
		loads:      loads,
		workers:    slices.Sorted(slices.Values(workers)),
		workerLoad: make(map[string]int64, len(workers)),
		fair:       FairShare(loads, len(workers)),
	}
	var unowned []ID
	for id := range ID(len(loads)) {
		if int(id) < len(previous) && slices.Contains(workers, previous[id]) {
			b.assign(id, previous[id])
		} else {
			unowned = append(unowned, id)
		}
	}
	slices.SortStableFunc(unowned, func(x, y ID) int { return cmp.Compare(loads[y], loads[x]) })
	placed := make([]bool, len(loads))
	for _, id := range unowned {
		b.assign(id, b.pickWorker(id))
		placed[id] = true
	}
	for b.moveOne(placementTolerance, placementTolerance, func(id ID) bool { return placed[id] }) {
		continue
	}
	for range maxMoves {
		if !b.moveOne(tolerance, minGain, func(ID) bool { return true }) {
			break
		}
	}
	return b.owners
}

// FairShare is the load that each worker would carry if load could be divided at will.
func FairShare(loads []int64, workers int) float64 {
	var total int64
	for _, load := range loads {
		total += load
	}
	return float64(total) / float64(max(workers, 1))
}

// balancer is an assignment under construction.
type balancer struct {
	owners     Assignment
	loads      []int64
	workers    []string
	workerLoad map[string]int64
	fair       float64
}

func (b *balancer) assign(id ID, worker string) {
	if old := b.owners[id]; old != "" {
		b.workerLoad[old] -= b.loads[id]
	}
	b.owners[id] = worker
	b.workerLoad[worker] += b.loads[id]
}

func (b *balancer) byLoad(x, y string) int { return cmp.Compare(b.workerLoad[x], b.workerLoad[y]) }

// hasRoom leaves half of the tolerance unused, so that a little growth moves nothing.
func (b *balancer) hasRoom(worker string, id ID) bool {
	return b.loads[id] == 0 || float64(b.workerLoad[worker]+b.loads[id]) <= b.fair*(1+tolerance/2)
}

func (b *balancer) pickWorker(id ID) string {
	chosen, best := slices.MinFunc(b.workers, b.byLoad), uint64(0)
	for _, worker := range b.workers {
		if score := affinity(worker, id); score > best && b.hasRoom(worker, id) {
			chosen, best = worker, score
		}
	}
	return chosen
}

// moveOne moves a shard to the lightest worker, if the loads are unbalanced and the move is worthwhile.
// Each move lowers the sum of the squared loads, so moves cannot cycle.
func (b *balancer) moveOne(tolerance, minGain float64, movable func(ID) bool) bool {
	to := slices.MinFunc(b.workers, b.byLoad)
	underloaded := float64(b.workerLoad[to]) < b.fair*(1-tolerance)
	var moves []move
	for id := range ID(len(b.loads)) {
		from, load := b.owners[id], b.loads[id]
		unbalanced := underloaded || float64(b.workerLoad[from]) > b.fair*(1+tolerance)
		worthwhile := float64(b.workerLoad[from]-b.workerLoad[to]-load) >= b.fair*minGain
		if load > 0 && unbalanced && worthwhile && movable(id) {
			moves = append(moves,
				move{id: id, excess: b.excess(from, to, load, tolerance), sourceLoad: b.workerLoad[from], affinity: affinity(to, id)})
		}
	}
	if len(moves) == 0 {
		return false
	}
	b.assign(slices.MinFunc(moves, move.compare).id, to)
	return true
}

// move is a shard that could go to the lightest worker.
type move struct {
	id         ID
	excess     float64
	sourceLoad int64
	affinity   uint64
}

// compare prefers a move that makes no further one necessary, then the heaviest source, then the highest affinity.
func (m move) compare(other move) int {
	return cmp.Or(cmp.Compare(m.excess, other.excess), cmp.Compare(other.sourceLoad, m.sourceLoad), cmp.Compare(other.affinity, m.affinity))
}

// excess is how far a move would overload the destination and underload the source.
func (b *balancer) excess(from, to string, load int64, tolerance float64) float64 {
	return max(float64(b.workerLoad[to]+load)-b.fair*(1+tolerance/2), 0) + max(b.fair*(1-tolerance)-float64(b.workerLoad[from]-load), 0)
}

// affinity is the rendezvous score of a worker for a shard.
func affinity(worker string, id ID) uint64 {
	return xxhash.Sum64String(worker + "\x00" + strconv.Itoa(int(id)))
}
