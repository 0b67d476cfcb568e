package ledger

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// A script blocks Redis, so one commit is kept short. The writes for one object are never divided.
const (
	maxCommitWrites = 200
	maxCommitBytes  = 1 << 20
)

// Write is what changes for one object. Its records and its feed entry are stored atomically.
type Write struct {
	Key     object.Key
	Records []finding.Record
	// Feed is nil to leave the feed alone.
	Feed *object.Raw
}

// commitScript stores records (see record.go) and feed entries. It derives counts, journal entries and first-seen
// times from the records that it replaces. It does nothing for a repeat of the last commit.
//
//	keys:  keys.findings, keys.feed, the journal, then keys.constraintIndex for each constraint
//	args:  the prefix of the counts, the stream, a random ID, limits.feedLogLength, limits.journalBytes, the number of records,
//	       for each record (object, constraint, index among the constraints' keys, digest or '' to delete, tags, last two lines),
//	       then any number of (object, feed entry or '' to delete)
const commitScript = journalFunctions + `
if repeated then return {'ok'} end
local findings, objects, feed, index, log, journal = unpack(KEYS, 9, 14)
local prefix, stream, commitID, maxLogLength, maxJournalBytes = take(), take(), take(), tonumber(take()), tonumber(take())

local records, deltas = tonumber(take()), {}
local now = records > 0 and nextChangeTime()
local changes = records > 0 and get(fences, 'journal') ~= '' and {framed(prefix), framed(now)}
local function count(constraint, class, delta)
  local field = prefix .. constraint .. '\0' .. class
  deltas[field] = (deltas[field] or 0) + delta
end
for _ = 1, records do
  local object, constraint, constraintIndex, digest, tags, rest = take(), take(), KEYS[15 + tonumber(take())], take(), take(), take()
  local field, firstSeen = object .. '\0' .. constraint, {}
  local old, new = redis.call('HGET', findings, field), ''
  if old then
    local a = string.find(old, '\n', 1, true)
    local b = string.find(old, '\n', a + 1, true)
    local c = string.find(old, '\n', b + 1, true)
    local times, i = {}, 0
    for time in string.gmatch(string.sub(old, a + 1, b - 1), '%d+') do times[#times + 1] = time end
    for class, result in string.gmatch(string.sub(old, b + 1, c - 1), '([^ :]+):([^ ]+)') do
      i = i + 1
      firstSeen[result] = times[i]
      count(constraint, class, -1)
    end
  end
  if digest == '' then
    redis.call('HDEL', findings, field)
    redis.call('ZREM', objects, field)
    redis.call('ZREM', constraintIndex, object)
  else
    local times = {}
    for class, result in string.gmatch(tags, '([^ :]+):([^ ]+)') do
      times[#times + 1] = firstSeen[result] or now
      count(constraint, class, 1)
    end
    new = digest .. '\n' .. table.concat(times, ' ') .. '\n' .. tags .. '\n' .. rest
    redis.call('HSET', findings, field, new)
    if not old then
      redis.call('ZADD', objects, 0, field)
      redis.call('ZADD', constraintIndex, 0, object)
    end
  end
  if changes and new ~= (old or '') then changes[#changes + 1] = framed(field) .. framed(old or '') .. framed(new) end
end
if changes and #changes > 2 then append(journal, table.concat(changes), maxJournalBytes) end
for field, delta in pairs(deltas) do
  if delta ~= 0 and redis.call('HINCRBY', counts, field, decimal(delta)) == 0 then redis.call('HDEL', counts, field) end
end

if taken == #ARGV then return {'ok'} end
local head = tonumber(get(log, 'head')) or 0
while taken < #ARGV do
  local object, entry, operation = take(), take(), nil
  if entry ~= '' then
    redis.call('HSET', feed, object, entry)
    operation = redis.call('ZADD', index, 0, object) == 1 and 'create' or 'update'
  elseif redis.call('HDEL', feed, object) == 1 then
    redis.call('ZREM', index, object)
    operation = 'delete'
  end
  if operation then
    head = head + 1
    redis.call('HSET', log, 'head', decimal(head), decimal(head), commitID .. ' ' .. operation .. ' ' .. object)
    if head > maxLogLength then redis.call('HDEL', log, decimal(head - maxLogLength)) end
  end
end
redis.call('HSET', feeds, stream, commitID)
announce('feeds')
return {'ok'}
`

// Commit stores writes, in order and in short batches. After an error it is safe to commit the same writes again.
// With no writes it checks the claim, and makes sure that no earlier commit of this session can still be applied.
func (s *Session) Commit(ctx context.Context, claim Claim, writes []Write) error {
	var b batch
	for i, write := range writes {
		for _, record := range write.Records {
			results, err := s.resultsToStore(ctx, claim.Kind, write.Key, record)
			if err == nil {
				err = b.addRecord(claim.Kind, write.Key, record, results)
			}
			if err != nil {
				return err
			}
		}
		if write.Feed != nil {
			b.addFeedEntry(write.Key, *write.Feed)
		}
		if i < len(writes)-1 && (b.writes >= maxCommitWrites || b.bytes >= maxCommitBytes) {
			if err := s.send(ctx, claim, b); err != nil {
				return err
			}
			b = batch{}
		}
	}
	return s.send(ctx, claim, b)
}

func (s *Session) send(ctx context.Context, claim Claim, b batch) error {
	kind := claim.Kind
	args := []any{
		kind.GroupKind().String() + separator, claim.stream(), NewToken(),
		s.ledger.limits.feedLogLength, s.ledger.limits.journalBytes, b.recordCount,
	}
	keys := slices.Concat(s.ledger.keys.findings(kind.GroupKind()), s.ledger.keys.feed(claim.stream()), s.ledger.keys.single("journal"))
	for _, constraint := range b.constraints {
		keys = append(keys, s.ledger.keys.constraintIndex(kind.GroupKind(), constraint))
	}
	if _, err := s.runClaimed(ctx, claim, commitScript, keys, slices.Concat(args, b.records, b.entries)...); err != nil {
		return err
	}
	if len(b.entries) > 0 {
		s.ledger.listeners.notify(TopicFeeds)
	}
	return nil
}

// batch holds the arguments of one commit.
type batch struct {
	records, entries           []any
	constraints                []string
	recordCount, writes, bytes int
}

func (b *batch) addRecord(kind object.Kind, key object.Key, record finding.Record, results []storedResult) error {
	encoded, err := json.Marshal(results)
	if err != nil {
		return err
	}
	number := slices.Index(b.constraints, record.Constraint)
	if number < 0 {
		number = len(b.constraints)
		b.constraints = append(b.constraints, record.Constraint)
	}
	lastLines := kind.Version + "\n" + string(encoded)
	b.records = append(b.records, encodeKey(key), record.Constraint, number, record.Digest, tags(results), lastLines)
	b.recordCount++
	b.writes++
	b.bytes += len(encoded)
	return nil
}

func (b *batch) addFeedEntry(key object.Key, raw object.Raw) {
	entry := ""
	if !raw.Deleted() {
		entry = string(raw.Digest) + "\n" + string(raw.Body)
	}
	b.entries = append(b.entries, encodeKey(key), entry)
	b.writes++
	b.bytes += len(entry)
}
