package ledger

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// ErrNoRoom means that a reader has stopped adding objects to partitions, to leave room for findings.
var ErrNoRoom = errors.New("its partitions would fill Redis")

// PartitionsState is what a reader must know of its commits so far.
type PartitionsState struct {
	// Head is the number of the last change, in any partition.
	Head int64
	// Overflowed holds the partitions that have been too full to take an object. See shard.Placement.
	Overflowed []shard.ID
}

// openPartitionsScript empties the partitions of an earlier epoch, and reads a page of the stored digests.
//
//	args:  the PartitionsID, a cursor, about the most entries, about the most bytes
//	ok:    the next cursor or '0', then any number of (object, digest)
const openPartitionsScript = partitionFunctions + `
local name, cursor, limit, room = take(), take(), tonumber(take()), tonumber(take())
if get(info, 'epoch') ~= epoch then
  for i = 9, 11 do drop(KEYS[i]) end
  change('HSET', info, 'epoch', epoch)
  change('HSET', feeds, name, epoch)
  saveLengths()
end
local answer = {'ok', ''}
repeat
  local page = redis.call('HSCAN', bodies, cursor, 'COUNT', 16)
  cursor = page[1]
  for i, value in ipairs(page[2]) do
    answer[#answer + 1], room = i % 2 == 1 and value or string.match(value, '^%S*'), room - #value
  end
until cursor == '0' or room < 0 or #answer > 2 * limit
answer[2] = cursor
return answer
`

// OpenPartitions prepares a stream's partitions for its reader, and returns the digest of each object in them.
func (s *Session) OpenPartitions(ctx context.Context, claim Claim) (map[object.Key]object.Digest, error) {
	name, digests := PartitionsID(claim.stream()), map[object.Key]object.Digest{}
	for cursor := "0"; ; {
		answer, err := s.runClaimed(ctx, claim, openPartitionsScript, s.ledger.keys.feed(name),
			name, cursor, s.ledger.limits.pageSize, pageBytes)
		if err != nil {
			return nil, err
		}
		for cursor = answer.text(); len(answer) > 0; {
			key := decodeKey(answer.text())
			digests[key] = object.Digest(answer.text())
		}
		if cursor == "0" {
			return digests, nil
		}
	}
}

// dictionaryScript stores a dictionary, unless there is one.
//
//	args:  the dictionary
//	ok:    the stored dictionary
const dictionaryScript = partitionFunctions + `
change('HSETNX', info, 'dictionary', take())
saveLengths()
return {'ok', get(info, 'dictionary')}
`

