package ledger

import (
	"context"
	"time"
)

// DefaultHistoryBytes holds 200,000 events of 800 bytes, which is a long message on an object with many labels.
const DefaultHistoryBytes = 160 << 20

// maxTrimmedEntries keeps one script short.
const maxTrimmedEntries = 2000

// SetHistoryBytes sets the size of the journal under the plans that this process publishes. Call it before the Ledger is used.
func (l *Ledger) SetHistoryBytes(bytes int64) { l.limits.journalBytes = int(bytes) }

// trimJournalScript:
//
//	keys:  the journal
//	args:  the number of the last entry to drop, the most entries to drop
const trimJournalScript = lengthFunctions + `
local journal, dropped = KEYS[9], tonumber(get(KEYS[9], 'dropped')) or 0
local last, bytes = math.min(tonumber(take()), dropped + tonumber(take())), tonumber(get(journal, 'bytes')) or 0
if last <= dropped then return {'ok'} end
for number = dropped + 1, last do
  bytes = bytes - redis.call('HSTRLEN', journal, decimal(number))
  change('HDEL', journal, decimal(number))
end
change('HSET', journal, 'bytes', decimal(bytes), 'dropped', decimal(last))
saveLengths()
return {'ok'}
`

// TrimJournal drops some of the entries from before a time. Later calls drop the rest.
func (t *Term) TrimJournal(ctx context.Context, before time.Time) error {
	last, err := t.ledger.SeekJournal(ctx, t.incarnation, before)
	if err != nil || last == 0 {
		return err
	}
	return t.run(ctx, trimJournalScript, t.ledger.keys.single("journal"), last, maxTrimmedEntries)
}
