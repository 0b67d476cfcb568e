package server

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

const jsonLines = "application/x-ndjson"

type route struct {
	method, path, scope string
	serve               http.HandlerFunc
}

func (a *API) routes() []route {
	return []route{
		{http.MethodGet, api.StatusPath, auth.API, a.limits.summaries.wrap(a.serveStatus)},
		{http.MethodGet, api.ViolationsPath, auth.API, a.limits.pages.wrap(a.serveViolations)},
		{http.MethodGet, api.SearchPath, auth.API, a.limits.pages.wrap(a.serveSearch)},
		{http.MethodGet, api.ExportPath, auth.API, a.limits.exports.wrap(a.serveExport)},
		{http.MethodGet, api.HistoryPath, auth.API, a.serveHistory},
		{http.MethodGet, api.TrendPath, auth.API, a.limits.pages.wrap(a.serveTrend)},
		{http.MethodGet, api.PrioritiesPath, auth.API, a.limits.pages.wrap(a.servePriorities)},
		{http.MethodGet, api.ExemptionsPath, auth.API, a.limits.pages.wrap(a.serveExemptions)},
		{http.MethodGet, api.ConstraintsPath + "{kind}/{name}", auth.API, a.limits.summaries.wrap(a.serveConstraint)},
		{http.MethodGet, api.PodSecurityPath, auth.API, a.limits.pages.wrap(a.servePodSecurity)},
		{http.MethodGet, api.ShardsPath, auth.API, refuseViewers(a.limits.summaries.wrap(a.serveShards))},
		{http.MethodGet, api.OpenAPIPath, auth.API, serveOpenAPI},
		{http.MethodPost, api.PreviewPath, auth.Preview, a.limits.previews.wrap(a.servePreview)},
	}
}

// Register adds the web page, and the API's routes behind the guard.
func (a *API) Register(mux *http.ServeMux, guard *auth.Guard) {
	for _, r := range a.routes() {
		mux.Handle(r.method+" "+r.path, guard.Require(func(*http.Request) string { return r.scope }, r.serve))
	}
	registerPage(mux, guard)
}

func (a *API) serveStatus(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, http.StatusOK, a.readStatus(r.Context()).status)
}

func writeHeader(w http.ResponseWriter, code int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
}

type responseBody interface {
	api.Status | api.Page | api.SearchResult | api.Trend | api.ConstraintDetail | api.ShardMap | preview.Result |
		podsecurity.Readiness | api.Priorities | triage.Report | api.ErrorResponse
}

func writeJSON[Body responseBody](w http.ResponseWriter, code int, body Body) {
	writeHeader(w, code, "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

func writeError(w http.ResponseWriter, code int, err error) {
	writeJSON(w, code, api.ErrorResponse{Error: err.Error()})
}

// writeNotReady answers 503 with the snapshot's gaps. err is a failure after the snapshot was read, or nil.
func writeNotReady(w http.ResponseWriter, s snapshot, err error) {
	gaps, message := s.gaps(), "not ready: the ledger holds no whole audit at the moment"
	if errors.Is(err, auth.ErrPermissionsUnknown) {
		message = err.Error()
	} else if err != nil {
		gaps = append(gaps, s.errorGap(err))
	}
	w.Header().Set("Retry-After", "1")
	writeJSON(w, http.StatusServiceUnavailable, api.ErrorResponse{Error: message, Problems: gaps})
}
