package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// historyCursor is a point in the history.
type historyCursor struct {
	incarnation string
	// after is the last entry of the journal that has been told, and skip counts the events
	// that have been of the next, whatever the filter.
	after int64
	skip  int
	// time finds the place again in another incarnation: nothing earlier is left to tell.
	time time.Time
}

func (c historyCursor) String() string {
	return fmt.Sprintf("%s.%d.%d.%d", cmp.Or(c.incarnation, "none"), c.after, c.skip, max(c.time.UnixMilli(), 0))
}

func parseHistoryCursor(text string) (p historyCursor, err error) {
	var milliseconds int64
	_, err = fmt.Sscanf(strings.ReplaceAll(text, ".", " "), "%s %d %d %d", &p.incarnation, &p.after, &p.skip, &milliseconds)
	if p.time = time.UnixMilli(milliseconds); err != nil || p.String() != text || p.after < 0 || p.skip < 0 {
		return p, errors.New("after must be the cursor of an earlier event")
	}
	return p, nil
}

// Why events may be missing.
const (
	notBegun  = "the history begins here: what a first audit finds, or one after Redis has lost data, is not in it"
	notKept   = "the history is bounded, and what went before this is no longer kept"
	notIntact = "Redis has lost data, and the history may lack events around this time"
	// The embedded ledger is no Redis to its user, and loses data only by ending with its process.
	notBegunInMemory  = "the history begins here, at the start of this process: what its first audit finds is not in it"
	notIntactInMemory = "the process has restarted, and without --redis-url the history ends with it"
)

// historyStreamer turns the journal into events.
type historyStreamer struct {
	ledger *ledger.Ledger
	// resolve gives the filter of each round, since Namespaces and the plan change.
	resolve func(*pool.Plan) (*selection, error)
	filter  *selection
	// only is the type of the events on findings that are wanted, or empty for both.
	only finding.EventType
	send func(finding.Event) error
	at   historyCursor

	// names holds constraints by key. Those that have left the plan are fetched when needed.
	names map[string]finding.Constraint
	// bookmark is the last that was told, and untold is set by any event since.
	bookmark    finding.Event
	bookmarkDue bool
}

