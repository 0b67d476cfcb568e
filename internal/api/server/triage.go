package server

import (
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

const defaultPriorities, maxPriorities = 20, 100

func (a *API) servePriorities(w http.ResponseWriter, r *http.Request) {
	filter, values, err := api.ParseFilter(r.URL.RawQuery, api.SearchParameter, "limit")
	var limit int
	if err == nil {
		limit, err = api.ParseLimit(values, defaultPriorities, maxPriorities)
	}
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	if filter.Exempt == "" {
		filter.Exempt = "false"
	}
	if found, ok := a.searchOrRefuse(w, r, filter); ok {
		result := found.Priorities(limit)
		result.Coverage = found.coverage
		writeJSON(w, http.StatusOK, result)
	}
}

// serveExemptions shows a viewer only those that match a finding which they can see, and not what else those apply to.
func (a *API) serveExemptions(w http.ResponseWriter, r *http.Request) {
	found, ok := a.searchOrRefuse(w, r, api.Filter{})
	if !ok {
		return
	}
	report := found.ExemptionUsage().Report(found.coverage)
	if found.snapshot.viewer != nil {
		report.Items = slices.DeleteFunc(report.Items, func(usage triage.Usage) bool { return usage.Findings == 0 })
		for i := range report.Items {
			report.Items[i].Match = nil
		}
	}
	writeJSON(w, http.StatusOK, report)
}
