package worker

import (
	"context"
	"errors"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// partitionPoller finds the partitions that have unread changes. Notifications are usually quicker, but may get lost, and so
// only a poll shows that a worker has seen every change up to some position. It is not safe for concurrent use.
type partitionPoller struct {
	membership *ledger.Session
	slices     *sliceSet
	// streams holds those of which the worker has partitions, by ID.
	streams map[string]*polledStream
}

type polledStream struct {
	epoch      string
	partitions []shard.ID
	// stamp is from ledger.State.Feeds, and head is the stream's position at the last poll.
	stamp string
	head  int64
}

func (p *partitionPoller) setSlices(owned []pool.Slice) {
	streams := map[string]*polledStream{}
	for _, slice := range owned {
		if !slice.Partition {
			continue
		}
		id := slice.Stream.ID()
		if streams[id] == nil {
			streams[id] = &polledStream{epoch: slice.Stream.Epoch}
		}
		streams[id].partitions = append(streams[id].partitions, slice.Shard)
	}
	p.streams = streams
}

// poll wakes the partitions that are behind, and adds each stream's position to positions, by epoch.
// It sends no request for a stream whose stamp is unchanged.
func (p *partitionPoller) poll(ctx context.Context, stamps map[string]string, positions map[string]int64) (err error) {
	for id, stream := range p.streams {
		if stamp := stamps[ledger.PartitionsID(id)]; stamp != stream.stamp {
			head, heads, headsErr := p.membership.PartitionHeads(ctx, id, stream.epoch, stream.partitions)
			for i, last := range heads {
				p.slices.partitionInbox(id, stream.partitions[i]).wakeIfBehind(last)
			}
			if err = errors.Join(err, headsErr); headsErr == nil {
				stream.stamp, stream.head = stamp, head
			}
		}
		positions[stream.epoch] = stream.head
	}
	return err
}
