package auth

import (
	"net"
	"net/http"
	"net/url"
	"strings"
)

// LocalOnly protects a server on loopback that asks for no token from DNS rebinding. Any web site can point its own name at
// 127.0.0.1, but the browser then sends that name as the Host. listenHost is one more name to accept.
func LocalOnly(next http.Handler, listenHost string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if !IsLoopback(host) && !strings.EqualFold(host, listenHost) {
			refuse(w, http.StatusForbidden, "the Host is not a name of loopback; behind a proxy, give --grant or --allow-unauthenticated")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// IsLoopback reports whether a host can only mean this machine. It does no DNS lookup.
func IsLoopback(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}

// RefuseCrossOrigin prevents CSRF: another site's page can send a POST even though it cannot read the response.
func RefuseCrossOrigin(next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	protection.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "a page of another site may not post here")
	}))
	return protection.Handler(next)
}
