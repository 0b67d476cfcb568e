package publish

import (
	"context"
	"errors"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// journalCursor is one duty's place in the journal.
type journalCursor struct {
	mark ledger.JournalPosition
	// layout is the View.JournalKey of the last round, or empty while the follower has no place.
	layout string
}

// catchUp calls visit with the changes since the last round, under a whole plan. It reports
// false if those are not known, and the caller then starts again from what the ledger holds.
func (c *journalCursor) catchUp(ctx context.Context, l *ledger.Ledger, r *round, visit func(ledger.Change) error) (known bool, err error) {
	last := *c
	c.mark, c.layout = r.View.Journal, r.View.JournalKey()
	if c.layout != last.layout {
		return false, nil
	}
	err = l.WalkJournal(ctx, r.View.Incarnation, last.mark, c.mark, visit)
	if errors.Is(err, ledger.ErrLogTrimmed) {
		return false, nil
	} else if err != nil {
		c.reset()
	}
	return true, err
}

// reset makes the next catchUp report false.
func (c *journalCursor) reset() { c.layout = "" }
