package server

import (
	"net/http"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
)

// The API's routes. ConstraintsPath is followed by KIND/NAME.
const (
	StatusPath      = "/api/v1/status"
	ViolationsPath  = "/api/v1/violations"
	SearchPath      = "/api/v1/search"
	ExportPath      = "/api/v1/export"
	HistoryPath     = "/api/v1/history"
	TrendPath       = "/api/v1/trend"
	ConstraintsPath = "/api/v1/constraints/"
	ShardsPath      = "/api/v1/shards"
	PreviewPath     = "/api/v1/preview"
	OpenAPIPath     = "/api/v1/openapi.yaml"
)

type route struct {
	method, path, scope string
	serve               http.HandlerFunc
}

func (a *API) routes() []route {
	read := func(path string, serve http.HandlerFunc) route { return route{http.MethodGet, path, auth.API, serve} }
	return []route{
		read(StatusPath, func(w http.ResponseWriter, r *http.Request) {
			writeJSON(w, http.StatusOK, a.readSnapshot(r.Context()).status)
		}),
		read(ViolationsPath, a.serveViolations),
		read(SearchPath, a.serveSearch),
		read(ExportPath, a.serveExport),
		read(HistoryPath, a.serveHistory),
		read(TrendPath, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, a.trend.trend()) }),
		read(ConstraintsPath+"{kind}/{name}", a.serveConstraint),
		read(ShardsPath, a.serveShards),
		read(OpenAPIPath, serveOpenAPI),
		{http.MethodPost, PreviewPath, auth.Preview, a.servePreview},
	}
}

// Register adds the page, and the API's routes, each behind the guard.
func (a *API) Register(mux *http.ServeMux, guard *auth.Guard) {
	for _, r := range a.routes() {
		mux.Handle(r.method+" "+r.path, guard.Require(func(*http.Request) string { return r.scope }, r.serve))
	}
	registerPage(mux, guard)
}
