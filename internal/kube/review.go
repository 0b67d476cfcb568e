package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// newReviewClient uses a fixed REST mapping, so that a review does not depend on discovery.
func newReviewClient(config *rest.Config, transport http.RoundTripper) (client.Client, error) {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(authenticationv1.SchemeGroupVersion.WithKind("TokenReview"), meta.RESTScopeRoot)
	mapper.Add(authorizationv1.SchemeGroupVersion.WithKind("SubjectAccessReview"), meta.RESTScopeRoot)
	mapper.Add(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"), meta.RESTScopeRoot)
	config.ContentType = runtime.ContentTypeJSON
	httpClient := &http.Client{Transport: transport, Timeout: longTimeout}
	return client.New(config, client.Options{HTTPClient: httpClient, Mapper: mapper, Log: klog.Background()})
}

// ReviewToken returns the user that a token belongs to. That has no name if the token is invalid, or is for none of the
// audiences. With no audiences, the token must be for the API server.
func (c *Client) ReviewToken(ctx context.Context, token string, audiences []string) (nobody authenticationv1.UserInfo, _ error) {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	reviewCtx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	switch err := c.reviews.Create(reviewCtx, review); {
	case MayBeBlocked(err):
		// An OPA that is an admission webhook blocks TokenReviews until it has its bundle, and needs one to get the bundle.
		name, err := c.verifyToken(ctx, token, audiences)
		namespace, _, _ := serviceaccount.SplitUsername(name)
		return authenticationv1.UserInfo{Username: name, Groups: accountGroups(namespace)}, err
	case LacksPermission(err):
		// A server that is starting forbids everything.
		if err := c.ready(ctx); err != nil {
			return nobody, err
		}
		return nobody, fmt.Errorf(`cannot create tokenreviews: forbidden; add this rule to the ClusterRole: %s`,
			`{apiGroups: ["authentication.k8s.io"], resources: ["tokenreviews"], verbs: ["create"]}`)
	case err != nil:
		return nobody, fmt.Errorf("cannot create tokenreviews: %w", redactedError{cause: err, token: token})
	}
	// An authenticator that ignores audiences returns none, and has not checked ours.
	if !review.Status.Authenticated || (len(audiences) > 0 && len(review.Status.Audiences) == 0) {
		return nobody, nil
	}
	return review.Status.User, nil
}

func accountGroups(namespace string) []string {
	return append(serviceaccount.MakeGroupNames(namespace), user.AllAuthenticated)
}

// redactedError hides a token, since the server's error may quote the request.
type redactedError struct {
	cause error
	token string
}

func (e redactedError) Error() string { return strings.ReplaceAll(e.cause.Error(), e.token, "[token]") }
func (e redactedError) Unwrap() error { return e.cause }

// Allows asks whether a ServiceAccount may make a request. The zero account stands for the Client's own user.
func (c *Client) Allows(ctx context.Context, account object.Key, request authorizationv1.ResourceAttributes) (bool, error) {
	if account == (object.Key{}) {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &request}}
		if err := c.reviews.Create(ctx, review); err != nil {
			return false, fmt.Errorf("cannot create selfsubjectaccessreviews: %w", err)
		}
		return review.Status.Allowed, nil
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &request,
		User:               serviceaccount.MakeUsername(account.Namespace, account.Name),
		Groups:             accountGroups(account.Namespace),
	}}
	if err := c.reviews.Create(ctx, review); err != nil {
		return false, fmt.Errorf("cannot create subjectaccessreviews: %w", err)
	}
	return review.Status.Allowed, nil
}
