package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sync/singleflight"
	"k8s.io/client-go/rest"

	// These are the auth providers that kubectl has: oidc, and those that only name the plugin that has replaced them.
	_ "k8s.io/client-go/plugin/pkg/client/auth"
)

var errLoginPending = errors.New("the kubeconfig's credential plugin has not finished")

// login gets the credentials of a kubeconfig that has a credential plugin or an auth provider.
//
// client-go does that inside a request, and ignores the request's context meanwhile. So the time that a person takes to log in
// would count against the request's timeout, and a plugin that hangs would block even the probe that should report it.
type login struct {
	// wrappers is client-go's chain of authentication, with no connection behind it. It shares its credentials with the real one.
	wrappers http.RoundTripper
	running  singleflight.Group
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// newLogin returns nil if the credentials are in the kubeconfig, or in files.
func newLogin(config *rest.Config) (_ *login, err error) {
	if config.ExecProvider == nil && config.AuthProvider == nil {
		return nil, nil
	}
	l := &login{}
	l.wrappers, err = rest.HTTPWrappersForConfig(config, roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}))
	return l, err
}

// Login waits for the kubeconfig's credential plugin, which may ask a person. A command calls it before its first request,
// because requests have timeouts. It sends nothing to the API server.
func (c *Client) Login(ctx context.Context) error { return c.login.wait(ctx) }

// wait returns at once while the last credentials are valid.
func (l *login) wait(ctx context.Context) error {
	if l == nil {
		return nil
	}
	results := l.running.DoChan("", func() (any, error) {
		request, _ := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodGet, "/", nil)
		response, err := l.wrappers.RoundTrip(request)
		if err != nil {
			return nil, fmt.Errorf("cannot log in as the kubeconfig's user: %w", err)
		}
		return nil, response.Body.Close()
	})
	select {
	case result := <-results:
		return result.Err
	case <-ctx.Done():
		return errLoginPending
	}
}

// wrap returns a transport that logs in first, and always returns when its request's context ends.
func (l *login) wrap(next http.RoundTripper) http.RoundTripper {
	if l == nil {
		return next
	}
	return roundTripFunc(func(request *http.Request) (*http.Response, error) {
		ctx := request.Context()
		if err := l.wait(ctx); err != nil {
			return nil, err
		}
		// next may run the plugin again: after a 401, or if the credentials have just expired.
		type result struct {
			response *http.Response
			err      error
		}
		results := make(chan result)
		go func() {
			response, err := next.RoundTrip(request)
			select {
			case results <- result{response, err}:
			case <-ctx.Done():
				if err == nil {
					_ = response.Body.Close()
				}
			}
		}()
		select {
		case r := <-results:
			return r.response, r.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}
