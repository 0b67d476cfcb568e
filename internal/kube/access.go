package kube

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// accessReviewQPS is far above --kube-api-qps, since one page can need a review for each namespace. Reviews never reach etcd.
const accessReviewQPS = 500

// AccessReviewer asks what other users may list. It has its own rate limit, so that it cannot delay the review of a token.
type AccessReviewer struct{ reviews client.Client }

// NewAccessReviewer sends no request.
func (c *Client) NewAccessReviewer() (*AccessReviewer, error) {
	config := rest.CopyConfig(c.config)
	config.QPS, config.Burst = accessReviewQPS, accessReviewQPS
	reviews, err := newReviewClient(config, c.http.Transport)
	return &AccessReviewer{reviews}, err
}

// MayList reports whether a user may list a resource in a namespace, or with an empty one in the whole cluster.
func (a *AccessReviewer) MayList(
	ctx context.Context, user authenticationv1.UserInfo, resource schema.GroupResource, namespace string,
) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "list", Group: resource.Group, Resource: resource.Resource, Namespace: namespace,
		},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	switch err := a.reviews.Create(ctx, review); {
	case LacksPermission(err):
		return false, fmt.Errorf("cannot create subjectaccessreviews: forbidden; add this rule to the ClusterRole: %s",
			`{apiGroups: ["authorization.k8s.io"], resources: ["subjectaccessreviews"], verbs: ["create"]}`)
	case err != nil:
		return false, fmt.Errorf("cannot create subjectaccessreviews: %w", err)
	}
	return review.Status.Allowed, nil
}
