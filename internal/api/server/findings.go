package server

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

func (a *API) resolve(ctx context.Context, s snapshot, filter api.Filter) (*search.Selection, error) {
	return search.Resolve(ctx, filter, s.view.Plan, a.config.Namespaces)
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

// searchIndex applies a filter to the index. If it cannot, it writes the error response and reports false.
func (a *API) searchIndex(w http.ResponseWriter, r *http.Request, filter api.Filter) (search.Matches, finding.Coverage, bool) {
	var s snapshot
	rows, err := a.indexer.Rows(r.Context(), func() (pool.View, bool) {
		s = a.readSnapshot(r.Context())
		return s.view, s.sealed
	})
	var selection *search.Selection
	if err == nil && s.sealed {
		selection, err = a.resolve(r.Context(), s, filter)
	}
	switch {
	case errors.Is(err, search.ErrTooManyFindings):
		writeError(w, http.StatusInsufficientStorage, err)
	case err != nil || !s.sealed:
		writeNotReady(w, s, err)
	default:
		return rows.Select(selection, s.assessment), s.coverage(selection.Problems...), true
	}
	return search.Matches{}, finding.Coverage{}, false
}

func (a *API) serveSearch(w http.ResponseWriter, r *http.Request) {
	q, err := search.ParsePageQuery(r.URL.RawQuery, api.SearchParameter)
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
	} else if matches, coverage, ok := a.searchIndex(w, r, q.Filter); ok {
		result := matches.Count()
		result.Page = withCoverage(matches.Page(q), coverage)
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
	matches, coverage, ok := a.searchIndex(w, r, filter)
	if !ok {
		return
	}
	file := "findings"
	if !coverage.Complete {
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
	_ = cmp.Or(writer.Close(format.Summary{Problems: coverage.Problems}), out.Flush())
}
