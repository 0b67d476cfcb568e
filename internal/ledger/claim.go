package ledger

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Claim is a worker's right to write about one slice: a kind that it reads, or a partition that it evaluates.
type Claim struct {
	Kind object.Kind
	// SelectionKey is empty unless the slice holds a selection of the kind.
	SelectionKey string
	// Partitions is how many the kind has, or zero.
	Partitions              int
	Shard                   shard.ID
	ShardEpoch, StreamEpoch string
}

// StreamID names a stream in plans, fences and keys. For a stream without a selection it is the kind's name.
func StreamID(kind object.Kind, selectionKey string) string { return kind.String() + selectionKey }

func (c Claim) stream() string { return StreamID(c.Kind, c.SelectionKey) }

// checkClaim starts the scripts that run under a Claim. They can use epoch (the stream's) and repeated, which is true if
// the same call has been applied already. A script that writes passes its failure through fail, so that a repeat fails too.
//
//	args:  the call's number, the shard's fence and epoch, the stream's fence and epoch
//	fails: 'fenced' if an epoch has changed, or a later call has been applied
const checkClaim = writeEvenIfFull + `
local number, shardFence, shardEpoch, streamFence, epoch = tonumber(take()), take(), take(), take(), take()
local repeated = number == stored
if number < stored then return {'fenced'} end
if redis.call('HGET', fences, shardFence) ~= shardEpoch then return {'fenced'} end
if redis.call('HGET', fences, streamFence) ~= epoch then return {'fenced'} end
local function fail(answer)
  redis.call('HSET', lastCommits, worker, decimal(stored))
  return answer
end
if not repeated then
  redis.call('HSET', lastCommits, worker, decimal(number))
  redis.call('HINCRBY', meta, 'commits', 1)
end
`

// runClaimed runs a script as the session's next numbered call.
func (s *Session) runClaimed(ctx context.Context, claim Claim, script string, keys []string, args ...any) (reply, error) {
	select {
	case s.commitLock <- struct{}{}:
		defer func() { <-s.commitLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.lastSent++
	args = append([]any{s.lastSent, shardFence(claim.Shard), claim.ShardEpoch, streamFence(claim.stream()), claim.StreamEpoch}, args...)
	answer, err := s.run(ctx, checkClaim+script, keys, args...)
	if err == nil {
		s.lastAcked.Store(s.lastSent)
	}
	return answer, err
}
