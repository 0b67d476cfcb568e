package ledger

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// journalBytes is how much of the latest changes to findings is kept.
const journalBytes = 8 << 20

// journalFunctions has the functions with which a commit adds to the journal. An entry is
// a series of "length:text": the kind, the time, and for each record that has changed,
// its field, its old value and its new one. A milestone is an entry with no records: with
// a kind, all findings on it were swept; with none, the journal was turned on.
//
// Each commit gets a later time than the last, so that one time divides the findings
// into those that were first seen before it and after.
const journalFunctions = `
local function framed(text) return decimal(#text) .. ':' .. text end
local function nextChangeTime()
  local time = decimal(math.max(clock(), (tonumber(get(meta, 'changedAt')) or 0) + 1))
  redis.call('HSET', meta, 'changedAt', time)
  return time
end
local function append(journal, entry, room)
  local head = redis.call('HINCRBY', meta, 'changes', 1)
  redis.call('HSET', journal, decimal(head), entry)
  local bytes = redis.call('HINCRBY', journal, 'bytes', decimal(#entry))
  if bytes <= room then return end
  local dropped = tonumber(get(journal, 'dropped')) or 0
  while bytes > room and dropped < head do
    dropped = dropped + 1
    bytes = bytes - redis.call('HSTRLEN', journal, decimal(dropped))
    redis.call('HDEL', journal, decimal(dropped))
  end
  redis.call('HSET', journal, 'bytes', decimal(bytes), 'dropped', decimal(dropped))
end
local function milestone(journal, kind) append(journal, framed(kind) .. framed(nextChangeTime()), math.huge) end
`

// JournalPosition is a place in the journal of one incarnation.
type JournalPosition struct {
	Number int64
	// Time is later than or equal to the first-seen time of each finding until then, and
	// earlier than that of each one after.
	Time time.Time
}

// Change is the replacement of what one constraint says about one object.
type Change struct {
	Kind schema.GroupKind
	object.Key
	// Constraint is the constraint's key.
	Constraint string
	Time       time.Time

	before, after string
}

// Findings returns those before and after the change. They lack their constraint's name.
func (c Change) Findings() (before, after []finding.Finding, err error) {
	if c.before != "" {
		before, err = decodeRecord(c.Kind, c.Key, c.before)
	}
	if c.after != "" && err == nil {
		after, err = decodeRecord(c.Kind, c.Key, c.after)
	}
	return before, after, err
}

// JournalEntry is one step of the journal: the changes of a commit, or a milestone.
type JournalEntry struct {
	JournalPosition
	Kind    schema.GroupKind
	Changes []Change
}

// IsStart reports whether the journal was turned on here. What went before may be missing.
func (e JournalEntry) IsStart() bool { return e.Kind.Empty() }

// IsSweep reports whether all findings on the kind were removed, since it is no longer audited.
func (e JournalEntry) IsSweep() bool { return !e.Kind.Empty() && len(e.Changes) == 0 }

// entriesScript answers with the number before its first entry.
//
//	keys: keys.journal
//	args: the number after which to start, the last, the most bytes to read
const entriesScript = checkIncarnation + `
local number, last, room = tonumber(take()), tonumber(take()), tonumber(take())
number = math.max(number, tonumber(get(KEYS[9], 'dropped')) or 0)
local answer = {'ok', decimal(number)}
while number < last and room > 0 do
  number = number + 1
  local entry = get(KEYS[9], decimal(number))
  if entry == '' then return {'trimmed'} end
  answer[#answer + 1], room = entry, room - #entry
end
return answer
`

// JournalEntries returns the first few of those with numbers above after and up to last. It passes
// over the ones that are no longer kept, and so may return none.
func (l *Ledger) JournalEntries(ctx context.Context, incarnation string, after, last int64) ([]JournalEntry, error) {
	answer, err := l.run(ctx, scriptCall{script: entriesScript, incarnation: incarnation, keys: l.keys.journal(), args: []any{after, last, scanBytes}})
	before := answer.number()
	entries := make([]JournalEntry, len(answer))
	for i, stored := range answer {
		entries[i] = decodeJournalEntry(before+int64(i)+1, stored)
	}
	return entries, err
}

func decodeJournalEntry(number int64, stored string) JournalEntry {
	parts := unframe(stored)
	entry := JournalEntry{Kind: schema.ParseGroupKind(strings.TrimSuffix(parts.text(), separator)), JournalPosition: JournalPosition{Number: number, Time: parts.time()}}
	for len(parts) > 0 {
		change := Change{Kind: entry.Kind, Time: entry.Time}
		// A copy, since callers keep the names.
		change.Key, change.Constraint = decodeRecordKey(strings.Clone(parts.text()))
		change.before, change.after = parts.text(), parts.text()
		entry.Changes = append(entry.Changes, change)
	}
	return entry
}

// WalkJournal calls visit with each change between two marks, in order. It fails with
// ErrLogTrimmed when some are no longer kept. The journal has only what was committed under
// a whole plan, so a first audit or a rebuild adds no change to it. Nor does SweepFindings.
func (l *Ledger) WalkJournal(ctx context.Context, incarnation string, after, until JournalPosition, visit func(Change) error) error {
	for read := after.Number; read != until.Number; {
		entries, err := l.JournalEntries(ctx, incarnation, read, until.Number)
		if err != nil {
			return err
		} else if len(entries) == 0 || entries[0].Number != read+1 {
			return ErrLogTrimmed
		}
		read += int64(len(entries))
		for _, entry := range entries {
			for _, change := range entry.Changes {
				if err := visit(change); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// keys: keys.journal
// args: a time in milliseconds
const seekScript = checkIncarnation + `
local time, found = tonumber(take()), 0
local low, high = (tonumber(get(KEYS[9], 'dropped')) or 0) + 1, tonumber(get(meta, 'changes')) or 0
while low <= high do
  local middle = math.floor((low + high) / 2)
  local start = string.sub(get(KEYS[9], decimal(middle)), 1, 1024)
  local colon = string.find(start, ':', 1, true)
  local second = colon + tonumber(string.sub(start, 1, colon - 1)) + 1
  if tonumber(string.match(string.sub(start, second, second + 15), '^%d+:(%d+)')) < time then
    found, low = middle, middle + 1
  else
    high = middle - 1
  end
end
return {'ok', decimal(found)}
`

// SeekJournal returns the number of the last entry before a time, or zero if none is kept.
func (l *Ledger) SeekJournal(ctx context.Context, incarnation string, at time.Time) (int64, error) {
	answer, err := l.run(ctx, scriptCall{script: seekScript, incarnation: incarnation, keys: l.keys.journal(), args: []any{at.UnixMilli()}})
	return answer.number(), err
}

func unframe(entry string) (parts reply) {
	for entry != "" {
		length, rest, _ := strings.Cut(entry, ":")
		end := min(max(int(number(length)), 0), len(rest))
		parts, entry = append(parts, rest[:end]), rest[end:]
	}
	return parts
}

// args: a time in milliseconds
const announcedScript = `
redis.call('HSET', meta, 'announcedAt', take())
return {'ok'}
`

// MarkAnnounced tells later leaders that the findings up to a mark are no news.
func (t *Term) MarkAnnounced(ctx context.Context, mark JournalPosition) error {
	return t.run(ctx, announcedScript, nil, mark.Time.UnixMilli())
}
