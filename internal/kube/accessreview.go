package kube

import (
	"context"
	"encoding/json"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Allows asks whether a ServiceAccount may make a request. The zero account is the client's own user.
func (c *Client) Allows(ctx context.Context, account object.Key, request authorizationv1.ResourceAttributes) (bool, error) {
	resource, review := "selfsubjectaccessreviews", authorizationv1.SubjectAccessReview{}
	if review.Spec.ResourceAttributes = &request; account != (object.Key{}) {
		resource, review.Spec.User = "subjectaccessreviews", serviceaccount.MakeUsername(account.Namespace, account.Name)
		review.Spec.Groups = append(serviceaccount.MakeGroupNames(account.Namespace), user.AllAuthenticated)
	}
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	result := c.reviews.Post().AbsPath("/apis/authorization.k8s.io/v1", resource).Timeout(discoveryRefresh).
		SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return false, fmt.Errorf("cannot create %s: %w", resource, err)
	}
	body, _ = result.Raw()
	err = json.Unmarshal(body, &review)
	return review.Status.Allowed, err
}
