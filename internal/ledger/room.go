package ledger

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// writeEvenIfFull starts the scripts that must run in a full Redis, because they free memory or lead to that. Each of them
// writes only a bounded amount, or checks for room itself. It needs checkIncarnation, and sets outOfMemory.
//
// Redis refuses a script's first write if that may need memory, and accepts all that follow a write. Neither command changes anything.
const writeEvenIfFull = `
local outOfMemory = type(redis.pcall('HSETNX', meta, 'incarnation', ARGV[1])) == 'table'
if outOfMemory then redis.call('HDEL', meta, '') end
`

// roomFunctions says by how many bytes something may grow. It needs lengthFunctions and writeEvenIfFull.
// A write that does not grow is always stored.
//
//   - A constraint's findings may take half as much as is still free below 95% of maxmemory. So a constraint that grows without
//     end stops at a third of what was free, and smaller ones still have room. If maxmemory is not known, limits.constraintBytes applies.
//   - A feed, or a stream's partitions, may fill Redis up to a share of maxmemory. Its first MiB always fits, so that
//     policies and Namespaces are followed in a full Redis too.
//
// resize records that a key's values have grown. What an earlier format stored is not counted, so a size stops at zero.
const roomFunctions = `
local maxMemory, usedMemory
local function readMemory()
  if maxMemory then return end
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then info = '' end
  maxMemory, usedMemory = tonumber(string.match(info, 'maxmemory:(%d+)') or 0), tonumber(string.match(info, 'used_memory:(%d+)') or 0)
end
local function storedBytes(name) return tonumber(get(meta, 'bytes:' .. name)) or 0 end
local function resize(key, growth)
  if growth < 0 then growth = math.max(growth, -storedBytes(nameOf(key))) end
  addTo(meta, 'bytes:' .. nameOf(key), growth)
  return growth
end
local function roomForFindings(bytes, most)
  if outOfMemory then return 0 end
  readMemory()
  return math.max(0, maxMemory == 0 and most - bytes or math.floor((0.95 * maxMemory - usedMemory - 2 * bytes) / 3))
end
local function roomForObjects(bytes, share)
  readMemory()
  local free = outOfMemory and 0 or maxMemory == 0 and 2^31 - 1 or math.floor(share * maxMemory - usedMemory)
  return math.max(0, free, 2^20 - bytes)
end
local feedShare, partitionShare = 0.9, 0.8
`

// Omission is a record or a feed entry that did not fit in the ledger. Its earlier version, if any, is still stored.
type Omission struct {
	Key object.Key
	// Constraint is the record's constraint key. It is empty for a feed entry.
	Constraint string
	// Bytes is how much room it needs.
	Bytes int64
}

// FullError means that a commit has stored all of its writes but these.
type FullError struct{ Omitted []Omission }

func (*FullError) Error() string {
	return "its objects do not fit in the ledger; raise Redis's maxmemory, or remove what fills it"
}

// roomScript:
//
//	keys:  keys.feed
//	args:  limits.constraintBytes, a constraint or '' for the feed
//	ok:    the bytes, '1' if Redis is full
const roomScript = writeEvenIfFull + lengthFunctions + roomFunctions + `
local most, constraint = tonumber(take()), take()
local room = constraint == '' and roomForObjects(storedBytes(nameOf(KEYS[9])), feedShare) or roomForFindings(storedBytes(constraint), most)
return {'ok', decimal(room), (outOfMemory or (maxMemory > 0 and usedMemory > 0.94 * maxMemory)) and '1' or '0'}
`

// Room says how much can be added to the ledger.
type Room struct {
	Bytes int64
	// RedisFull means that even small constraints have little or no room.
	RedisFull bool
}

// Room returns the room for a constraint's findings. For an empty constraint it returns that for the claim's feed.
func (s *Session) Room(ctx context.Context, claim Claim, constraint string) (Room, error) {
	answer, err := s.run(ctx, roomScript, s.ledger.keys.feed(claim.stream()), s.ledger.limits.constraintBytes, constraint)
	return Room{Bytes: answer.number(), RedisFull: answer.text() == "1"}, err
}
