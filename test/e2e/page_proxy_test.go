package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
)

// The paths under which a pageProxy serves its backend.
const pagePrefix, otherPagePrefix = "/tools/audit", "/tools/other"

// pageProxy serves a page as an Ingress does: with TLS and HTTP/2, and under a path prefix. It gives the page one address across
// restarts, and can leave a request unanswered.
type pageProxy struct {
	// url ends in pagePrefix.
	url     string
	backend atomic.Pointer[member]
	// stall is the path of the next request that gets no answer.
	stall atomic.Pointer[string]
}

// newPageProxy fails the test if the page requests anything outside its prefix.
func newPageProxy(t testing.TB, backend *member) *pageProxy {
	f := &pageProxy{}
	f.backend.Store(backend)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			target, _ := url.Parse(f.backend.Load().url)
			r.SetURL(target)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	forward := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path := f.stall.Load(); path != nil && *path == r.URL.Path && f.stall.CompareAndSwap(path, nil) {
			<-r.Context().Done()
			return
		}
		proxy.ServeHTTP(w, r)
	})
	mux := http.NewServeMux()
	for _, prefix := range []string{pagePrefix, otherPagePrefix} {
		mux.Handle(prefix+"/", http.StripPrefix(prefix, forward))
	}
	mux.Handle("/favicon.ico", http.NotFoundHandler())
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s is outside the proxy's prefix", r.URL) })
	listener := httptest.NewUnstartedServer(mux)
	listener.EnableHTTP2 = true
	listener.StartTLS()
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	f.url = listener.URL + pagePrefix
	return f
}
