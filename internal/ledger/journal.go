package ledger

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// journalFunctions is for the scripts that add to the journal.
//
// An entry is a series of "length:text": the kind, the time, and for each changed record its field, old value and new value.
// A marker is an entry with no records. With a kind, it says that all findings on the kind were swept; without one, that
// the journal was turned on. Each commit gets a later time than the last, so a time divides the findings into those that
// were first seen before and after it.
const journalFunctions = lengthFunctions + `
local function framed(text) return decimal(#text) .. ':' .. text end
local function nextChangeTime()
  local time = decimal(math.max(clock(), (tonumber(get(meta, 'changedAt')) or 0) + 1))
  redis.call('HSET', meta, 'changedAt', time)
  return time
end
local function append(journal, entry, room)
  local head = redis.call('HINCRBY', meta, 'changes', 1)
  local bytes, dropped = (tonumber(get(journal, 'bytes')) or 0) + #entry, tonumber(get(journal, 'dropped')) or 0
  change('HSET', journal, decimal(head), entry)
  while bytes > room and dropped < head do
    dropped = dropped + 1
    bytes = bytes - redis.call('HSTRLEN', journal, decimal(dropped))
    change('HDEL', journal, decimal(dropped))
  end
  change('HSET', journal, 'bytes', decimal(bytes), 'dropped', decimal(dropped))
  saveLengths()
end
local function appendMarker(journal, kind) append(journal, framed(kind) .. framed(nextChangeTime()), math.huge) end
`

// JournalPosition is a place in one incarnation's journal.
type JournalPosition struct {
	Number int64
	// Findings from entries up to Number were first seen at or before Time, and those from later entries after it.
	Time time.Time
}

// Change is the replacement of one constraint's findings on one object.
type Change struct {
	Kind schema.GroupKind
	object.Key
	// Constraint is the constraint's key.
	Constraint string
	Time       time.Time

	before, after string
}

// Findings returns the findings before and after the change. They lack their constraint's name.
func (c Change) Findings() (before, after []finding.Finding, err error) {
	if c.before != "" {
		before, err = decodeRecord(c.Kind, c.Key, c.before)
	}
	if c.after != "" && err == nil {
		after, err = decodeRecord(c.Kind, c.Key, c.after)
	}
	return before, after, err
}

// JournalEntry holds the changes of one commit, or is a marker with none.
type JournalEntry struct {
	JournalPosition
	Kind    schema.GroupKind
	Changes []Change
}

// IsStart reports whether the journal was turned on here. Earlier changes may be missing.
func (e JournalEntry) IsStart() bool { return e.Kind.Empty() }

// IsSweep reports whether all findings on the kind were removed, since it is no longer audited.
func (e JournalEntry) IsSweep() bool { return !e.Kind.Empty() && len(e.Changes) == 0 }

// entriesScript skips the entries that have been dropped.
//
//	keys:  the journal
//	args:  the number after which to start, the last number, the most bytes to read
//	ok:    the number before the first entry, then the entries
//	fails: 'trimmed' if an entry is missing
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

// JournalEntries returns the first page of the entries with numbers above after and up to last.
// It skips those that are no longer kept, and so may return none.
func (l *Ledger) JournalEntries(ctx context.Context, incarnation string, after, last int64) ([]JournalEntry, error) {
	answer, err := l.run(ctx, entriesScript, incarnation, l.keys.single("journal"), after, last, pageBytes)
	before := answer.number()
	entries := make([]JournalEntry, len(answer))
	for i, stored := range answer {
		if entries[i] = decodeJournalEntry(before+int64(i)+1, stored); entries[i].Time.UnixMilli() == 0 {
			return nil, l.rebuild(ctx, incarnation, "an entry of the journal has no time", nil)
		}
	}
	return entries, err
}

func decodeJournalEntry(number int64, stored string) JournalEntry {
	parts := unframe(stored)
	kind := schema.ParseGroupKind(strings.TrimSuffix(parts.text(), separator))
	entry := JournalEntry{Kind: kind, JournalPosition: JournalPosition{Number: number, Time: parts.time()}}
	for len(parts) > 0 {
		change := Change{Kind: entry.Kind, Time: entry.Time}
		// Callers keep the names, which without a copy would keep the whole entry in memory.
		change.Key, change.Constraint = decodeRecordKey(strings.Clone(parts.text()))
		change.before, change.after = parts.text(), parts.text()
		entry.Changes = append(entry.Changes, change)
	}
	return entry
}

// WalkJournal calls visit with each change between two positions, in order. It fails with ErrLogTrimmed if some are
// no longer kept. A first audit, a rebuild and SweepFindings add no changes to the journal.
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
					return l.rebuildIfDamaged(ctx, incarnation, err)
				}
			}
		}
	}
	return nil
}

// seekScript does a binary search on the entries' times.
//
//	keys:  the journal
//	args:  a time in milliseconds
//	ok:    the number of the last entry before it, or 0
const seekScript = checkIncarnation + `
local time, found = tonumber(take()), 0
local low, high = (tonumber(get(KEYS[9], 'dropped')) or 0) + 1, tonumber(get(meta, 'changes')) or 0
while low <= high do
  local middle = math.floor((low + high) / 2)
  local start = string.sub(get(KEYS[9], decimal(middle)), 1, 1024)
  local size = string.match(start, '^(%d+):')
  local second = size and #size + tonumber(size) + 2
  local written = second and string.match(string.sub(start, second, second + 15), '^%d+:(%d+)')
  if not written then return {'damaged', 'an entry of the journal has no time'} end
  if tonumber(written) < time then
    found, low = middle, middle + 1
  else
    high = middle - 1
  end
end
return {'ok', decimal(found)}
`

// SeekJournal returns the number of the last entry before a time, or zero if none is kept.
func (l *Ledger) SeekJournal(ctx context.Context, incarnation string, at time.Time) (int64, error) {
	answer, err := l.run(ctx, seekScript, incarnation, l.keys.single("journal"), at.UnixMilli())
	return answer.number(), err
}

func unframe(entry string) (parts reply) {
	for entry != "" {
		length, rest, _ := strings.Cut(entry, ":")
		end := min(max(int(number(length)), 0), len(rest))
		parts = append(parts, rest[:end])
		entry = rest[end:]
	}
	return parts
}

// announcedScript:
//
//	args:  a time in milliseconds
const announcedScript = `
redis.call('HSET', meta, 'announcedAt', take())
return {'ok'}
`

// MarkAnnounced tells later leaders that the findings up to a position have had their log lines and Events.
func (t *Term) MarkAnnounced(ctx context.Context, position JournalPosition) error {
	return t.run(ctx, announcedScript, nil, position.Time.UnixMilli())
}
