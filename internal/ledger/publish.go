package ledger

import (
	"cmp"
	"context"
	"strconv"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Publication is a plan, and the fences that enforce it.
type Publication struct {
	// Replaces is the revision that the plan was made from.
	Replaces string
	// Revision names the new plan. It is a new token if it is empty.
	Revision       string
	Plan           []byte
	PoliciesDigest string
	// Policies may be nil if the replaced revision has the same PoliciesDigest.
	Policies []byte
	// Epochs and Owners are by shard ID. Both are "" for a shard with no owner.
	Epochs, Owners []string
	Streams        []Stream
	// EverSealed turns the journal on. Until then, commits build the findings up and are not changes to them.
	EverSealed bool
	// Names holds the plan's constraints, by key.
	Names map[string]finding.Constraint
}

// Stream says what may be written about one kind.
type Stream struct {
	Kind         object.Kind
	SelectionKey string
	// Epoch changes whenever the stream must be listed again.
	Epoch   string
	Audited bool
	// Feed is the feed's token, or empty if the stream has no feed. Only a synced feed can be followed.
	Feed       string
	FeedSynced bool
	// Only synced partitions can be read.
	Partitioned, PartitionsSynced bool
}

// publishScript does nothing if the new revision is stored already.
//
//	keys:  the journal
//	args:  the replaced revision, the new revision, the plan, the policies' digest, the policies or '',
//	       then any number of (fence, value)
//	fails: 'fenced' if the stored revision is neither of the two
const publishScript = journalFunctions + sumFunctions + `
local replaces, revision, body, digest, policies = take(), take(), take(), take(), take()
local current = get(plan, 'revision')
if current == revision then return {'ok'} end
if current ~= replaces then return {'fenced'} end
redis.call('HSET', plan, 'revision', revision, 'plan', body, 'planSum', redis.sha1hex(body), 'policiesDigest', digest)
if policies ~= '' then redis.call('HSET', plan, 'policies', policies, 'policiesSum', redis.sha1hex(policies)) end
redis.call('HINCRBY', meta, 'commits', 1)
local journalled = get(fences, 'journal') ~= '' and get(meta, 'changes') ~= ''
redis.call('DEL', fences)
while taken < #ARGV do redis.call('HSET', fences, take(), take()) end
redis.call('HSET', meta, 'fencesSum', fencesSum())
if not journalled and get(fences, 'journal') ~= '' then appendMarker(KEYS[9], '') end
announce('plan')
return {'ok'}
`

// Publish replaces the plan and every fence at once.
func (t *Term) Publish(ctx context.Context, p Publication) error {
	if err := t.saveConstraintNames(ctx, p.Names); err != nil {
		return err
	}
	args := []any{p.Replaces, cmp.Or(p.Revision, NewToken()), p.Plan, p.PoliciesDigest, p.Policies}
	fence := func(name, value string, set bool) {
		if set && value != "" {
			args = append(args, name, value)
		}
	}
	fence(journalFence, strconv.Itoa(t.ledger.limits.journalBytes), p.EverSealed)
	for id, epoch := range p.Epochs {
		fence(shardFence(shard.ID(id)), epoch, true)
	}
	for id, owner := range p.Owners {
		fence(ownerField(shard.ID(id)), owner, true)
	}
	for _, stream := range p.Streams {
		name := StreamID(stream.Kind, stream.SelectionKey)
		fence(streamFence(name), stream.Epoch, true)
		fence(auditFence(stream.Kind.GroupKind()), stream.Epoch, stream.Audited)
		fence(feedFence(name), stream.Feed, true)
		fence(syncedFence(name), stream.Feed, stream.FeedSynced)
		fence(feedFence(PartitionsID(name)), stream.Epoch, stream.Partitioned)
		fence(syncedFence(PartitionsID(name)), stream.Epoch, stream.PartitionsSynced)
	}
	defer t.ledger.listeners.notify(TopicPlan)
	return t.run(ctx, publishScript, t.ledger.keys.single("journal"), args...)
}
