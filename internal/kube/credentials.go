package kube

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// BearerToken logs in, and returns the token with which the API server knows the kubeconfig's user. It sends nothing to that
// server. The token is empty for a user who has a client certificate, or who impersonates another.
func (c *Client) BearerToken(ctx context.Context) (string, error) {
	if err := c.Login(ctx); err != nil || c.config.Impersonate.UserName != "" {
		return "", err
	}
	// Only client-go's wrappers know the token of a plugin or a provider, and they tell it only by adding it to a request.
	wrappers, err := rest.HTTPWrappersForConfig(c.config, roundTripFunc(func(request *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: request.Header, Body: http.NoBody}, nil
	}))
	if err != nil {
		return "", err
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	echo, err := c.login.wrap(wrappers).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer echo.Body.Close()
	if token, isBearer := strings.CutPrefix(echo.Header.Get("Authorization"), "Bearer "); isBearer {
		return token, nil
	}
	return "", nil
}

// Transport returns the API server's URL, and a transport that adds the kubeconfig's credentials to any request. It sets no
// timeout. Callers must not follow redirects, which would take the credentials elsewhere.
func (c *Client) Transport() (*url.URL, http.RoundTripper, error) {
	server, _, err := rest.DefaultServerUrlFor(c.config)
	if err != nil {
		return nil, nil, err
	}
	transport, err := rest.TransportFor(c.config)
	return server, c.login.wrap(transport), err
}

// Contexts returns the names of a kubeconfig's contexts, or none if it cannot be read. An empty path means the usual places.
func Contexts(kubeconfig string) []string {
	loaded, err := loadingRules(kubeconfig).Load()
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(loaded.Contexts))
}

func loadingRules(kubeconfig string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil
	return rules
}
