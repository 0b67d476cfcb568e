package server

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
)

//go:embed page openapi.yaml
var files embed.FS

// contentPolicy stops the page from loading anything from another origin, and from turning any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// registerPage serves the page's files without a token. They hold no data, and a browser has no token until the page has
// asked the user for one. A caller that lacks the api grant gets index.html with the status 401.
func registerPage(mux *http.ServeMux, guard *auth.Guard) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		code := http.StatusOK
		if !guard.AllowsAPI(r) {
			code = http.StatusUnauthorized
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		serveFile(w, code, "page/index.html", "text/html; charset=utf-8")
	})
	for extension, contentType := range map[string]string{"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"} {
		names, _ := fs.Glob(files, "page/*."+extension)
		for _, name := range names {
			mux.HandleFunc("GET /"+name, func(w http.ResponseWriter, _ *http.Request) {
				serveFile(w, http.StatusOK, name, contentType+"; charset=utf-8")
			})
		}
	}
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) {
	serveFile(w, http.StatusOK, "openapi.yaml", "application/yaml")
}

func serveFile(w http.ResponseWriter, code int, name, contentType string) {
	content, _ := files.ReadFile(name)
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Referrer-Policy", "no-referrer")
	writeHeader(w, code, contentType)
	_, _ = w.Write(content)
}
