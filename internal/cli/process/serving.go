package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/bundle"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Serving says where a process listens, and who may read from it.
type Serving struct {
	Listen, HealthEndpoint string
	CertFile, KeyFile      string
	// Grants holds the values of --grant, and Audiences those that a ServiceAccount's token may have.
	Grants, Audiences    []string
	AllowUnauthenticated bool
}

// NewGuard parses the grants. It fails if one names a bundle that is not among views.
func (p *Process) NewGuard(s Serving, views []replication.View) (*auth.Guard, error) {
	if len(s.Grants) > 0 && s.AllowUnauthenticated {
		return nil, errors.New("give --grant or --allow-unauthenticated, not both")
	}
	grants := make([]auth.Grant, len(s.Grants))
	for i, text := range s.Grants {
		var err error
		if grants[i], err = auth.ParseGrant(text); err != nil {
			return nil, err
		}
		name, isBundle := strings.CutPrefix(grants[i].Scope, auth.Bundle(""))
		if isBundle && name != "*" && !slices.ContainsFunc(views, func(v replication.View) bool { return v.Name == name }) {
			return nil, fmt.Errorf("--grant: there is no bundle named %s", name)
		}
	}
	var reviewErrors loop.ErrorTracker
	review := func(ctx context.Context, token string, audiences []string) (auth.User, error) {
		user, err := p.Cluster.ReviewToken(ctx, token, audiences)
		reviewErrors.Set(p.Log, "checking ServiceAccount tokens", err)
		if kube.IsOutage(err) {
			return auth.User{}, fmt.Errorf("%w: %w", auth.ErrOutage, err)
		}
		return user, err
	}
	guard := auth.NewGuard(grants, func(ctx context.Context, token string) (auth.User, error) { return review(ctx, token, s.Audiences) })
	if slices.Contains(s.Grants, auth.RBACGrant) {
		access, err := p.newAccessReview()
		if err != nil {
			return nil, err
		}
		guard.EnableRBAC(func(ctx context.Context, token string) (auth.User, error) {
			// A person's token is for the API server, whatever --token-audience asks of ServiceAccounts.
			user, err := review(ctx, token, nil)
			if user.Username == "" && err == nil && len(s.Audiences) > 0 {
				return review(ctx, token, s.Audiences)
			}
			return user, err
		}, access)
	}
	// Without that flag or a grant, Serve accepts only a loopback address.
	guard.LocalPreviews = !s.AllowUnauthenticated
	return guard, nil
}

func (p *Process) newAccessReview() (auth.AccessReview, error) {
	reviewer, err := p.Cluster.NewAccessReviewer()
	var errs loop.ErrorTracker
	return func(ctx context.Context, user auth.User, access auth.Access) (bool, error) {
		allowed, err := reviewer.MayList(ctx, user, access.Resource, access.Namespace)
		errs.Set(p.Log, "checking permissions for --grant "+auth.RBACGrant, err)
		return allowed, err
	}, err
}

// Serve adds the main listener. servesData says that the handler has more routes than those of NewMux.
func (p *Process) Serve(ctx context.Context, s Serving, handler http.Handler, servesData bool) (err error) {
	server := &http.Server{ConnContext: bundle.ConnContext}
	if s.CertFile+s.KeyFile != "" {
		if server.TLSConfig, err = p.watchCertificate(s.CertFile, s.KeyFile); err != nil {
			return fmt.Errorf("--tls-cert-file and --tls-key-file: %w", err)
		}
	}
	address, err := net.ResolveTCPAddr("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	switch exposed := servesData && !address.IP.IsLoopback(); {
	case exposed && s.loopbackOnly():
		return fmt.Errorf(
			"--listen %s would serve the cluster's data beyond loopback to anyone; give --grant, or --allow-unauthenticated", s.Listen)
	case exposed && len(s.Grants) > 0 && server.TLSConfig == nil:
		p.Log.Warn("tokens and data will cross the network in the clear; see --tls-cert-file")
	}
	server.Handler = s.protect(handler, s.Listen, address)
	if err := p.listen(ctx, address, "serving", server); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	return nil
}

// loopbackOnly reports whether the settings leave open who may read, so that only this machine's users may.
func (s Serving) loopbackOnly() bool { return len(s.Grants) == 0 && !s.AllowUnauthenticated }

// protect keeps other web sites from using a visitor's browser to reach a listener.
func (s Serving) protect(handler http.Handler, listen string, address *net.TCPAddr) http.Handler {
	if address.IP.IsLoopback() && s.loopbackOnly() {
		host, _, _ := net.SplitHostPort(listen)
		handler = auth.LocalOnly(handler, host)
	}
	return auth.RefuseCrossOrigin(handler)
}
