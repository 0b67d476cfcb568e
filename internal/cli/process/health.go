package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
)

type readinessCheck struct {
	name  string
	check func() error
}

// AddReadinessCheck makes /readyz fail while check returns an error.
func (p *Process) AddReadinessCheck(name string, check func() error) {
	p.checks = append(p.checks, readinessCheck{name: name, check: check})
}

// NewMux returns a mux with /metrics, /healthz and /readyz. /healthz checks nothing, so that an outage of Redis or the API
// server never makes the kubelet restart us.
func (p *Process) NewMux() *http.ServeMux { return p.NewGuardedMux(auth.NewGuard(nil, nil)) }

// NewGuardedMux is NewMux for the API's listener.
func (p *Process) NewGuardedMux(guard *auth.Guard) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", guard.HideFromViewers(promhttp.HandlerFor(p.Metrics, promhttp.HandlerOpts{})))
	mux.Handle("GET /healthz", probeHeaders(healthz.CheckHandler{Checker: healthz.Ping}))
	mux.Handle("GET /readyz", probeHeaders(http.HandlerFunc(p.serveReadiness)))
	return mux
}

// serveReadiness stands in for healthz.Handler, which withholds the reason of a failure and answers 500 instead of 503.
func (p *Process) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	var body strings.Builder
	code := http.StatusOK
	for _, c := range p.checks {
		result := "ok"
		if err := c.check(); err != nil {
			code, result = http.StatusServiceUnavailable, err.Error()
		}
		fmt.Fprintf(&body, "%s: %s\n", c.name, result)
	}
	w.WriteHeader(code)
	fmt.Fprint(w, body.String())
}

func probeHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// ServeHealth adds the listener of --health-endpoint, if there is one. It has the routes of NewMux, and kube-mgmt's /health
// and /ready, which answer 500 while their function returns false.
func (p *Process) ServeHealth(ctx context.Context, s Serving, healthy, ready func() bool) error {
	if s.HealthEndpoint == "" {
		return nil
	}
	mux := p.NewMux()
	for pattern, passes := range map[string]func() bool{"GET /health": healthy, "GET /ready": ready} {
		mux.Handle(pattern, healthz.CheckHandler{Checker: func(*http.Request) error {
			if !passes() {
				return errors.New("the OPA is not known to have its policies and data")
			}
			return nil
		}})
	}
	address, err := net.ResolveTCPAddr("tcp", s.HealthEndpoint)
	if err == nil {
		err = p.listen(ctx, address, "answering health checks", &http.Server{Handler: s.protect(mux, s.HealthEndpoint, address)})
	}
	if err != nil {
		return fmt.Errorf("--health-endpoint: %w", err)
	}
	return nil
}
