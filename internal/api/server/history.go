package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	watchPollInterval = 250 * time.Millisecond
	// maxWatchDuration makes the client of a watch reconnect, so that its token is checked again.
	maxWatchDuration = 10 * time.Minute
	maxWatches       = 200
	// maxTail and maxTailBytes bound the events that are held in memory for one request.
	maxTail, maxTailBytes = 25_000, 16 << 20
)

// historyQuery is a request for events.
type historyQuery struct {
	api.Filter
	// from is the cursor in "after", or has only the time in "since". It is zero if the query has neither.
	from  historyCursor
	watch bool
	// event is opened or resolved, or empty for both.
	event finding.EventType
	// tail is the most past events to send, which are the latest. It is zero for all.
	tail int
}

func parseHistoryQuery(rawQuery string, now time.Time) (historyQuery, error) {
	filter, values, err := api.ParseFilter(rawQuery, api.SearchParameter, "since", "after", "watch", "event", "tail")
	q := historyQuery{Filter: filter, watch: values.Get("watch") == "true", event: finding.EventType(values.Get("event"))}
	if err == nil && values.Has("tail") {
		if q.tail, _ = strconv.Atoi(values.Get("tail")); q.tail < 1 || q.tail > maxTail {
			err = fmt.Errorf("tail must be a number from 1 to %d", maxTail)
		}
	}
	switch since, after := values.Get("since"), values.Get("after"); {
	case err != nil:
	case q.event != "" && q.event != finding.Opened && q.event != finding.Resolved:
		err = errors.New("event must be opened or resolved")
	case !slices.Contains([]string{"", "true", "false"}, values.Get("watch")):
		err = errors.New("watch must be true or false")
	case since != "" && after != "":
		err = errors.New("give since or after, not both")
	case since != "":
		q.from.time, err = api.ParseSince(since, now)
	case after != "":
		q.from, err = parseHistoryCursor(after)
	}
	return q, err
}

// serveHistory writes events in JSON Lines. A client has every event up to the last bookmark that it has received.
func (a *API) serveHistory(w http.ResponseWriter, r *http.Request) {
	q, err := parseHistoryQuery(r.URL.RawQuery, time.Now())
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	if q.watch {
		defer a.watches.Add(-1)
		if a.watches.Add(1) > maxWatches {
			writeError(w, http.StatusTooManyRequests, fmt.Errorf("this replica serves at most %d watches", maxWatches))
			return
		}
	}
	release, ok := a.limits.histories.acquire(w, r)
	if !ok {
		return
	}
	defer release()
	s := a.readSnapshot(r.Context())
	if s.err == nil {
		_, err = a.resolve(r.Context(), s, q.Filter)
	}
	if s.err != nil || err != nil {
		writeNotReady(w, s, err)
		return
	}
	if q.watch && q.from == (historyCursor{}) {
		q.from = historyCursor{incarnation: s.view.Incarnation, after: s.view.Journal.Number, time: time.Now()}
	}

	writeHeader(w, http.StatusOK, jsonLines)
	streamer := &historyStreamer{api: a, query: q, at: q.from, out: json.NewEncoder(w)}
	deadline := time.Now().Add(maxWatchDuration)
	for streamer.sendUpTo(r.Context(), s) == nil && http.NewResponseController(w).Flush() == nil {
		// A watch needs its slot only to replay the past.
		release()
		if !q.watch || time.Now().After(deadline) || !loop.Sleep(r.Context(), watchPollInterval) {
			return
		}
		s = a.sharedSnapshot(r.Context()).forViewer(s.viewer)
	}
}

// sharedSnapshot lets all watches share one read of the ledger in each poll interval. A watch sleeps for that interval
// between calls, so it never gets a snapshot older than its previous one.
func (a *API) sharedSnapshot(ctx context.Context) snapshot {
	shared := &a.watchSnapshot
	shared.Lock()
	defer shared.Unlock()
	if time.Since(shared.readAt) >= watchPollInterval {
		shared.readAt = time.Now()
		shared.snapshot = a.readFullSnapshot(context.WithoutCancel(ctx))
	}
	return shared.snapshot
}
