package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jwt"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// verifyToken replaces a TokenReview for a ServiceAccount's token. It only reads, so admission cannot block it.
// The token must be signed with one of the cluster's keys. With no audiences, the API server must also accept it.
func (c *Client) verifyToken(ctx context.Context, token string, audiences []string) (string, error) {
	published, err := c.getOpenID(ctx, "/openid/v1/jwks")
	if err != nil {
		return "", err
	}
	keys, err := jwk.Parse(published)
	if err != nil {
		return "", fmt.Errorf("the cluster's signing keys cannot be read: %w", err)
	}
	claims, err := jwt.ParseString(token, jwt.WithKeySet(keys))
	if err != nil {
		return "", nil //nolint:nilerr // An invalid token is not a failure, and the error could quote it.
	}
	var valid bool
	if len(audiences) == 0 {
		valid, err = c.authenticates(ctx, token)
	} else {
		valid, err = c.isIssuedFor(ctx, claims, audiences)
	}
	if !valid || err != nil {
		return "", err
	}
	user, _ := claims.Subject()
	return user, nil
}

// authenticates makes a request with the token. The server checks its audience, and that its account and Pod still exist.
func (c *Client) authenticates(ctx context.Context, token string) (bool, error) {
	config := rest.AnonymousClientConfig(c.config)
	config.BearerToken, config.Timeout = token, shortTimeout
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return false, err
	}
	err = client.RESTClient().Get().AbsPath("/api").MaxRetries(0).Do(ctx).Error()
	switch {
	case apierrors.IsUnauthorized(err):
		return false, nil
	case apierrors.IsForbidden(err):
		return true, nil
	}
	return err == nil, err
}

// isIssuedFor checks a token that is not for the API server, which therefore cannot say whether it has been revoked.
// So the token must have an expiry.
func (c *Client) isIssuedFor(ctx context.Context, claims jwt.Token, audiences []string) (bool, error) {
	published, err := c.getOpenID(ctx, "/.well-known/openid-configuration")
	var provider struct{ Issuer string }
	if err == nil {
		err = json.Unmarshal(published, &provider)
	}
	issuer, _ := claims.Issuer()
	named, _ := claims.Audience()
	_, expires := claims.Expiration()
	isWanted := func(audience string) bool { return slices.Contains(audiences, audience) }
	return issuer == provider.Issuer && expires && slices.ContainsFunc(named, isWanted), err
}

func (c *Client) getOpenID(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	body, err := c.openID.Get().AbsPath(path).SetHeader("Accept", "*/*").Do(ctx).Raw()
	if err != nil {
		return nil, fmt.Errorf("cannot get %s: %w", path, err)
	}
	return body, nil
}
