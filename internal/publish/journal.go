package publish

import (
	"context"
	"errors"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// follower is one duty's place in the journal.
type follower struct {
	mark ledger.Mark
	// layout is the View.JournalKey of the last round, or empty while the follower has no place.
	layout string
}

// catchUp calls visit with the changes since the last round, under a whole plan. It reports
// false if those are not known, and the caller then starts again from what the ledger holds.
func (f *follower) catchUp(ctx context.Context, l *ledger.Ledger, r *round, visit func(ledger.Change) error) (known bool, err error) {
	last := *f
	f.mark, f.layout = r.View.Journal, r.View.JournalKey()
	if f.layout != last.layout {
		return false, nil
	}
	err = l.Journal(ctx, r.View.Incarnation, last.mark, f.mark, visit)
	if errors.Is(err, ledger.ErrLogTrimmed) {
		return false, nil
	} else if err != nil {
		f.lose()
	}
	return true, err
}

// lose makes the next catchUp report false.
func (f *follower) lose() { f.layout = "" }
