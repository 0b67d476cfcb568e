package testbed

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Proxy puts an HTTP proxy in front of the API server until the test ends, and returns a kubeconfig that leads
// through it. The handler may pass a request on to the server, which takes it for the user's.
func (k *Kube) Proxy(t testing.TB, user string, handle func(w http.ResponseWriter, r *http.Request, server http.Handler)) string {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", k.Kubeconfig(user))
	if err != nil {
		t.Fatal(err)
	}
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: Loopback(k.Port)})
	server.ErrorLog, server.FlushInterval = log.New(io.Discard, "", 0), -1
	if server.Transport, err = rest.TransportFor(config); err != nil {
		t.Fatal(err)
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, server) }))
	t.Cleanup(func() {
		_ = proxy.Config.Close()
		proxy.Close()
	})
	kubeconfig, err := k.sandbox.Write("kubeconfig-"+proxy.Listener.Addr().String(), fmt.Appendf(nil,
		"clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c", proxy.URL))
	if err != nil {
		t.Fatal(err)
	}
	return kubeconfig
}
