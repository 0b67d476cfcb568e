package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	jsonLines = "application/x-ndjson"
	// watchPollInterval is the time between looks for a watch.
	watchPollInterval = 250 * time.Millisecond
	// BookmarkInterval is the longest that a watch is silent.
	BookmarkInterval = 5 * time.Second
	// maxWatchDuration ends a watch, so that its token is checked again.
	maxWatchDuration = 10 * time.Minute
	maxWatches       = 200
)

// historyQuery is a request for events.
type historyQuery struct {
	Filter
	// from has an incarnation if it is a cursor, and else only a time. It is zero for all that is kept.
	from  historyCursor
	watch bool
	// event is opened or resolved, or empty for both.
	event finding.EventType
}

// ParseSince reads a time in RFC 3339, or a duration before now.
func ParseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := ParseAge(text); err == nil {
		return now.Add(-ago), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil && !at.After(now) {
		return at, nil
	}
	return time.Time{}, fmt.Errorf("since is %q, but must be a duration such as 90s or 7d, or a past time such as 2006-01-02T15:04:05Z", text)
}

func parseHistoryQuery(raw string, now time.Time) (historyQuery, error) {
	f, values, err := parseFilter(raw, "search", "since", "after", "watch", "event")
	q, since, after := historyQuery{Filter: f, watch: values.Get("watch") == "true"}, values.Get("since"), values.Get("after")
	switch q.event = finding.EventType(values.Get("event")); {
	case err != nil:
	case q.event != "" && q.event != finding.Opened && q.event != finding.Resolved:
		err = errors.New("event must be opened or resolved")
	case !slices.Contains([]string{"", "true", "false"}, values.Get("watch")):
		err = errors.New("watch must be true or false")
	case since != "" && after != "":
		err = errors.New("give since or after, not both")
	case since != "":
		q.from.time, err = ParseSince(since, now)
	case after != "":
		q.from, err = parseHistoryCursor(after)
	}
	return q, err
}

// serveHistory writes events in JSON Lines. Whatever has been written is whole up to its last bookmark.
func (a *API) serveHistory(w http.ResponseWriter, r *http.Request) {
	q, err := parseHistoryQuery(r.URL.RawQuery, time.Now())
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	if q.watch {
		defer a.watches.Add(-1)
		if a.watches.Add(1) > maxWatches {
			fail(w, http.StatusTooManyRequests, fmt.Errorf("this replica serves at most %d watches", maxWatches))
			return
		}
	}
	s := a.readSnapshot(r.Context())
	if s.err == nil {
		_, err = a.resolve(r.Context(), s.view.Plan, q.Filter)
	}
	if s.err != nil || err != nil {
		notReady(w, s, err)
		return
	}
	if q.watch && q.from == (historyCursor{}) {
		q.from = historyCursor{incarnation: s.view.Incarnation, after: s.view.Journal.Number, time: time.Now()}
	}

	writeHeader(w, http.StatusOK, jsonLines)
	control, encoder := http.NewResponseController(w), json.NewEncoder(w)
	teller := &historyStreamer{
		ledger: a.ledger, only: q.event, at: q.from, send: func(event finding.Event) error { return encoder.Encode(event) },
		resolve: func(plan *pool.Plan) (*selection, error) { return a.resolve(r.Context(), plan, q.Filter) },
	}
	for end := time.Now().Add(maxWatchDuration); teller.sendUpTo(r.Context(), s) == nil && control.Flush() == nil; s = a.sharedSnapshot(r.Context()) {
		if !q.watch || time.Now().After(end) || !loop.Sleep(r.Context(), watchPollInterval) {
			return
		}
	}
}

// sharedSnapshot lets watches share their looks. One that has slept since its last gets a later one.
func (a *API) sharedSnapshot(ctx context.Context) snapshot {
	a.watched.Lock()
	defer a.watched.Unlock()
	if now := time.Now(); now.Sub(a.watched.began) >= watchPollInterval {
		a.watched.began, a.watched.sight = now, a.readSnapshot(context.WithoutCancel(ctx))
	}
	return a.watched.sight
}
