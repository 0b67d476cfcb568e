package planner

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	// minPartitionedObjects is the fewest objects that are worth the trip through the ledger.
	minPartitionedObjects = 8
	// mergeDelay is how long the workers must have stayed the same before their number ends a kind's partitions.
	// A change in either direction costs a list, and a rolling update must not cause two.
	mergeDelay = 5 * time.Minute
	// noRoomDelay is how long a kind stays light after its partitions have not fitted in Redis.
	noRoomDelay = time.Hour
)

// partition decides which kinds are heavy: those that are more than one worker's fair share. Partitioning others would
// even out the load further, but have every worker hold their inventory. A kind turns light again only at half a share.
func (b *builder) partition() {
	workers := min(len(b.State.workers), b.Shards)
	if workers > 1 {
		b.requestSizes()
	}
	b.noteNoRoom()
	var total int64
	for i := range b.Plan.Streams {
		total += b.State.sizes.load(&b.Plan.Streams[i])
	}
	settled := workers > 0 && b.Now.Sub(b.State.workersChangedAt) > mergeDelay
	for i := range b.Plan.Streams {
		stream := &b.Plan.Streams[i]
		size, known := b.State.sizes[stream.ID()]
		share := float64(b.State.sizes.load(stream)) * float64(workers) / float64(max(total, 1))
		heavy := stream.Audited && workers > 1 && size >= minPartitionedObjects && share > 1
		if stream.Partitioned() {
			light := known && (size < minPartitionedObjects/2 || (settled && (workers == 1 || share < 0.5)))
			heavy = stream.Audited && !light
		}
		if heavy && !audit.MayEnterLedger(stream.Kind, b.AllowSecrets) {
			heavy = false
			b.addProblems(finding.Note(finding.SecretsNotAllowed, stream.Subject(),
				"one worker audits them all, because partitions would put their contents in Redis; see --allow-secrets-in-redis"))
		}
		if heavy && b.Now.Before(b.State.noRoomUntil[stream.ID()]) {
			heavy = false
			b.addProblems(finding.Note(finding.Misconfigured, stream.Subject(),
				"one worker audits them all, because partitions would fill Redis; raise its maxmemory"))
		}
		if heavy != stream.Partitioned() {
			b.relist(stream, heavy)
		}
	}
}

// noteNoRoom records the streams whose readers find Redis too full, and forgets those that may try again.
func (b *builder) noteNoRoom() {
	until := map[string]time.Time{}
	for _, slice := range b.View.Slices {
		if slice.OnlyReads() && b.View.SliceReport(slice).NoRoom {
			until[slice.ID] = b.Now.Add(noRoomDelay)
		} else if last := b.State.noRoomUntil[slice.ID]; b.Now.Before(last) {
			until[slice.ID] = last
		}
	}
	b.State.noRoomUntil = until
}

// requestSizes asks for the size of each kind that no worker has reported on.
func (b *builder) requestSizes() {
	for i := range b.Plan.Streams {
		stream := &b.Plan.Streams[i]
		if _, known := b.State.sizes[stream.ID()]; known {
			continue
		}
		// A count that has failed is zero, and must not end a kind's partitions.
		if size, counted := b.Counts[stream.ID()]; counted && stream.Partitioned() {
			b.State.sizes[stream.ID()] = max(size, minPartitionedObjects)
		} else if counted {
			b.State.sizes[stream.ID()] = size
		} else {
			b.Uncounted = append(b.Uncounted, stream)
		}
	}
}
