package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
)

// Route is how requests reach a pool, and with which token.
type Route struct {
	// Proxy is nil if requests go straight to the Client's Address.
	Proxy *Proxy
	// Token is nil without a token. It is called before each request, and may wait for a person to log in.
	// The Client's TokenFile overrides it.
	Token func(context.Context) (string, error)
	// Advice is added to the error if the pool does not accept the result of Token.
	Advice string
}

// Proxy is a server that passes requests on to a pool, and that takes the Authorization header for itself.
type Proxy struct {
	// Name describes the pool in messages.
	Name string
	// URL is that of the pool's root, on the proxy.
	URL       *url.URL
	Transport http.RoundTripper
	// Explain returns the error for a response that the proxy has written itself, and nil for any other.
	Explain func(code int, body []byte) error
}

// connection is a Route that is ready for requests.
type connection struct {
	Route
	// name is the pool's, and unreachable says what to check if it does not answer.
	name, unreachable string
	base              *url.URL
	http              *http.Client
	tokenHeader       string
}

// IsSet reports whether the user has said where a pool is.
func (c *Client) IsSet() bool { return c.Address != "" || c.Service != "" }

// login finds the pool if that has not been done, and gets the token for the next request. It must not run under the request's
// timeout, since it may wait for a person.
func (c *Client) login(ctx context.Context) (err error) {
	if c.connection == nil {
		if c.connection, err = c.connect(ctx); err != nil {
			return err
		}
	}
	if c.connection.Token != nil {
		c.token, err = c.connection.Token(ctx)
	}
	return err
}

func (c *Client) connect(ctx context.Context) (_ *connection, err error) {
	conn := &connection{}
	if c.FindRoute != nil {
		if conn.Route, err = c.FindRoute(ctx); err != nil {
			return nil, err
		}
	}
	if proxy := conn.Proxy; proxy != nil {
		conn.name, conn.unreachable, conn.base, conn.tokenHeader = proxy.Name, "through the API server", proxy.URL, auth.ProxiedHeader
		conn.http = &http.Client{Transport: proxy.Transport}
	} else if err := c.connectDirectly(conn); err != nil {
		return nil, err
	}
	if conn.Proxy != nil || conn.Token != nil {
		// A redirect could lead the user's Kubernetes credentials to a server that they have not chosen.
		conn.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	if c.TokenFile != "" {
		conn.Token, conn.Advice = c.readTokenFile, "--token-file"
	}
	conn.Advice = cmp.Or(conn.Advice, "--token-file, or --use-kube-token")
	return conn, nil
}

func (c *Client) connectDirectly(conn *connection) (err error) {
	conn.name, conn.unreachable, conn.tokenHeader = cmp.Or(c.Address, "http://"+DefaultAddress), "(--server)", "Authorization"
	if c.Address == "" {
		conn.unreachable = "(give --server, or --service for a pool in a cluster)"
	}
	if !strings.Contains(conn.name, "://") {
		conn.name = c.defaultScheme(conn.Token != nil) + "://" + conn.name
	}
	if conn.base, err = url.Parse(conn.name); err != nil || conn.base.Host == "" {
		return fmt.Errorf("--server must be a URL such as http://%s", DefaultAddress)
	}
	if conn.Token != nil && conn.base.Scheme != "https" && !auth.IsLoopback(conn.base.Hostname()) {
		return errors.New("--use-kube-token would send your Kubernetes token in the clear; write https:// in --server")
	}
	config, err := auth.ClientTLS(c.CAFile)
	if err != nil {
		return fmt.Errorf("--ca-file: %w", err)
	}
	conn.http = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config}}
	return nil
}

// defaultScheme is for an address without a scheme. It chooses https if a token would otherwise cross the network in the clear.
func (c *Client) defaultScheme(routeHasToken bool) string {
	host, _, _ := strings.Cut(c.Address, "/")
	if c.CAFile != "" || ((routeHasToken || c.TokenFile != "") && !auth.IsLoopback((&url.URL{Host: host}).Hostname())) {
		return "https"
	}
	return "http"
}

func (c *Client) readTokenFile(context.Context) (string, error) {
	token, err := auth.NewTokenFile(c.TokenFile).First()
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	return token, nil
}
