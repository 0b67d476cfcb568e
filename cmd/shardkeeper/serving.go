package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/api/server"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/bundle"
)

const defaultAddress = "127.0.0.1:8080"

// servingFlags say where to serve, and to whom.
type servingFlags struct {
	listen, certFile, keyFile string
	grants, audiences         []string
	unauthenticated           bool
	healthEndpoint            string
}

func (f *servingFlags) registerListener(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "listen", defaultAddress, "the `address` to serve on")
	flags.StringVar(&f.certFile, "tls-cert-file", "", "a PEM `file` with the certificate to serve with; it is reloaded when it changes")
	flags.StringVar(&f.keyFile, "tls-key-file", "", "a PEM `file` with its key")
}

func (f *servingFlags) registerAccess(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.grants, "grant", nil, "who may do what: api=WHO, preview=WHO or bundle:NAME=WHO, with WHO as token-file:PATH or serviceaccount:NAMESPACE/NAME")
	flags.StringSliceVar(&f.audiences, "token-audience", nil, "audiences that ServiceAccount tokens may be for (default: the API server's)")
	flags.BoolVar(&f.unauthenticated, "allow-unauthenticated", false, "serve findings and bundles with no --grant beyond loopback, or under any Host")
}

func (f *servingFlags) registerHealth(flags *pflag.FlagSet) {
	flags.StringVar(&f.healthEndpoint, "health-endpoint", "", "an `address` for /health, /ready and /metrics alone, without TLS")
}

// guard checks that each grant names something. views is nil when there are no bundles.
func (f *servingFlags) guard(p *process, views []replication.View) (*auth.Guard, error) {
	if len(f.grants) > 0 && f.unauthenticated {
		return nil, errors.New("give --grant or --allow-unauthenticated, not both")
	}
	grants := make([]auth.Grant, len(f.grants))
	for i, text := range f.grants {
		var err error
		if grants[i], err = auth.ParseGrant(text); err != nil {
			return nil, err
		}
		name, isBundle := strings.CutPrefix(grants[i].Scope, auth.Bundle(""))
		if isBundle && name != "*" && !slices.ContainsFunc(views, func(v replication.View) bool { return v.Name == name }) {
			return nil, fmt.Errorf("--grant: there is no bundle named %s", name)
		}
	}
	guard := auth.NewGuard(grants, func(ctx context.Context, token string) (string, error) {
		user, err := p.cluster.ReviewToken(ctx, token, f.audiences)
		p.reviewErrors.Set(p.log, "checking ServiceAccount tokens", err)
		return user, err
	})
	// With neither that flag nor a grant, serve insists on loopback.
	guard.LocalPreviews = !f.unauthenticated
	return guard, nil
}

// serve adds the main listener. servesData says whether the handler has more than health and metrics.
func (f *servingFlags) serve(ctx context.Context, p *process, handler http.Handler, servesData bool) error {
	var secure *tls.Config
	if f.certFile+f.keyFile != "" {
		var err error
		if secure, err = auth.ServerTLS(f.certFile, f.keyFile, p.log); err != nil {
			return fmt.Errorf("--tls-cert-file and --tls-key-file: %w", err)
		}
	}
	address, err := net.ResolveTCPAddr("tcp", f.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	switch exposed := servesData && !address.IP.IsLoopback(); {
	case exposed && len(f.grants) == 0 && !f.unauthenticated:
		return fmt.Errorf("--listen %s would serve the cluster's data beyond loopback to anyone; give --grant, or --allow-unauthenticated", f.listen)
	case exposed && len(f.grants) > 0 && secure == nil:
		p.log.Warn("tokens and data will cross the network in the clear; see --tls-cert-file")
	}
	options := server.Options{Handler: f.protect(handler, f.listen, address), TLS: secure, ConnContext: bundle.ConnContext}
	return p.listen(ctx, "--listen", address.String(), "serving", options)
}

// protect keeps web pages from a listener on loopback, unless the settings say who may read.
func (f *servingFlags) protect(handler http.Handler, listen string, address *net.TCPAddr) http.Handler {
	if address.IP.IsLoopback() && len(f.grants) == 0 && !f.unauthenticated {
		host, _, _ := net.SplitHostPort(listen)
		handler = auth.LocalOnly(handler, host)
	}
	return auth.RefuseCrossOrigin(handler)
}

// serveHealth adds the listener of --health-endpoint.
func (f *servingFlags) serveHealth(ctx context.Context, p *process, x *replicator) error {
	if f.healthEndpoint == "" {
		return nil
	}
	mux := server.NewMux(p.metrics, p.checks)
	for route, holds := range map[string]func() bool{"GET /health": x.healthy, "GET /ready": x.whole} {
		mux.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) {
			if !holds() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
	}
	address, err := net.ResolveTCPAddr("tcp", f.healthEndpoint)
	if err != nil {
		return fmt.Errorf("--health-endpoint: %w", err)
	}
	options := server.Options{Handler: f.protect(mux, f.healthEndpoint, address)}
	return p.listen(ctx, "--health-endpoint", address.String(), "answering health checks", options)
}
