package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// ReviewToken returns the user that a token stands for, which is empty if the token
// is not valid, or is meant for none of the audiences. With no audience it must be
// meant for the API server.
func (c *Client) ReviewToken(ctx context.Context, token string, audiences []string) (string, error) {
	review := authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	body, err := json.Marshal(review)
	if err != nil {
		return "", err
	}
	reviewing, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	result := c.reviews.Post().AbsPath("/apis/authentication.k8s.io/v1/tokenreviews").
		SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body).Do(reviewing)
	switch err := result.Error(); {
	case MayBeBlocked(err):
		// An empty OPA that is a webhook stops reviews, and needs its bundle to let them through.
		return c.verifyToken(ctx, token, audiences)
	case LacksPermission(err):
		return "", fmt.Errorf(`cannot create tokenreviews: forbidden; add this rule to the ClusterRole: %s`,
			`{apiGroups: ["authentication.k8s.io"], resources: ["tokenreviews"], verbs: ["create"]}`)
	case err != nil:
		// The server's answer may quote the request.
		return "", fmt.Errorf("cannot create tokenreviews: %s", strings.ReplaceAll(err.Error(), token, "[token]"))
	}
	body, _ = result.Raw()
	if err := json.Unmarshal(body, &review); err != nil || !review.Status.Authenticated {
		return "", err
	}
	// An authenticator that knows nothing of audiences names none.
	if len(audiences) > 0 && len(review.Status.Audiences) == 0 {
		return "", nil
	}
	return review.Status.User.Username, nil
}
