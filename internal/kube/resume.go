package kube

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// canResume reports whether a watch that was interrupted may go on from a version. A server that is back from a backup
// accepts a watch from a version that it has never had, and then sends nothing. So the server must answer at once, which
// shows that it was not away, and must be at that version or past it.
func (c *Client) canResume(ctx context.Context, target Target, version string) bool {
	// Watches are interrupted together, and one small kind answers for them all.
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
	answered := c.versions.DoChan(target.Name()+"/"+target.Namespace, func() (any, error) {
		// The answer is shared, so one caller's end must not fail the others.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
		defer cancel()
		body, err := newRequest(c.control.RESTClient(), target, "PartialObjectMetadataList").Param("limit", "1").MaxRetries(0).Do(ctx).Raw()
		var list metav1.PartialObjectMetadataList
		if err == nil {
			err = json.Unmarshal(body, &list)
		}
		return list.ResourceVersion, err
	})
	select {
	case answer := <-answered:
		version, _ := answer.Val.(string)
		return version, answer.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
