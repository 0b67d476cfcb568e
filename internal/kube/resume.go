package kube

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// canResume reports whether an interrupted watch may continue from a resourceVersion. A server that was restored from a
// backup accepts a watch from a version that it has never reached, and then sends nothing. So the server must answer on
// the first attempt, which shows that it was not down, and must be at that version or later.
func (c *Client) canResume(ctx context.Context, target Target, version string) bool {
	// Watches are usually interrupted together, and asking about the same small kind lets them share one request.
	current, err := c.currentVersion(ctx, Target{Resource: object.Namespaces()})
	if apierrors.IsForbidden(err) {
		current, err = c.currentVersion(ctx, Target{Resource: target.Resource, Namespace: target.Namespace})
	}
	if err != nil {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(current, version)
	return err == nil && order >= 0
}

func (c *Client) currentVersion(ctx context.Context, target Target) (string, error) {
	target.MetadataOnly = true
	results := c.versions.DoChan(target.Name()+"/"+target.Namespace, func() (any, error) {
		// The request is shared, so cancelling one caller must not fail the others.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
		defer cancel()
		body, err := target.listRequest(c.control.RESTClient(), 1).MaxRetries(0).Do(ctx).Raw()
		var list metav1.PartialObjectMetadataList
		if err == nil {
			err = json.Unmarshal(body, &list)
		}
		return list.ResourceVersion, err
	})
	select {
	case result := <-results:
		version, _ := result.Val.(string)
		return version, result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
