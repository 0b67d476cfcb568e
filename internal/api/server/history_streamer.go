package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// historyCursor is a position in the history.
type historyCursor struct {
	incarnation string
	// after is the number of the last journal entry that has been handled. skip is how many events of the next entry have
	// been handled, including those that the filter has dropped.
	after int64
	skip  int
	// time finds the position again in another incarnation. All earlier events have been handled.
	time time.Time
}

func (c historyCursor) String() string {
	return fmt.Sprintf("%s.%d.%d.%d", cmp.Or(c.incarnation, "none"), c.after, c.skip, max(c.time.UnixMilli(), 0))
}

func parseHistoryCursor(text string) (c historyCursor, err error) {
	var milliseconds int64
	_, err = fmt.Sscanf(strings.ReplaceAll(text, ".", " "), "%s %d %d %d", &c.incarnation, &c.after, &c.skip, &milliseconds)
	c.time = time.UnixMilli(milliseconds)
	if err != nil || c.String() != text || c.after < 0 || c.skip < 0 {
		return c, errors.New("after must be the cursor of an earlier event")
	}
	return c, nil
}

// Why events may be missing.
const (
	notBegun  = "the history begins here: what a first audit finds, or one after Redis has lost data, is not in it"
	notKept   = "the history is bounded, and what went before this is no longer kept"
	notAsked  = "there are more events before this; choose a shorter time, or more filters"
	notIntact = "Redis has lost data, and the history may lack events around this time"
	// Users of the embedded ledger have no Redis to blame. It loses data only when its process ends.
	notBegunInMemory  = "the history begins here, at the start of this process: what its first audit finds is not in it"
	notIntactInMemory = "the process has restarted, and without --redis-url or --data-dir the history ends with it"
)

// historyStreamer turns the ledger's journal into the events of one request.
type historyStreamer struct {
	api   *API
	query historyQuery
	out   *json.Encoder
	at    historyCursor
	// selection is resolved again for each snapshot, since the plan and the Namespaces change during a watch.
	selection *search.Selection
	// names caches constraints by key, including those that have left the plan.
	names map[string]finding.Constraint

	// held has the latest events while the query's tail applies. cut stands for those that it has dropped.
	held      []finding.Event
	heldBytes int
	cut       finding.Event

	lastBookmark finding.Event
	bookmarkDue  bool
}

// sendUpTo sends the events up to a snapshot, and then a bookmark if one is due. A failure to read the ledger becomes a gap
// in the bookmark, so the only error is a failure to write.
func (h *historyStreamer) sendUpTo(ctx context.Context, s snapshot) error {
	var problems []finding.Problem
	if s.err == nil {
		var err error
		if h.selection, err = h.api.resolve(ctx, s, h.query.Filter); err == nil {
			problems = h.selection.Problems
			err = h.catchUp(ctx, s.view)
		}
		if err != nil {
			problems = append(problems, s.redact(finding.Gap(finding.LedgerUnavailable, finding.Component("history"), "%v", err))...)
			h.bookmarkDue = true
		}
	}
	if err := h.sendHeld(); err != nil {
		return err
	}
	coverage := s.coverage(problems...)
	last := h.lastBookmark
	if !h.bookmarkDue && time.Since(last.Time) < api.BookmarkInterval && slices.Equal(coverage.Problems, last.Problems) {
		return nil
	}
	h.lastBookmark = finding.Event{Type: finding.Bookmark, Time: now(), Cursor: h.at.String(), Coverage: &coverage}
	h.bookmarkDue = false
	return h.out.Encode(h.lastBookmark)
}

func (h *historyStreamer) send(event finding.Event) error {
	event.Cursor = h.at.String()
	h.bookmarkDue = true
	if h.query.tail == 0 {
		return h.out.Encode(event)
	}
	h.held, h.heldBytes = append(h.held, event), h.heldBytes+sizeOf(event)
	for len(h.held) > h.query.tail || h.heldBytes > maxTailBytes {
		h.cut = finding.Event{Type: finding.Missed, Time: h.held[0].Time, Cursor: h.held[0].Cursor, Reason: notAsked}
		h.heldBytes -= sizeOf(h.held[0])
		h.held[0], h.held = finding.Event{}, h.held[1:]
	}
	return nil
}

func sizeOf(event finding.Event) int {
	found := cmp.Or(event.Finding, &finding.Finding{})
	return len(found.Message) + len(found.Details)
}

// sendHeld ends the query's tail. Later events are sent as they come.
func (h *historyStreamer) sendHeld() error {
	held := h.held
	if h.cut.Cursor != "" {
		held = append([]finding.Event{h.cut}, held...)
	}
	h.query.tail, h.held, h.cut = 0, nil, finding.Event{}
	for _, event := range held {
		if err := h.out.Encode(event); err != nil {
			return err
		}
	}
	return nil
}

func (h *historyStreamer) sendGap(at time.Time, reason string) error {
	return h.send(finding.Event{Type: finding.Missed, Time: at.UTC().Truncate(time.Millisecond), Reason: reason})
}

// reason chooses between the explanations for a ledger in Redis and for the embedded one.
func (h *historyStreamer) reason(inRedis, inMemory string) string {
	if h.api.config.Ledger.IsEmbedded() {
		return inMemory
	}
	return inRedis
}

