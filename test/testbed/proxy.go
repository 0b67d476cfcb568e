package testbed

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// ReverseProxy returns a handler that passes requests on to the API server, with a user's credentials.
func (k *Kube) ReverseProxy(user string) (http.Handler, error) {
	config, err := k.RESTConfig(user)
	if err != nil {
		return nil, err
	}
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: Loopback(k.Port)})
	server.ErrorLog = log.New(io.Discard, "", 0)
	server.FlushInterval = -1
	server.Transport, err = rest.TransportFor(config)
	return server, err
}

// Proxy serves an HTTP proxy to the API server until the test ends, and returns the path of a kubeconfig for it.
// The handler may pass a request on to the server, which receives it with the user's credentials.
func (k *Kube) Proxy(t testing.TB, user string, handle func(w http.ResponseWriter, r *http.Request, server http.Handler)) string {
	t.Helper()
	server, err := k.ReverseProxy(user)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, server) }))
	t.Cleanup(func() {
		_ = proxy.Config.Close()
		proxy.Close()
	})
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := WriteKubeconfig(kubeconfig, &clientcmdapi.Cluster{Server: proxy.URL}, ""); err != nil {
		t.Fatal(err)
	}
	return kubeconfig
}
