package testbed

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// concurrentLoads is enough to keep the API server busy while it waits for etcd.
const concurrentLoads = 32

// Load creates many objects quickly, Namespaces and CRDs first. A status follows in
// a second request, as from a kubelet. An object that exists is left alone.
func (k *Kube) Load(ctx context.Context, objects []json.RawMessage) error {
	var foundations, others []json.RawMessage
	for _, o := range objects {
		if slices.Contains([]string{"Namespace", "CustomResourceDefinition"}, KindOf(o).Kind) {
			foundations = append(foundations, o)
		} else {
			others = append(others, o)
		}
	}
	if err := k.createAll(ctx, foundations); err != nil {
		return err
	}
	return k.createAll(ctx, others)
}

// KindOf reads an object's kind without decoding the rest.
func KindOf(o json.RawMessage) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(gjson.GetBytes(o, "apiVersion").Str, gjson.GetBytes(o, "kind").Str)
}

func (k *Kube) createAll(ctx context.Context, objects []json.RawMessage) error {
	mappings := map[schema.GroupVersionKind]*meta.RESTMapping{}
	for _, o := range objects {
		if kind := KindOf(o); mappings[kind] == nil {
			var err error
			if mappings[kind], err = k.mapping(ctx, kind); err != nil {
				return err
			}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentLoads)
	for _, o := range objects {
		group.Go(func() error { return k.create(ctx, mappings[KindOf(o)], o) })
	}
	return group.Wait()
}

func (k *Kube) create(ctx context.Context, mapping *meta.RESTMapping, o json.RawMessage) error {
	resource, metadata := mapping.Resource, gjson.GetBytes(o, "metadata")
	root, name := path.Join("/apis", resource.Group, resource.Version), metadata.Get("name").Str
	if resource.Group == "" {
		root = path.Join("/api", resource.Version)
	}
	send := func(request *rest.Request, manager string, body []byte) error {
		// The answer is not read, and protobuf is the cheapest for the server to write.
		return request.AbsPath(root).NamespaceIfScoped(metadata.Get("namespace").Str, mapping.Scope == meta.RESTScopeNamespace).
			Resource(resource.Resource).Param("fieldManager", manager).Param("fieldValidation", "Ignore").
			SetHeader("Accept", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON).Timeout(Patience).Body(body).Do(ctx).Error()
	}
	client := k.discovery.RESTClient()
	err := send(client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON), "controller", o)
	if status := gjson.GetBytes(o, "status"); err == nil && len(status.Map()) > 0 {
		patch := client.Patch(types.MergePatchType).Name(name).SubResource("status")
		// A kind without the subresource has taken its status already.
		if err = send(patch, "kubelet", []byte(`{"status":`+status.Raw+`}`)); apierrors.IsNotFound(err) {
			return nil
		}
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%s %s: %w", mapping.GroupVersionKind.Kind, name, err)
	}
	return nil
}
