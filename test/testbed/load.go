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

// InvalidError holds the API server's errors for the objects that it has rejected as invalid.
type InvalidError []error

func (e InvalidError) Error() string {
	return fmt.Sprintf("%d objects are invalid; one of them: %v", len(e), e[0])
}

// Load creates many objects quickly, Namespaces and CRDs first. It writes an object's status in a second request, as a
// kubelet does. An object that already exists gets only its status. An invalid object does not stop the rest.
func (k *Kube) Load(ctx context.Context, objects []json.RawMessage) error {
	var prerequisites, others []json.RawMessage
	for _, o := range objects {
		if slices.Contains([]string{"Namespace", "CustomResourceDefinition"}, KindOf(o).Kind) {
			prerequisites = append(prerequisites, o)
		} else {
			others = append(others, o)
		}
	}
	var invalid InvalidError
	for _, batch := range [][]json.RawMessage{prerequisites, others} {
		rejected, err := k.createAll(ctx, batch)
		if err != nil {
			return err
		}
		invalid = append(invalid, rejected...)
	}
	if len(invalid) > 0 {
		return invalid
	}
	return nil
}

// KindOf reads an object's kind without decoding the rest.
func KindOf(o json.RawMessage) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(gjson.GetBytes(o, "apiVersion").Str, gjson.GetBytes(o, "kind").Str)
}

func (k *Kube) createAll(ctx context.Context, objects []json.RawMessage) (invalid []error, err error) {
	mappings := map[schema.GroupVersionKind]*meta.RESTMapping{}
	for _, o := range objects {
		if kind := KindOf(o); mappings[kind] == nil {
			if mappings[kind], err = k.mapping(ctx, kind); err != nil {
				return nil, err
			}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentLoads)
	errs := make([]error, len(objects))
	for i, o := range objects {
		group.Go(func() error {
			if errs[i] = k.create(ctx, mappings[KindOf(o)], o); apierrors.IsInvalid(errs[i]) {
				return nil
			}
			return errs[i]
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return !apierrors.IsInvalid(err) }), err
}

func (k *Kube) create(ctx context.Context, mapping *meta.RESTMapping, o json.RawMessage) error {
	resource := mapping.Resource
	metadata := gjson.GetBytes(o, "metadata")
	root := path.Join("/apis", resource.Group, resource.Version)
	name := metadata.Get("name").Str
	if resource.Group == "" {
		root = path.Join("/api", resource.Version)
	}
	send := func(request *rest.Request, manager string, body []byte) error {
		// The answer is not read, and protobuf is the cheapest for the server to write.
		request.AbsPath(root).NamespaceIfScoped(metadata.Get("namespace").Str, mapping.Scope == meta.RESTScopeNamespace).
			Resource(resource.Resource).Param("fieldManager", manager).Param("fieldValidation", "Ignore").
			SetHeader("Accept", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON).Timeout(WaitTimeout).Body(body)
		var err error
		// On a busy machine etcd times out now and then, which must not lose a long load.
		_ = Until(ctx, func() error {
			if err = request.Do(ctx).Error(); apierrors.IsInternalError(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) {
				return err
			}
			return nil
		})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	client := k.discovery.RESTClient()
	err := send(client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON), "controller", o)
	if status := gjson.GetBytes(o, "status"); err == nil && len(status.Map()) > 0 {
		patch := client.Patch(types.MergePatchType).Name(name).SubResource("status")
		// A kind without a status subresource has stored the status with the object.
		if err = send(patch, "kubelet", []byte(`{"status":`+status.Raw+`}`)); apierrors.IsNotFound(err) {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", mapping.GroupVersionKind.Kind, name, err)
	}
	return nil
}
