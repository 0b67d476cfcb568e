package chaos

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// apiProxy sits between the pool and the API server. It injects the errors that a real server returns only under
// load, or after minutes.
type apiProxy struct {
	*httptest.Server
	kubeconfig string

	throttling, expiringWatches, expiringTokens, stallingLists atomic.Bool
	// failing is nil unless some lists and watches fail.
	failing atomic.Pointer[readFailure]
	// watches maps the request of each open watch to its context.CancelFunc.
	watches sync.Map
}

// readFailure fails the lists and watches whose path has a suffix. With no error, their connection is cut.
type readFailure struct {
	suffix string
	err    *apierrors.StatusError
}

func startAPIProxy(sandbox *testbed.Sandbox, kube *testbed.Kube) (*apiProxy, error) {
	direct, err := clientcmd.BuildConfigFromFlags("", kube.Kubeconfig(testbed.Limited))
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: testbed.Loopback(kube.Port)})
	if proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(direct)); err != nil {
		return nil, err
	}
	proxy.FlushInterval = -1
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }

	g := &apiProxy{kubeconfig: filepath.Join(sandbox.Dir, "gateway.kubeconfig")}
	g.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.serve(w, r, proxy) }))
	g.EnableHTTP2 = true
	g.Config.ErrorLog = proxy.ErrorLog
	g.StartTLS()

	config, err := clientcmd.LoadFromFile(kube.Kubeconfig(testbed.Limited))
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = g.URL
		cluster.CertificateAuthority = ""
		cluster.CertificateAuthorityData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.Certificate().Raw})
	}
	return g, clientcmd.WriteToFile(*config, g.kubeconfig)
}

func (p *apiProxy) serve(w http.ResponseWriter, r *http.Request, server http.Handler) {
	query := r.URL.Query()
	isWatch := query.Get("watch") == "true"
	switch failing := p.failing.Load(); {
	case failing != nil && (isWatch || query.Has("limit")) && strings.HasSuffix(r.URL.Path, failing.suffix):
		if failing.err == nil {
			panic(http.ErrAbortHandler)
		}
		refuse(w, failing.err)
	case p.throttling.Load():
		w.Header().Set("Retry-After", "1")
		refuse(w, apierrors.NewTooManyRequests("Too many requests, please try again later.", 1))
	case p.expiringTokens.Load() && query.Get("continue") != "":
		refuse(w, apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result."))
	case p.expiringWatches.Load() && isWatch:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct {
			Type   string        `json:"type"`
			Object metav1.Status `json:"object"`
		}{"ERROR", statusOf(apierrors.NewResourceExpired("too old resource version"))})
	case isWatch:
		ctx, end := context.WithCancel(r.Context())
		defer end()
		p.watches.Store(r, end)
		defer p.watches.Delete(r)
		server.ServeHTTP(w, r.WithContext(ctx))
	default:
		for p.stallingLists.Load() && query.Has("limit") && r.Context().Err() == nil {
			loop.Sleep(r.Context(), pollInterval)
		}
		server.ServeHTTP(w, r)
	}
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(err.Status().Code))
	_ = json.NewEncoder(w).Encode(statusOf(err))
}

func (p *apiProxy) endWatches() {
	p.watches.Range(func(_, end any) bool {
		end.(context.CancelFunc)()
		return true
	})
}

func (p *apiProxy) close() {
	p.CloseClientConnections()
	p.Close()
}
