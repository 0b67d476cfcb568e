package ledger

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/object"
)

// journalBytes is how much of the latest changes to findings is kept.
const journalBytes = 8 << 20

// journalling has the functions with which a commit adds to the journal. An entry is
// a series of "length:text": the kind, the time, and for each record that has changed,
// its field, its old value and its new one.
//
// Each commit gets a later time than the last, so that one time divides the findings
// into those that were first seen before it and after.
const journalling = `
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
`

// Mark is a place in the journal of one incarnation.
type Mark struct {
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

// keys: keys.journal
// args: the first number, the last, the most bytes to read
const journalScript = sameIncarnation + `
local number, last, room = tonumber(take()), tonumber(take()), tonumber(take())
local answer = {'ok'}
while number <= last and room > 0 do
  local entry = get(KEYS[9], decimal(number))
  if entry == '' then return {'trimmed'} end
  answer[#answer + 1] = entry
  number, room = number + 1, room - #entry
end
return answer
`

// Journal calls visit with each change between two marks, in order. It fails with
// ErrLogTrimmed when some are no longer kept. The journal has only what was committed under
// a whole plan, so a first audit or a rebuild adds nothing to it. Nor does SweepFindings.
func (l *Ledger) Journal(ctx context.Context, incarnation string, after, until Mark, visit func(Change) error) error {
	if after.Number > until.Number {
		return ErrLogTrimmed
	}
	for next := after.Number + 1; next <= until.Number; {
		entries, err := l.run(ctx, call{script: journalScript, incarnation: incarnation, keys: l.keys.journal(), args: []any{next, until.Number, scanBytes}})
		if err != nil {
			return err
		}
		next += int64(len(entries))
		for _, entry := range entries {
			parts := unframe(entry)
			change := Change{Kind: schema.ParseGroupKind(strings.TrimSuffix(parts.text(), separator)), Time: parts.time()}
			for len(parts) > 0 {
				// A copy, since callers keep the names.
				change.Key, change.Constraint = decodeRecordKey(strings.Clone(parts.text()))
				change.before, change.after = parts.text(), parts.text()
				if err := visit(change); err != nil {
					return err
				}
			}
		}
	}
	return nil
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
func (t *Term) MarkAnnounced(ctx context.Context, mark Mark) error {
	return t.run(ctx, announcedScript, nil, mark.Time.UnixMilli())
}
