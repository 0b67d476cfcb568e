package kube

import (
	"strings"

	"k8s.io/client-go/rest"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Target says which objects to list or watch, and how much of each to keep.
type Target struct {
	object.Resource
	// Namespace is empty for all namespaces.
	Namespace                    string
	LabelSelector, FieldSelector string
	MetadataOnly                 bool
	// Mask holds the fields to keep. Nil keeps all. It must keep the name and the namespace.
	Mask *fieldmask.Mask
}

// Select returns the Target for a selection, without applying its field filter. It leaves out the Events and Reports
// that the pool has created: they are made from findings, so findings on them would never end.
func Select(resource object.Resource, selection object.Selection) Target {
	labels := selection.LabelSelector
	if isEvent(resource) || resource.Group == "openreports.io" || resource.Group == "wgpolicyk8s.io" {
		labels = strings.TrimPrefix(labels+","+writer.OwnerLabel+"!="+writer.Manager, ",")
	}
	return Target{Resource: resource, Namespace: selection.Namespace, LabelSelector: labels, FieldSelector: selection.FieldSelector}
}

// OwnedObjects selects the objects that the pool has created.
func OwnedObjects(resource object.Resource) Target {
	return Target{Resource: resource, LabelSelector: writer.OwnerLabel + "=" + writer.Manager}
}

func (t Target) needsOnlyMetadata() bool {
	return t.MetadataOnly || t.Mask.OnlyHasFields("apiVersion", "kind", "metadata")
}

// request begins a list or a watch. metadataKind is the kind to ask for if the metadata is enough.
func (t Target) request(client rest.Interface, metadataKind string) *rest.Request {
	request := forResource(client.Get(), t.Resource, t.Namespace)
	if t.needsOnlyMetadata() {
		request.SetHeader("Accept", "application/json;as="+metadataKind+";g=meta.k8s.io;v=v1,application/json")
	}
	if t.LabelSelector != "" {
		request.Param("labelSelector", t.LabelSelector)
	}
	if t.FieldSelector != "" {
		request.Param("fieldSelector", t.FieldSelector)
	}
	return request
}

// forResource points a request at a resource's collection, and asks for JSON.
func forResource(request *rest.Request, resource object.Resource, namespace string) *rest.Request {
	root := "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	return request.AbsPath(root, resource.Group, resource.Version).
		NamespaceIfScoped(namespace, namespace != "").
		Resource(resource.Plural).
		SetHeader("Accept", "application/json")
}

func isEvent(resource object.Resource) bool {
	return resource.Kind.Kind == "Event" && (resource.Group == "" || resource.Group == "events.k8s.io")
}
