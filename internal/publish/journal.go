package publish

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// journalCursor is one reconciler's position in the ledger's journal of changes to findings.
type journalCursor struct {
	position ledger.JournalPosition
	// key is the View.JournalKey of the last round, or empty if the cursor has no position.
	key string
}

// catchUp calls visit with each change since the last call. It needs a plan that has been sealed. If the changes are not
// known, the caller must read the findings themselves instead.
func (c *journalCursor) catchUp(ctx context.Context, l *ledger.Ledger, r *round, visit func(ledger.Change) error) (known bool, err error) {
	last := *c
	*c = journalCursor{position: r.View.Journal, key: r.View.JournalKey()}
	if c.key != last.key {
		return false, nil
	}
	err = l.WalkJournal(ctx, r.View.Incarnation, last.position, c.position, visit)
	if errors.Is(err, ledger.ErrLogTrimmed) {
		return false, nil
	} else if err != nil {
		c.reset()
	}
	return true, err
}

// reset makes the next catchUp report that the changes are not known.
func (c *journalCursor) reset() { c.key = "" }

// eachRecord calls visit with the findings of each planned constraint on each object of a kind. An empty namespace means all.
func (p *Publisher) eachRecord(ctx context.Context, r *round, kind schema.GroupKind, namespace string,
	visit func(*constraint, ledger.StoredRecord),
) error {
	query := ledger.FindingsQuery{Incarnation: r.View.Incarnation, Kind: kind, Namespace: namespace, PageSize: ledger.MaxPageSize}
	return p.config.Ledger.Findings(ctx, query, func(record ledger.StoredRecord) bool {
		if c := r.byKey[record.Constraint]; c != nil {
			visit(c, record)
		}
		return true
	})
}
