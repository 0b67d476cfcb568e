package server

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// resolve works without the ledger too, and then knows no constraint.
func (a *API) resolve(ctx context.Context, s snapshot, filter api.Filter) (_ *search.Selection, err error) {
	t := pool.Triage{Snapshot: &triage.Snapshot{}}
	if s.err == nil {
		if t, err = a.config.Policies.Triage(ctx, s.view); err != nil {
			return nil, err
		}
	}
	return a.resolveWith(ctx, s, filter, t)
}

func (a *API) resolveWith(ctx context.Context, s snapshot, filter api.Filter, t pool.Triage) (*search.Selection, error) {
	t.Gaps = s.redact(t.Gaps...)
	return search.Resolve(ctx, filter, s.view.Plan, t, a.config.Namespaces)
}

func withCoverage(page api.Page, coverage finding.Coverage) api.Page {
	page.Complete, page.Problems = coverage.Complete, coverage.Problems
	return page
}

func (a *API) serveViolations(w http.ResponseWriter, r *http.Request) {
	q, err := search.ParsePageQuery(r.URL.RawQuery)
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	if q.NeedsIndex() || auth.ViewerOf(r.Context()) != nil {
		if found, ok := a.searchOrRefuse(w, r, q.Filter); ok {
			writeJSON(w, http.StatusOK, withCoverage(found.Page(q), found.coverage))
		}
		return
	}
	s := a.readSnapshot(r.Context())
	if !s.sealed {
		writeNotReady(w, s, nil)
		return
	}
	var page api.Page
	selection, err := a.resolve(r.Context(), s, q.Filter)
	if err == nil {
		page, err = selection.ReadPage(r.Context(), a.config.Ledger, s.view, s.assessment, q)
	}
	if err != nil {
		writeNotReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, withCoverage(page, s.coverage(selection.Problems...)))
}

// searchResult is what a filter selects from the index.
type searchResult struct {
	// Matches and coverage are set only if the snapshot is sealed.
	*search.Matches
	coverage finding.Coverage
	snapshot snapshot
}

func (a *API) search(ctx context.Context, filter api.Filter) (result searchResult, err error) {
	// The snapshot stays like this if the request ends before it gets the index.
	s := snapshot{}.forViewer(auth.ViewerOf(ctx))
	findings, err := a.config.Indexer.Read(ctx, func() (pool.View, bool) {
		s = a.readSnapshot(ctx)
		return s.view, s.sealed
	})
	if result.snapshot = s; err != nil || !s.sealed {
		return result, err
	}
	selection, err := a.resolveWith(ctx, s, filter, findings.Triage)
	if err != nil {
		return result, err
	}
	result.Matches, err = findings.Select(ctx, selection, s.assessment)
	result.coverage = s.coverage(selection.Problems...)
	return result, err
}

// searchOrRefuse writes the error response and reports false if the search fails.
func (a *API) searchOrRefuse(w http.ResponseWriter, r *http.Request, filter api.Filter) (searchResult, bool) {
	switch found, err := a.search(r.Context(), filter); {
	case errors.Is(err, search.ErrTooManyFindings):
		writeError(w, http.StatusInsufficientStorage, err)
	case err != nil || !found.snapshot.sealed:
		writeNotReady(w, found.snapshot, err)
	default:
		return found, true
	}
	return searchResult{}, false
}

func (a *API) serveSearch(w http.ResponseWriter, r *http.Request) {
	q, err := search.ParsePageQuery(r.URL.RawQuery, api.SearchParameter)
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
	} else if found, ok := a.searchOrRefuse(w, r, q.Filter); ok {
		result := found.Count()
		result.Page = withCoverage(found.Page(q), found.coverage)
		writeJSON(w, http.StatusOK, result)
	}
}

// serveExport writes all selected findings, as of one moment. CSV and JSON Lines have no place to say that the findings
// are incomplete, so the file name says it.
func (a *API) serveExport(w http.ResponseWriter, r *http.Request) {
	filter, values, err := api.ParseFilter(r.URL.RawQuery, api.SearchParameter, "format")
	name := cmp.Or(values.Get("format"), format.JSON)
	contentType := map[string]string{format.JSON: "application/json", format.JSONL: jsonLines, format.CSV: "text/csv; charset=utf-8"}[name]
	if err == nil && contentType == "" {
		err = fmt.Errorf("format is %q, but must be one of json, jsonl, csv", name)
	}
	out := bufio.NewWriterSize(w, 64<<10)
	var writer format.Writer[finding.Finding]
	if err == nil {
		writer, err = format.Findings(out, name)
	}
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	matches, ok := a.searchOrRefuse(w, r, filter)
	if !ok {
		return
	}
	file := "findings"
	if !matches.coverage.Complete {
		file += "-INCOMPLETE"
	}
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s.%s"`, file, name))
	writeHeader(w, http.StatusOK, contentType)
	// A write fails only when the connection has, and then the error cannot be sent either.
	for found := range matches.All {
		if writer.Write([]finding.Finding{found}) != nil {
			return
		}
	}
	_ = cmp.Or(writer.Close(format.Summary{Problems: matches.coverage.Problems}), out.Flush())
}
