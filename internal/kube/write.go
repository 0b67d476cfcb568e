package kube

import (
	"context"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// writeTimeout leaves room for admission webhooks.
const writeTimeout = 30 * time.Second

// Write is a writer.Sender. It neither waits nor retries, which is the writer's business.
func (c *Client) Write(ctx context.Context, write writer.Request) ([]byte, error) {
	method, contentType := http.MethodPost, "application/json"
	switch write.Verb {
	case writer.Patch:
		method, contentType = http.MethodPatch, string(types.MergePatchType)
	case writer.Delete:
		method = http.MethodDelete
	case writer.Create:
	}
	request := c.control.RESTClient().Verb(method).AbsPath("/apis", write.Resource.Group, write.Resource.Version)
	if write.Resource.Group == "" {
		request.AbsPath("/api", write.Resource.Version)
	}
	request.NamespaceIfScoped(write.Namespace, write.Namespace != "").Resource(write.Resource.Plural)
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
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	result := request.SetHeader("Content-Type", contentType).SetHeader("Accept", "application/json").Body(write.Body).MaxRetries(0).Do(ctx)
	body, _ := result.Raw()
	// Unlike Raw's, this error has the server's reason in it.
	return body, result.Error()
}

// OwnedObjects selects the objects that the pool has created.
func OwnedObjects(resource object.Resource) Target {
	return Target{Resource: resource, LabelSelector: writer.OwnerLabel + "=" + writer.Manager}
}

// excludeOwned adds to a label selector, to leave out the pool's Events and Reports. They
// are made from findings, so findings on them would never end.
func excludeOwned(resource object.Resource, labels string) string {
	isEvent := resource.Kind.Kind == "Event" && (resource.Group == "" || resource.Group == "events.k8s.io")
	if !isEvent && resource.Group != "openreports.io" && resource.Group != "wgpolicyk8s.io" {
		return labels
	}
	return strings.TrimPrefix(labels+","+writer.OwnerLabel+"!="+writer.Manager, ",")
}
