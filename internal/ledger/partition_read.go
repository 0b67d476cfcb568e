package ledger

import (
	"context"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// partitionPageBytes is small, because a worker may hold a page of each of its partitions at once.
const partitionPageBytes = 256 << 10

// Partition reads one partition of a stream. Its calls fail with ErrFenced unless the plan says that the partitions are
// synced under the stream's epoch.
type Partition struct {
	ledger      *Ledger
	claim       Claim
	incarnation string
	run         func(ctx context.Context, script string, keys []string, args ...any) (reply, error)
}

// Partition is for the evaluator that holds the claim. Its reads are numbered like commits. If Redis loses a change that the
// evaluator has seen, it then loses the read too, and the session notices that.
func (s *Session) Partition(claim Claim) Partition {
	run := func(ctx context.Context, script string, keys []string, args ...any) (reply, error) {
		return s.runClaimed(ctx, claim, script, keys, args...)
	}
	return Partition{ledger: s.ledger, incarnation: s.incarnation, claim: claim, run: run}
}

// Partition is for a caller that does not own the partition, and so must not call Changes.
func (l *Ledger) Partition(incarnation string, kind object.Kind, streamEpoch string, id shard.ID) Partition {
	run := func(ctx context.Context, script string, keys []string, args ...any) (reply, error) {
		return l.run(ctx, checkIncarnation+script, incarnation, keys, args...)
	}
	return Partition{ledger: l, incarnation: incarnation, claim: Claim{Kind: kind, Shard: id, StreamEpoch: streamEpoch}, run: run}
}

// checkPartition starts the scripts of a Partition. logPage returns a page of the log as (object, score) pairs.
// addObject appends an object and its entry to answer, and returns false once the page is full.
//
//	keys:  keys.feed of the PartitionsID, keys.findings
//	args:  the synced fence, the stream's epoch, the partition, the most entries, the most bytes, '1' for the dictionary
//	ok:    the dictionary or '', then the script's own values
//	fails: 'fenced' if the fence does not have the epoch
const checkPartition = partitionFunctions + `
if get(fences, take()) ~= take() then return {'fenced'} end
local partition, limit, room = tonumber(take()), tonumber(take()), tonumber(take())
local answer = {'ok', take() == '1' and get(info, 'dictionary') or ''}
local function logPage(after)
  return redis.call('ZRANGEBYSCORE', log, score(partition, after + 1), score(partition, span - 1), 'WITHSCORES', 'LIMIT', 0, limit)
end
local function addObject(object)
  local entry = get(bodies, object)
  answer[#answer + 1] = object
  answer[#answer + 1] = entry
  room = room - (tonumber(string.match(entry, '^%S+ (%d+)') or 0))
  return room > 0
end
`

// read returns the script's own values, and a codec unless the stream has no objects.
func (p Partition) read(ctx context.Context, script string, args ...any) (reply, *codec, error) {
	l, stream, epoch := p.ledger, p.claim.stream(), p.claim.StreamEpoch
	name, codec := PartitionsID(stream), l.cachedCodec(stream, epoch)
	keys := slices.Concat(l.keys.feed(name), l.keys.findings(p.claim.Kind.GroupKind()))
	args = append([]any{syncedFence(name), epoch, int(p.claim.Shard), l.limits.pageSize, partitionPageBytes, codec == nil}, args...)
	answer, err := p.run(ctx, checkPartition+script, keys, args...)
	if dictionary := answer.text(); dictionary != "" {
		codec, err = l.loadCodec(stream, epoch, dictionary)
	}
	return answer, codec, l.rebuildIfDamaged(ctx, p.incarnation, err)
}

// partitionKeysScript reads one page of the log.
//
//	args:  a position
//	ok:    the new position, '1' if there may be more, then the objects
const partitionKeysScript = `
local page = logPage(tonumber(take()))
local more = #page == 2 * limit
answer[3], answer[4] = more and decimal(tonumber(page[#page]) % span) or get(info, 'head'), more and '1' or '0'
for i = 1, #page, 2 do answer[#answer + 1] = page[i] end
return answer
`

// Keys returns the key of every object in the partition, and of each deleted one that may still have findings.
// Any other object comes after the returned position.
func (p Partition) Keys(ctx context.Context) (keys []object.Key, position int64, err error) {
	var members []string
	for more := true; more; {
		answer, _, err := p.read(ctx, partitionKeysScript, position)
		if err != nil {
			return nil, 0, err
		}
		position, more = answer.number(), answer.text() == "1"
		members = append(members, answer...)
	}
	// An object that changes meanwhile comes twice. Sorting also puts the Pods of a workload together.
	slices.Sort(members)
	for _, member := range slices.Compact(members) {
		keys = append(keys, decodeKey(member))
	}
	return keys, position, nil
}

// partitionObjectsScript stops early once it has read enough bytes.
//
//	args:  '1' for the records' digests, then the objects
//	ok:    any number of (object, entry or '', "constraint digest" pairs on one line)
const partitionObjectsScript = `
local withRecords = take() == '1'
damage = withRecords and findDamage(KEYS[12], KEYS[13])
if damage then return damage end
while room > 0 and taken < #ARGV do
  local object, digests = take(), {}
  addObject(object)
  if withRecords then
    for _, field in ipairs(redis.call('ZRANGEBYLEX', KEYS[13], '[' .. object .. '\0', '(' .. object .. '\1')) do
      local record = get(KEYS[12], field)
      if not string.find(record, '\n', 1, true) then return {'damaged', 'a value in ' .. nameOf(KEYS[12]) .. ' is cut short'} end
      digests[#digests + 1], room = string.sub(field, #object + 2) .. ' ' .. string.match(record, '^%S*'), room - #record
    end
  end
  answer[#answer + 1] = table.concat(digests, ' ')
end
return answer
`

// Objects returns the current version, or the deletion, for the first of the keys: at least one, and at most a page.
// Unless restore is nil, it is called with the digest of each stored record on those objects.
func (p Partition) Objects(
	ctx context.Context, keys []object.Key, restore func(key object.Key, constraint, digest string),
) (objects []object.Raw, err error) {
	args := []any{restore != nil}
	for _, key := range keys[:min(len(keys), p.ledger.limits.pageSize)] {
		args = append(args, encodeKey(key))
	}
	answer, codec, err := p.read(ctx, partitionObjectsScript, args...)
	var records []reply
	for err == nil && len(answer) > 0 {
		var raw object.Raw
		raw, err = codec.decode(answer.text(), answer.text())
		objects, records = append(objects, raw), append(records, strings.Fields(answer.text()))
	}
	if err != nil {
		return nil, p.ledger.rebuildIfDamaged(ctx, p.incarnation, err)
	}
	for i, digests := range records {
		for len(digests) > 0 {
			restore(objects[i].Key, digests.text(), digests.text())
		}
	}
	return objects, nil
}

// partitionChangesScript first removes deleted objects from the log, unless they have changed after the position.
//
//	args:  a position, then the deleted objects
//	ok:    the new position, '1' if there may be more, then any number of (object, entry or '')
//	fails: 'lost-write' if the log does not reach the position
const partitionChangesScript = `
local position, head = tonumber(take()), tonumber(get(info, 'head')) or 0
if position > head then return {'lost-write'} end
while taken < #ARGV do
  local object = take()
  local changed = (tonumber(redis.call('ZSCORE', log, object) or -1)) - partition * span
  if changed >= 0 and changed <= position and redis.call('HEXISTS', bodies, object) == 0 then change('ZREM', log, object) end
end
saveLengths()
answer[3], answer[4] = decimal(head), '0'
local page = logPage(position)
for i = 1, #page, 2 do
  if not addObject(page[i]) or i + 1 == 2 * limit then
    answer[3], answer[4] = decimal(tonumber(page[i + 1]) % span), '1'
    break
  end
end
return answer
`

// PartitionChanges is one page of a partition's log.
type PartitionChanges struct {
	// Objects holds the current version, or the deletion, of each object that has changed.
	Objects  []object.Raw
	Position int64
	// More means that the page may not reach the end of the log.
	More bool
}

// Changes returns a page of the changes after a position. finished holds deleted objects whose findings the caller has removed.
func (p Partition) Changes(ctx context.Context, after int64, finished []object.Key) (PartitionChanges, error) {
	args := []any{after}
	for _, key := range finished {
		args = append(args, encodeKey(key))
	}
	answer, codec, err := p.read(ctx, partitionChangesScript, args...)
	changes := PartitionChanges{Position: answer.number(), More: answer.text() == "1"}
	for err == nil && len(answer) > 0 {
		var raw object.Raw
		raw, err = codec.decode(answer.text(), answer.text())
		changes.Objects = append(changes.Objects, raw)
	}
	return changes, p.ledger.rebuildIfDamaged(ctx, p.incarnation, err)
}

// partitionHeadsScript:
//
//	args:  the stream's epoch, then the partitions
//	ok:    the stream's head, then that of each partition
//	fails: 'fenced' if the partitions are those of another epoch
const partitionHeadsScript = checkIncarnation + partitionFunctions + `
if get(info, 'epoch') ~= take() then return {'fenced'} end
local answer = {'ok', get(info, 'head')}
while taken < #ARGV do answer[#answer + 1] = get(info, take()) end
return answer
`

// PartitionHeads returns the position of the last change in a stream, and of the last in each of some partitions.
func (s *Session) PartitionHeads(ctx context.Context, stream, epoch string, partitions []shard.ID) (head int64, heads []int64, err error) {
	args := []any{epoch}
	for _, id := range partitions {
		args = append(args, int(id))
	}
	answer, err := s.ledger.run(ctx, partitionHeadsScript, s.incarnation, s.ledger.keys.feed(PartitionsID(stream)), args...)
	for head = answer.number(); len(answer) > 0; {
		heads = append(heads, answer.number())
	}
	return head, heads, err
}