// commitPartitionsScript stores objects and deletions, and notifies the owner of each partition that has changed.
// With no objects it has every worker poll, for a reader that has just caught up and waits for their positions.
// A new object goes to its home, unless that has half as many again as the mean, and limits.partitionSlack more.
//
//	args:  the PartitionsID, the stream, the number of partitions, limits.partitionSlack,
//	       then any number of (object, entry or '' to delete, home, overflow)
//	ok:    the head, the overflowed partitions
//	fails: 'no-room' if the objects do not fit. Those that are stored already may grow as far as a feed does.
const commitPartitionsScript = partitionFunctions + roomFunctions + `
local name, stream, count, slack = take(), take(), tonumber(take()), tonumber(take())
local head, overflowed = tonumber(get(info, 'head')) or 0, get(info, 'overflowed')
if taken == #ARGV then announce('feeds') end
if repeated or taken == #ARGV then return {'ok', decimal(head), overflowed} end
local growth, share, latest = 0, feedShare, {}
for i = taken + 1, #ARGV, 4 do
  local old = latest[ARGV[i]] or redis.call('HSTRLEN', bodies, ARGV[i])
  if old == 0 and ARGV[i + 1] ~= '' then share = partitionShare end
  growth, latest[ARGV[i]] = growth + #ARGV[i + 1] - old, #ARGV[i + 1]
end
if growth > 0 and growth > roomForObjects(storedBytes(nameOf(bodies)), share) then return fail({'no-room'}) end
resize(bodies, growth)
local full, sizes, heads = slack + 1.5 * redis.call('ZCARD', log) / count, {}, {}
local function place(home, overflow)
  if home == overflow then return home end
  sizes[home] = sizes[home] or redis.call('ZCOUNT', log, score(home, 0), score(home, span - 1))
  if sizes[home] < full then
    sizes[home] = sizes[home] + 1
    return home
  end
  local word = ' ' .. decimal(home) .. ' '
  if not string.find(overflowed, word, 1, true) then overflowed = overflowed .. word end
  return overflow
end
while taken < #ARGV do
  local object, entry, home, overflow = take(), take(), tonumber(take()), tonumber(take())
  local known = redis.call('ZSCORE', log, object)
  local partition = known and math.floor(tonumber(known) / span) or place(home, overflow)
  head = head + 1
  heads[partition] = head
  change('ZADD', log, score(partition, head), object)
  if entry == '' then change('HDEL', bodies, object) else change('HSET', bodies, object, entry) end
end
local fields, messages = {'head', decimal(head), 'overflowed', overflowed}, {}
for partition, last in pairs(heads) do
  local id = decimal(partition)
  fields[#fields + 1] = id
  fields[#fields + 1] = decimal(last)
  local owner = get(fences, 'owner:' .. id)
  messages[owner] = (messages[owner] or stream) .. ' ' .. id
end
change('HSET', info, unpack(fields))
change('HSET', feeds, name, epoch .. decimal(head))
saveLengths()
for owner, message in pairs(messages) do redis.pcall('PUBLISH', ARGV[2] .. ':' .. owner, message) end
return {'ok', decimal(head), overflowed}
`

// CommitPartitions stores objects and deletions, in order and in short batches. OpenPartitions must have been called under the
// claim. After an error it is safe to commit the same objects again.
func (s *Session) CommitPartitions(ctx context.Context, claim Claim, objects []object.Raw) (state PartitionsState, err error) {
	name := PartitionsID(claim.stream())
	keys, codec := s.ledger.keys.feed(name), s.ledger.cachedCodec(claim.stream(), claim.StreamEpoch)
	var scratch []byte
	for more := true; more; more = len(objects) > 0 {
		args := []any{name, claim.stream(), claim.Partitions, s.ledger.limits.partitionSlack}
		for writes, bytes := 0, 0; len(objects) > 0 && writes < maxCommitWrites && bytes < maxCommitBytes; objects = objects[1:] {
			raw := objects[0]
			if codec == nil && !raw.Deleted() {
				if codec, err = s.agreeOnCodec(ctx, claim, objects); err != nil {
					return state, err
				}
			}
			entry, place := codec.encode(raw, &scratch), shard.Place(claim.Kind.Kind, raw.Namespace, raw.Name, claim.Partitions)
			args = append(args, encodeKey(raw.Key), entry, int(place.Home), int(place.Overflow))
			writes, bytes = writes+1, bytes+len(entry)
		}
		answer, err := s.runClaimed(ctx, claim, commitPartitionsScript, keys, args...)
		if err != nil {
			return state, err
		}
		state = PartitionsState{Head: answer.number(), Overflowed: parseShards(strings.Fields(answer.text()))}
	}
	return state, nil
}

// agreeOnCodec returns the stream's codec. If the ledger has none yet, it makes one from the objects.
func (s *Session) agreeOnCodec(ctx context.Context, claim Claim, objects []object.Raw) (*codec, error) {
	answer, err := s.runClaimed(ctx, claim, dictionaryScript, s.ledger.keys.feed(PartitionsID(claim.stream())), newDictionary(objects))
	if err != nil {
		return nil, err
	}
	c, err := s.ledger.loadCodec(claim.stream(), claim.StreamEpoch, answer.text())
	return c, s.ledger.rebuildIfDamaged(ctx, s.incarnation, err)
}

func parseShards(words []string) (ids []shard.ID) {
	for _, word := range words {
		id, _ := strconv.Atoi(word)
		ids = append(ids, shard.ID(id))
	}
	return ids
}
