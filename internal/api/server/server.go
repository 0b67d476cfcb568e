package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	idleTimeout     = 2 * time.Minute
	shutdownTimeout = 2 * time.Second
)

// Check is one thing that a process needs in order to work.
type Check struct {
	Name string
	Err  func() error
}

// NewMux serves /healthz, /readyz and /metrics. /healthz says only that the process
// answers, so that an outage elsewhere never gets it restarted.
func NewMux(metrics prometheus.Gatherer, checks []Check) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		var body strings.Builder
		code := http.StatusOK
		for _, check := range checks {
			outcome := "ok"
			if err := check.Err(); err != nil {
				code, outcome = http.StatusServiceUnavailable, err.Error()
			}
			fmt.Fprintf(&body, "%s: %s\n", check.Name, outcome)
		}
		writeText(w, code, body.String())
	})
	return mux
}

// Options says how to answer on a listener.
type Options struct {
	Handler http.Handler
	Log     *slog.Logger
	// TLS and ConnContext may be nil.
	TLS         *tls.Config
	ConnContext func(context.Context, net.Conn) context.Context
}

// Serve answers requests until ctx ends, which also ends the long polls.
func Serve(ctx context.Context, listener net.Listener, options Options) error {
	server := &http.Server{
		Handler: withBodyDeadline(options.Handler), ReadHeaderTimeout: clientTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: options.ConnContext,
		ErrorLog: slog.NewLogLogger(options.Log.Handler(), slog.LevelDebug),
	}
	if listener = (writeTimeoutListener{listener}); options.TLS != nil {
		listener = tls.NewListener(listener, options.TLS)
	}
	stopped := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(stopped)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
	})
	defer stop()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	<-stopped
	return nil
}

func writeText(w http.ResponseWriter, code int, text string) {
	writeHeader(w, code, "text/plain; charset=utf-8")
	_, _ = w.Write([]byte(text))
}
