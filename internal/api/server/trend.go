package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/trend"
)

func parseTrendQuery(rawQuery string, now time.Time) (filter api.Filter, q trend.Query, err error) {
	// Totals know less than findings do, so a trend has only some of their filters.
	own := []string{"since", "groupBy"}
	if _, err := api.ParseQuery(rawQuery, append(own, "constraint", "namespace", "kind", "severity", "category", "owner")...); err != nil {
		return filter, q, err
	}
	filter, values, err := api.ParseFilter(rawQuery, own...)
	if err != nil {
		return filter, q, err
	}
	q.GroupBy = cmp.Or(values.Get("groupBy"), "severity")
	q.NeedsDetail = len(filter.Namespaces)+len(filter.Owners) > 0 || q.GroupBy == "owner" || q.GroupBy == "namespace"
	if q.Since, err = api.ParseSince(cmp.Or(values.Get("since"), trend.Span.String()), now.Truncate(time.Second)); err != nil {
		return filter, q, err
	}
	return filter, q, api.OneOf("groupBy", q.GroupBy, api.TrendGroups())
}

// serveTrend answers with the last known trend while the ledger cannot be read.
func (a *API) serveTrend(w http.ResponseWriter, r *http.Request) {
	filter, q, err := parseTrendQuery(r.URL.RawQuery, time.Now())
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	s := a.readSnapshot(r.Context())
	selection, err := a.resolve(r.Context(), s, filter)
	if err != nil {
		writeNotReady(w, s, err)
		return
	}
	history, err := a.readTrend(r.Context(), s)
	if err != nil {
		selection.Problems = append(selection.Problems, s.errorGap(err))
	}
	if q.Selects = selection.SelectsTotal; s.viewer != nil {
		places := map[search.Place]bool{}
		for key := range history.Keys {
			if !places[key.Place()] && selection.SelectsTotal(key) {
				places[key.Place()] = true
			}
		}
		visible, err := search.Visible(r.Context(), s.viewer, s.view.Plan, places)
		if err != nil {
			writeNotReady(w, s, err)
			return
		}
		q.Selects = func(key search.TotalKey) bool { return visible[key.Place()] && selection.SelectsTotal(key) }
		q.NeedsDetail = true
	}
	result := history.Trend(q)
	result.Coverage = s.coverage(selection.Problems...)
	writeJSON(w, http.StatusOK, result)
}

func (a *API) readTrend(ctx context.Context, s snapshot) (trend.History, error) {
	if s.err != nil {
		return a.trend.Last(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return a.trend.Read(ctx, s.view.Incarnation)
}
