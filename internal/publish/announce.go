package publish

import (
	"context"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// announced holds the open findings that are no news. The ledger's first-seen times tell
// a new leader the same, but only this outlives a flush.
type announced struct {
	incarnation, term string
	ids               map[findingID]struct{}
}

// announcer is the duty that logs findings, and makes Events of them, when they appear.
type announcer struct {
	*TermPublisher
	// events is nil unless there are to be any.
	events  *eventSender
	journal journalCursor
	lines   logLines
	// loggedAllAt is when every finding was last logged.
	loggedAllAt time.Time
}

func (a *announcer) reconcile(ctx context.Context, r *round) error {
	if !r.View.Plan.EverSealed {
		return nil
	}
	// What others have announced since this process last led is in the ledger's mark.
	if last := &a.announced; last.ids == nil || (last.incarnation == r.View.Incarnation && last.term != r.View.Term) {
		last.ids = map[findingID]struct{}{}
	}
	a.announced.incarnation, a.announced.term = r.View.Incarnation, r.View.Term

	// A pass has every finding in it already.
	repeats := a.config.Log == LogAll && r.At.Sub(a.loggedAllAt) >= a.config.Interval
	a.lines.begin(a.config.Logger, r, a.config.Log != LogNone && !repeats)
	known, err := a.journal.catchUp(ctx, a.config.Ledger, r, func(change ledger.Change) error { return a.applyChange(r, change) })
	if err == nil && !known {
		if err = a.scanAll(ctx, r); err != nil {
			a.journal.reset()
		}
	}
	if err == nil && r.View.Journal.Time.After(r.View.AnnouncedAt) {
		err = a.term.MarkAnnounced(ctx, r.View.Journal)
	}
	if err == nil && repeats {
		err = a.logAll(ctx, r)
	}
	return err
}

func (a *announcer) applyChange(r *round, change ledger.Change) error {
	before, after, err := change.Findings()
	if err != nil {
		return err
	}
	were, are := findingIDs(change.Constraint, before), findingIDs(change.Constraint, after)
	for _, id := range were {
		if !slices.Contains(are, id) {
			delete(a.announced.ids, id)
		}
	}
	if c := r.byKey[change.Constraint]; c != nil {
		for i, id := range are {
			if !slices.Contains(were, id) {
				a.announce(c, after[i], id)
			}
		}
	}
	return nil
}

// scanAll stands in for the journal, by reading every finding.
func (a *announcer) scanAll(ctx context.Context, r *round) error {
	open := make(map[findingID]struct{}, len(a.announced.ids))
	err := eachRecord(ctx, a.config.Ledger, r, func(c *constraint, findings []finding.Finding) {
		for i, id := range findingIDs(c.key, findings) {
			if open[id] = struct{}{}; findings[i].FirstSeen.After(r.View.AnnouncedAt) {
				a.announce(c, findings[i], id)
			}
		}
	})
	if err == nil {
		a.announced.ids = open
	}
	return err
}

func (a *announcer) announce(c *constraint, found finding.Finding, id findingID) {
	if _, old := a.announced.ids[id]; old {
		return
	}
	a.announced.ids[id] = struct{}{}
	a.lines.violation(c, found)
	if a.events != nil {
		a.events.add(c, found, id)
	}
}

// logAll logs what one of Gatekeeper's passes would.
func (a *announcer) logAll(ctx context.Context, r *round) error {
	began := time.Now()
	a.lines.begin(a.config.Logger, r, true)
	a.lines.started()
	err := eachRecord(ctx, a.config.Ledger, r, func(c *constraint, findings []finding.Finding) {
		for _, found := range findings {
			a.lines.violation(c, found)
		}
	})
	if err != nil {
		return err
	}
	for _, c := range r.constraints {
		if c.total > 0 {
			a.lines.constraint(c)
		}
	}
	a.lines.finished(time.Since(began), r.overall.gaps)
	a.loggedAllAt = r.At
	return nil
}

// eachRecord calls visit with the findings of each constraint on each object, a page at a time.
func eachRecord(ctx context.Context, l *ledger.Ledger, r *round, visit func(*constraint, []finding.Finding)) error {
	for _, stream := range r.violated() {
		selection := ledger.FindingsQuery{Incarnation: r.View.Incarnation, Kind: stream.GroupKind(), PageSize: ledger.MaxPageSize}
		err := l.Findings(ctx, selection, func(stored ledger.StoredRecord) bool {
			if c := r.byKey[stored.Constraint]; c != nil {
				visit(c, stored.Findings)
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}
