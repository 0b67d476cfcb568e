package publish

import (
	"context"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// announced holds the open findings that have been announced. The ledger's first-seen times give a new leader the same
// information, but they do not survive a flush of Redis.
type announced struct {
	incarnation, term string
	ids               map[findingID]struct{}
}

// announcer logs each finding when it appears, and queues its Event.
type announcer struct {
	*TermPublisher
	// events is nil if Events are turned off.
	events  *eventSender
	journal journalCursor
	// lines is nil while new findings are not to be logged.
	lines *logLines
	// loggedAllAt is when logAll last ran.
	loggedAllAt time.Time
}

func (a *announcer) reconcile(ctx context.Context, r *round) error {
	if !r.View.Plan.EverSealed {
		return nil
	}
	// In a new term on the same ledger, others may have led in between, so View.AnnouncedAt is right and our set is not.
	if last := a.announced; last.ids == nil || (last.incarnation == r.View.Incarnation && last.term != r.View.Term) {
		a.announced.ids = map[findingID]struct{}{}
	}
	a.announced.incarnation, a.announced.term = r.View.Incarnation, r.View.Term

	logAllDue := a.config.Log == LogAll && r.At.Sub(a.loggedAllAt) >= a.config.Interval
	a.lines = nil
	// If logAll is due, it logs the new findings too.
	if a.config.Log != LogNone && !logAllDue {
		a.lines = newLogLines(a.config.Logger, r)
	}
	if err := a.announceNew(ctx, r); err != nil {
		return err
	}
	if r.View.Journal.Time.After(r.View.AnnouncedAt) {
		if err := a.term.MarkAnnounced(ctx, r.View.Journal); err != nil {
			return err
		}
	}
	if logAllDue {
		return a.logAll(ctx, r)
	}
	return nil
}

// announceNew follows the journal if it can, and otherwise reads every finding.
func (a *announcer) announceNew(ctx context.Context, r *round) error {
	known, err := a.journal.catchUp(ctx, a.config.Ledger, r, func(change ledger.Change) error { return a.applyChange(r, change) })
	if known {
		return err
	}
	open := make(map[findingID]struct{}, len(a.announced.ids))
	err = a.allRecords(ctx, r, func(c *constraint, record ledger.StoredRecord) {
		for i, id := range findingIDs(c.key, record.Findings) {
			open[id] = struct{}{}
			if found := record.Findings[i]; found.FirstSeen.After(r.View.AnnouncedAt) {
				a.announce(c, found, id)
			}
		}
	})
	if err != nil {
		a.journal.reset()
		return err
	}
	a.announced.ids = open
	return nil
}

func (a *announcer) applyChange(r *round, change ledger.Change) error {
	before, after, err := change.Findings()
	if err != nil {
		return err
	}
	oldIDs, newIDs := findingIDs(change.Constraint, before), findingIDs(change.Constraint, after)
	for _, id := range oldIDs {
		if !slices.Contains(newIDs, id) {
			delete(a.announced.ids, id)
		}
	}
	if c := r.byKey[change.Constraint]; c != nil {
		for i, id := range newIDs {
			if !slices.Contains(oldIDs, id) {
				a.announce(c, after[i], id)
			}
		}
	}
	return nil
}

func (a *announcer) announce(c *constraint, found finding.Finding, id findingID) {
	if _, done := a.announced.ids[id]; done {
		return
	}
	a.announced.ids[id] = struct{}{}
	if a.lines != nil {
		a.lines.violation(c, found)
	}
	if a.events != nil {
		a.events.add(c, found, id)
	}
}

// logAll logs the lines that one audit run of Gatekeeper would.
func (a *announcer) logAll(ctx context.Context, r *round) error {
	began := time.Now()
	lines := newLogLines(a.config.Logger, r)
	lines.started()
	err := a.allRecords(ctx, r, func(c *constraint, record ledger.StoredRecord) {
		for _, found := range record.Findings {
			lines.violation(c, found)
		}
	})
	if err != nil {
		return err
	}
	for _, c := range r.constraints {
		if c.total > 0 {
			lines.constraint(c)
		}
	}
	lines.finished(time.Since(began), r.overall.gaps)
	a.loggedAllAt = r.At
	return nil
}

func (a *announcer) allRecords(ctx context.Context, r *round, visit func(*constraint, ledger.StoredRecord)) error {
	for _, stream := range r.violated() {
		if err := a.eachRecord(ctx, r, stream.GroupKind(), "", visit); err != nil {
			return err
		}
	}
	return nil
}