// sendUpTo tells what has happened until a sight. It fails only when that cannot be written.
func (t *historyStreamer) sendUpTo(ctx context.Context, s snapshot) error {
	problems := s.gaps()
	if s.err == nil {
		var err error
		if t.filter, err = t.resolve(s.view.Plan); err == nil {
			problems, err = append(problems, t.filter.problems...), t.catchUp(ctx, s.view)
		}
		if err != nil {
			problems, t.bookmarkDue = append(problems, finding.Gap(finding.LedgerUnavailable, finding.Component("history"), "%v", err)), true
		}
	}
	coverage, last := coverageOf(problems), t.bookmark
	if !t.bookmarkDue && time.Since(last.Time) < BookmarkInterval && slices.Equal(coverage.Problems, last.Problems) {
		return nil
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	t.bookmark, t.bookmarkDue = finding.Event{Type: finding.Bookmark, Time: now, Cursor: t.at.String(), Coverage: &coverage}, false
	return t.send(t.bookmark)
}

func (t *historyStreamer) emit(event finding.Event) error {
	event.Cursor, t.bookmarkDue = t.at.String(), true
	return t.send(event)
}

func (t *historyStreamer) missed(at time.Time, reason string) error {
	return t.emit(finding.Event{Type: finding.Missed, Time: at.UTC().Truncate(time.Millisecond), Reason: reason})
}

// reason chooses between the explanations for a ledger in Redis and for the embedded one.
func (t *historyStreamer) reason(inRedis, inMemory string) string {
	if t.ledger.IsEmbedded() {
		return inMemory
	}
	return inRedis
}

func (t *historyStreamer) catchUp(ctx context.Context, view pool.View) error {
	end := view.Journal
	if t.at.incarnation != view.Incarnation || t.at.after > end.Number {
		if err := t.seek(ctx, view); err != nil {
			return err
		}
	}
	for t.at.after < end.Number {
		entries, err := t.ledger.JournalEntries(ctx, view.Incarnation, t.at.after, end.Number)
		switch {
		case err != nil:
		case len(entries) == 0:
			t.at.after, t.at.skip, t.at.time = end.Number, 0, end.Time
			err = t.missed(end.Time, notKept)
		case entries[0].Number > t.at.after+1:
			t.at.after, t.at.skip = entries[0].Number-1, 0
			err = t.missed(entries[0].Time, notKept)
		case t.at.after == 0 && t.at.skip == 0 && !entries[0].IsStart():
			// An earlier release has begun this journal.
			err = t.missed(entries[0].Time, t.reason(notBegun, notBegunInMemory))
		}
		for i := 0; err == nil && i < len(entries); i++ {
			err = t.sendEntry(ctx, view, entries[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// seek goes by the time, at the start of a request that gave one, or once the place is lost.
func (t *historyStreamer) seek(ctx context.Context, view pool.View) error {
	after, err := t.ledger.SeekJournal(ctx, view.Incarnation, t.at.time)
	if err != nil {
		return err
	}
	lost := t.at.incarnation != ""
	if t.at.incarnation, t.at.after, t.at.skip = view.Incarnation, after, 0; lost {
		return t.missed(t.at.time, t.reason(notIntact, notIntactInMemory))
	} else if view.Journal.Number == 0 {
		return t.missed(time.Now(), t.reason(notBegun, notBegunInMemory))
	}
	return nil
}

func (t *historyStreamer) sendEntry(ctx context.Context, view pool.View, entry ledger.JournalEntry) error {
	events, err := t.eventsOf(ctx, view, entry)
	if err != nil {
		return err
	}
	selected := t.selectsKind(entry.Kind)
	for t.at.time = entry.Time; t.at.skip < len(events); {
		event := events[t.at.skip]
		if t.at.skip++; entry.IsStart() || (selected && t.selects(event)) {
			if err := t.emit(event); err != nil {
				return err
			}
		}
	}
	t.at.after, t.at.skip, t.at.time = entry.Number, 0, entry.Time.Add(time.Millisecond)
	return nil
}

func (t *historyStreamer) selects(event finding.Event) bool {
	return event.Finding == nil || (cmp.Or(t.only, event.Type) == event.Type && t.filter.selectsFinding(event.Finding))
}

// selectsKind guesses the plural of a kind that is no longer audited.
func (t *historyStreamer) selectsKind(kind schema.GroupKind) bool {
	guessed := object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind})
	return len(t.filter.Kinds) == 0 || t.filter.kinds[kind] || slices.ContainsFunc(t.filter.Kinds, guessed.HasName)
}

func (t *historyStreamer) eventsOf(ctx context.Context, view pool.View, entry ledger.JournalEntry) (events []finding.Event, err error) {
	switch {
	case entry.IsStart():
		return []finding.Event{{Type: finding.Missed, Time: entry.Time, Reason: t.reason(notBegun, notBegunInMemory)}}, nil
	case entry.IsSweep():
		reason := entry.Kind.String() + " is no longer audited, so all findings on it have gone"
		return []finding.Event{{Type: finding.Dropped, Time: entry.Time, Group: entry.Kind.Group, Kind: entry.Kind.Kind, Reason: reason}}, nil
	}
	for _, change := range entry.Changes {
		before, after, err := change.Findings()
		if err != nil {
			return nil, err
		}
		name, err := t.nameOf(ctx, view, change.Constraint)
		if err != nil {
			return nil, err
		}
		add := func(kind finding.EventType, findings []finding.Finding) {
			for _, found := range findings {
				found.Constraint = name
				events = append(events, finding.Event{Type: kind, Time: entry.Time, Finding: &found})
			}
		}
		opened, resolved := finding.Difference(before, after)
		add(finding.Resolved, resolved)
		add(finding.Opened, opened)
	}
	return events, nil
}

func (t *historyStreamer) nameOf(ctx context.Context, view pool.View, key string) (finding.Constraint, error) {
	if name, known := t.names[key]; known {
		return name, nil
	}
	names, err := t.ledger.ConstraintNames(ctx, view.Incarnation)
	if err != nil {
		return finding.Constraint{}, err
	}
	if view.StoredPlan != nil {
		for _, c := range view.StoredPlan.Constraints {
			names[c.Key] = c.Constraint
		}
	}
	for other, name := range t.names {
		names[other] = cmp.Or(names[other], name)
	}
	t.names, names[key] = names, cmp.Or(names[key], finding.Constraint{Kind: "Deleted", Name: key})
	return names[key], nil
}