func (h *historyStreamer) catchUp(ctx context.Context, view pool.View) error {
	end := view.Journal
	if h.at.incarnation != view.Incarnation || h.at.after > end.Number {
		if err := h.seek(ctx, view); err != nil {
			return err
		}
	}
	for h.at.after < end.Number {
		entries, err := h.api.config.Ledger.JournalEntries(ctx, view.Incarnation, h.at.after, end.Number)
		switch {
		case err != nil:
		case len(entries) == 0:
			h.at.after, h.at.skip, h.at.time = end.Number, 0, end.Time
			err = h.sendGap(end.Time, notKept)
		case entries[0].Number > h.at.after+1:
			h.at.after, h.at.skip = entries[0].Number-1, 0
			err = h.sendGap(entries[0].Time, notKept)
		}
		for i := 0; err == nil && i < len(entries); i++ {
			err = h.sendEntry(ctx, view, entries[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// seek finds the position by its time. That is needed at the start of a request without a cursor, and after Redis has lost data.
func (h *historyStreamer) seek(ctx context.Context, view pool.View) error {
	after, err := h.api.config.Ledger.SeekJournal(ctx, view.Incarnation, h.at.time)
	if err != nil {
		return err
	}
	lost := h.at.incarnation != ""
	h.at = historyCursor{incarnation: view.Incarnation, after: after, time: h.at.time}
	if lost {
		return h.sendGap(h.at.time, h.reason(notIntact, notIntactInMemory))
	}
	if view.Journal.Number == 0 {
		return h.sendGap(time.Now(), h.reason(notBegun, notBegunInMemory))
	}
	return nil
}

func (h *historyStreamer) sendEntry(ctx context.Context, view pool.View, entry ledger.JournalEntry) error {
	events, err := h.eventsOf(ctx, view, entry)
	if err != nil {
		return err
	}
	selected := h.selection.SelectsKind(entry.Kind)
	isVisible, err := h.visibility(ctx, view, events)
	if err != nil {
		return err
	}
	h.at.time = entry.Time
	for h.at.skip < len(events) {
		event := events[h.at.skip]
		h.at.skip++
		if entry.IsStart() || (selected && h.selects(event) && isVisible(event)) {
			if err := h.send(event); err != nil {
				return err
			}
		}
	}
	h.at.after, h.at.skip, h.at.time = entry.Number, 0, entry.Time.Add(time.Millisecond)
	return nil
}

// visibility returns a test for those of some events that the caller may see.
func (h *historyStreamer) visibility(ctx context.Context, view pool.View, events []finding.Event) (func(finding.Event) bool, error) {
	viewer := auth.ViewerOf(ctx)
	if viewer == nil {
		return func(finding.Event) bool { return true }, nil
	}
	places := map[search.Place]bool{}
	for _, event := range events {
		if event.Finding != nil && h.selects(event) {
			places[search.PlaceOf(event.Finding.Object)] = true
		}
	}
	visible, err := search.Visible(ctx, viewer, view.Plan, places)
	return func(event finding.Event) bool {
		return event.Finding == nil || visible[search.PlaceOf(event.Finding.Object)]
	}, err
}

func (h *historyStreamer) selects(event finding.Event) bool {
	return event.Finding == nil || (cmp.Or(h.query.event, event.Type) == event.Type && h.selection.SelectsFinding(event.Finding))
}

func (h *historyStreamer) eventsOf(ctx context.Context, view pool.View, entry ledger.JournalEntry) (events []finding.Event, err error) {
	switch {
	case entry.IsStart():
		return []finding.Event{{Type: finding.Missed, Time: entry.Time, Reason: h.reason(notBegun, notBegunInMemory)}}, nil
	case entry.IsSweep():
		reason := entry.Kind.String() + " is no longer audited, so all findings on it have gone"
		event := finding.Event{Type: finding.Dropped, Time: entry.Time, Group: entry.Kind.Group, Kind: entry.Kind.Kind, Reason: reason}
		return []finding.Event{event}, nil
	}
	for _, change := range entry.Changes {
		before, after, err := change.Findings()
		if err != nil {
			return nil, err
		}
		name, err := h.nameOf(ctx, view, change.Constraint)
		if err != nil {
			return nil, err
		}
		add := func(kind finding.EventType, findings []finding.Finding) {
			for _, found := range findings {
				found.Constraint = name
				h.selection.Triage(&found)
				// A held event must not keep its whole entry in memory.
				found.Metadata = ""
				events = append(events, finding.Event{Type: kind, Time: entry.Time, Finding: &found})
			}
		}
		opened, resolved := finding.Difference(before, after)
		add(finding.Resolved, resolved)
		add(finding.Opened, opened)
	}
	return events, nil
}

func (h *historyStreamer) nameOf(ctx context.Context, view pool.View, key string) (finding.Constraint, error) {
	if name, known := h.names[key]; known {
		return name, nil
	}
	names, err := h.api.config.Ledger.ConstraintNames(ctx, view.Incarnation)
	if err != nil {
		return finding.Constraint{}, err
	}
	if view.StoredPlan != nil {
		for _, c := range view.StoredPlan.Constraints {
			names[c.Key] = c.Constraint
		}
	}
	for other, name := range h.names {
		names[other] = cmp.Or(names[other], name)
	}
	names[key] = cmp.Or(names[key], finding.Constraint{Kind: "Deleted", Name: key})
	h.names = names
	return names[key], nil
}
