package pool

import (
	"strconv"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/shard"
)

// The load of one object, where matching and evaluating it under one constraint is 1. The ratios are from profiles.
const (
	// ReadWeight is for reading it from the API server.
	ReadWeight = 4
	// InventoryWeight is added for a constraint that reads the inventory, since few of its results can be reused.
	InventoryWeight = 15
)

// Slice is one worker's task: to read a stream, or to evaluate one of its partitions.
type Slice struct {
	Stream    *Stream
	Partition bool
	ID        string
	Shard     shard.ID
}

// OnlyReads reports whether the slice's objects are evaluated, and counted, in partitions.
func (s Slice) OnlyReads() bool { return s.Stream.Partitioned() && !s.Partition }

// Evaluates reports whether the slice has findings.
func (s Slice) Evaluates() bool { return s.Stream.Audited && !s.OnlyReads() }

// Weight is the load of one of the slice's objects.
func (s Slice) Weight() int {
	switch {
	case s.Partition:
		return s.Stream.Weight
	case s.OnlyReads():
		return ReadWeight
	}
	return ReadWeight + s.Stream.Weight
}

// PartitionID is the Slice.ID of a stream's partition.
func PartitionID(stream string, id shard.ID) string {
	return ledger.PartitionsID(stream) + strconv.Itoa(int(id))
}

// Reader returns the slice that lists and watches a stream. It has the stream's ID.
func (p *Plan) Reader(stream *Stream) Slice {
	id := shard.OfKind(stream.Group, stream.Version, stream.Kind.Kind+stream.SelectionKey, len(p.Shards))
	return Slice{Stream: stream, ID: stream.ID(), Shard: id}
}

// Slices lists each stream's reader, followed by its partitions once those are synced.
func (p *Plan) Slices() []Slice {
	var all []Slice
	for i := range p.Streams {
		reader := p.Reader(&p.Streams[i])
		all = append(all, reader)
		if reader.Stream.Partitions != FeedSynced {
			continue
		}
		for id := range shard.ID(len(p.Shards)) {
			all = append(all, Slice{Stream: reader.Stream, Partition: true, ID: PartitionID(reader.ID, id), Shard: id})
		}
	}
	return all
}

// Claim returns the epochs under which a slice's owner commits.
func (p *Plan) Claim(slice Slice) ledger.Claim {
	claim := ledger.Claim{
		Kind: slice.Stream.Kind, SelectionKey: slice.Stream.SelectionKey,
		Shard: slice.Shard, ShardEpoch: p.Shards[slice.Shard].Epoch, StreamEpoch: slice.Stream.Epoch,
	}
	if slice.Stream.Partitioned() {
		claim.Partitions = len(p.Shards)
	}
	return claim
}
