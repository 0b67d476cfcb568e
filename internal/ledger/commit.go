package ledger

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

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
// times from the records that it replaces. It omits what would grow beyond its room, and does nothing for a repeat of the last commit.
//
//	keys:  keys.findings, keys.feed, the journal, then keys.constraintIndex for each constraint
//	args:  the prefix of the counts, the stream, a random ID, limits.feedLogLength, limits.constraintBytes,
//	       the number of records, for each record (object, constraint, index among the constraints' keys, digest or '' to delete,
//	       tags, last three lines), then any number of (object, feed entry or '' to delete)
//	ok:    on one line, for each omitted record or feed entry, its number among all of them and the bytes that it needs
//	fails: 'damaged'
const commitScript = journalFunctions + roomFunctions + `
if repeated then return {'ok', storedAnswer} end
local findings, objects, feed, index, log, journal = unpack(KEYS, 9, 14)
local prefix, stream, commitID = take(), take(), take()
local maxLogLength, maxConstraintBytes, records = tonumber(take()), tonumber(take()), tonumber(take())
local omitted = {}
local function omit(position, bytes) omitted[#omitted + 1] = decimal(position) .. ' ' .. decimal(bytes) end
if records > 0 then` + commitRecords + `end
if taken < #ARGV then` + commitFeedEntries + `end
saveLengths()
local answer = table.concat(omitted, ' ')
if answer ~= '' then redis.call('HSET', lastCommits, worker, decimal(number) .. ' ' .. answer) end
return {'ok', answer}
`

// commitRecords is a part of commitScript. The journal takes at most a fifth of Redis, and gives way to findings once that is two
// thirds full. Changes that are too large for it are not collected further, since they only empty it. A record of format 1 that
// only gains its last line is not journalled, or an upgrade would push the whole history out.
const commitRecords = `
local damage = findDamage(findings, objects)
if damage then return fail(damage) end
readMemory()
local maxJournalBytes = tonumber(get(fences, 'journal')) or 2^23
if maxMemory > 0 then
  local spare = (tonumber(get(journal, 'bytes')) or 0) + maxMemory * 2 / 3 - usedMemory
  maxJournalBytes = math.min(maxJournalBytes, math.max(math.min(maxMemory / 5, spare), math.min(maxMemory / 8, 2^23), 2^20))
end
local now, deltas, sizes, changedBytes = nextChangeTime(), {}, {}, 0
local changes = get(fences, 'journal') ~= '' and {framed(prefix), framed(now)}
local function count(constraint, tags, delta)
  for class in string.gmatch(tags, '([^ :]+):[^ ]+') do
    local field = prefix .. constraint .. '\0' .. class
    deltas[field] = (deltas[field] or 0) + delta
  end
end
for position = 1, records do
  local object, constraint, constraintIndex, digest, tags, rest = take(), take(), KEYS[15 + tonumber(take())], take(), take(), take()
  local field, firstSeen = object .. '\0' .. constraint, {}
  local old, oldTags, new = get(findings, field), '', ''
  if old ~= '' then
    local a = string.find(old, '\n', 1, true)
    local b = a and string.find(old, '\n', a + 1, true)
    local c = b and string.find(old, '\n', b + 1, true)
    if not c then return fail({'damaged', 'a value in ' .. nameOf(findings) .. ' is cut short'}) end
    oldTags = string.sub(old, b + 1, c - 1)
    local times, i = {}, 0
    for time in string.gmatch(string.sub(old, a + 1, b - 1), '%d+') do times[#times + 1] = time end
    for result in string.gmatch(oldTags, ':([^ ]+)') do
      i = i + 1
      firstSeen[result] = times[i]
    end
  end
  if digest ~= '' then
    local times = {}
    for result in string.gmatch(tags, ':([^ ]+)') do times[#times + 1] = firstSeen[result] or now end
    new = digest .. '\n' .. table.concat(times, ' ') .. '\n' .. tags .. '\n' .. rest
  end
  local growth, size = #new - #old, sizes[constraint] or {index = constraintIndex, stored = storedBytes(constraint), growth = 0}
  sizes[constraint] = size
  if growth > 0 and growth > roomForFindings(size.stored + size.growth, maxConstraintBytes) then
    omit(position, growth)
  elseif new ~= old then
    size.growth, usedMemory = size.growth + growth, usedMemory + growth
    count(constraint, oldTags, -1)
    if new == '' then
      change('HDEL', findings, field)
      change('ZREM', objects, field)
      change('ZREM', constraintIndex, object)
    else
      count(constraint, tags, 1)
      if change('HSET', findings, field, new) == 1 then
        change('ZADD', objects, 0, field)
        change('ZADD', constraintIndex, 0, object)
      end
    end
    if new ~= '' and tags == oldTags and select(2, string.gsub(old, '\n', '')) < 5 then
      redis.call('HINCRBY', meta, 'migrated', 1)
    else
      changedBytes = changedBytes + #old + #new
      if changes and changedBytes <= maxJournalBytes then changes[#changes + 1] = framed(field) .. framed(old) .. framed(new) end
    end
  end
end
if changes and changedBytes > maxJournalBytes then
  append(journal, '', -1)
elseif changes and changedBytes > 0 then
  append(journal, table.concat(changes), maxJournalBytes)
end
local added = 0
for field, delta in pairs(deltas) do
  addTo(counts, field, delta)
  added = added + delta
end
addTo(meta, 'findings', added)
for constraint, size in pairs(sizes) do addTo(meta, 'bytes:' .. constraint, resize(size.index, size.growth)) end
`

