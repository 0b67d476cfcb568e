package kube

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
)

// Write is a writer.Sender. It does not use controller-runtime's client, which repeats a request after a 429 or a 5xx with
// Retry-After. Such a repeat would skip the writer's rate limit, and its check that this process still leads.
func (c *Client) Write(ctx context.Context, write writer.Request) ([]byte, error) {
	method, contentType := http.MethodPost, "application/json"
	switch write.Verb {
	case writer.Patch:
		method, contentType = http.MethodPatch, string(types.MergePatchType)
	case writer.Delete:
		method = http.MethodDelete
	case writer.Create:
	}
	request := forResource(c.control.RESTClient().Verb(method), write.Resource, write.Namespace)
	if write.Verb != writer.Create {
		request.Name(write.Name)
	}
	if write.Subresource != "" {
		request.SubResource(write.Subresource)
	}
	if write.Verb != writer.Delete {
		request.Param("fieldManager", writer.Manager)
	}
	if write.DryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	result := request.SetHeader("Content-Type", contentType).Body(write.Body).MaxRetries(0).Do(ctx)
	body, _ := result.Raw()
	// Unlike the error from Raw, this one has the server's status reason and message.
	return body, result.Error()
}