// commitFeedEntries is a part of commitScript.
const commitFeedEntries = `
local damage = findDamage(feed, index, log)
if damage then return fail(damage) end
readMemory()
local head, position, size, grown = tonumber(get(log, 'head')) or 0, records, storedBytes(nameOf(feed)), 0
while taken < #ARGV do
  local object, entry, operation = take(), take(), nil
  local growth = #entry - redis.call('HSTRLEN', feed, object)
  position = position + 1
  if growth > 0 and growth > roomForObjects(size + grown, feedShare) then
    omit(position, growth)
  elseif entry ~= '' then
    change('HSET', feed, object, entry)
    operation = change('ZADD', index, 0, object) == 1 and 'create' or 'update'
  elseif change('HDEL', feed, object) == 1 then
    change('ZREM', index, object)
    operation = 'delete'
  end
  if operation then
    head, grown, usedMemory = head + 1, grown + growth, usedMemory + growth
    change('HSET', log, 'head', decimal(head), decimal(head), commitID .. ' ' .. operation .. ' ' .. object)
    if head > maxLogLength then change('HDEL', log, decimal(head - maxLogLength)) end
  end
end
resize(feed, grown)
change('HSET', feeds, stream, commitID)
announce('feeds')
`

// Commit stores writes, in order and in short batches. After an error it is safe to commit the same writes again.
// With no writes it checks the claim, and makes sure that no earlier commit of this session can still be applied.
// If some writes do not fit, it stores the others and returns a *FullError.
func (s *Session) Commit(ctx context.Context, claim Claim, writes []Write) error {
	var b batch
	var full FullError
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
			if err := s.send(ctx, claim, b, &full); err != nil {
				return err
			}
			b = batch{}
		}
	}
	if err := s.send(ctx, claim, b, &full); err != nil || len(full.Omitted) == 0 {
		return err
	}
	return &full
}

// send adds what it has omitted to full.
func (s *Session) send(ctx context.Context, claim Claim, b batch, full *FullError) error {
	kind := claim.Kind
	args := []any{
		kind.GroupKind().String() + separator, claim.stream(), NewToken(),
		s.ledger.limits.feedLogLength, s.ledger.limits.constraintBytes, len(b.recordIDs),
	}
	keys := slices.Concat(s.ledger.keys.findings(kind.GroupKind()), s.ledger.keys.feed(claim.stream()), s.ledger.keys.single("journal"))
	for _, constraint := range b.constraints {
		keys = append(keys, s.ledger.keys.constraintIndex(kind.GroupKind(), constraint))
	}
	answer, err := s.runClaimed(ctx, claim, commitScript, keys, slices.Concat(args, b.records, b.entries)...)
	if err != nil {
		return err
	}
	ids := slices.Concat(b.recordIDs, b.entryIDs)
	for omitted := reply(strings.Fields(answer.text())); len(omitted) > 0; {
		if position, bytes := int(omitted.number()), omitted.number(); position >= 1 && position <= len(ids) {
			ids[position-1].Bytes = bytes
			full.Omitted = append(full.Omitted, ids[position-1])
		}
	}
	if len(b.entries) > 0 {
		s.ledger.listeners.notify(TopicFeeds)
	}
	return nil
}

// batch holds the arguments of one commit.
type batch struct {
	records, entries []any
	constraints      []string
	writes, bytes    int
	// recordIDs and entryIDs name the records and the feed entries, in order.
	recordIDs, entryIDs []Omission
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
	lastLines := kind.Version + "\n" + string(encoded) + "\n"
	if len(results) > 0 {
		lastLines += string(results[0].Metadata)
	}
	b.records = append(b.records, encodeKey(key), record.Constraint, number, record.Digest, tags(results), lastLines)
	b.recordIDs = append(b.recordIDs, Omission{Key: key, Constraint: record.Constraint})
	b.writes++
	b.bytes += len(lastLines)
	return nil
}

func (b *batch) addFeedEntry(key object.Key, raw object.Raw) {
	entry := ""
	if !raw.Deleted() {
		entry = string(raw.Digest) + "\n" + string(raw.Body)
	}
	b.entries = append(b.entries, encodeKey(key), entry)
	b.entryIDs = append(b.entryIDs, Omission{Key: key})
	b.writes++
	b.bytes += len(entry)
}
