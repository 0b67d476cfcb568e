package testbed

import (
	"context"
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// Resource returns the client for an object's kind and namespace.
func (k *Kube) Resource(ctx context.Context, o *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	mapping, err := k.mapping(ctx, o.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	return k.dynamic.Resource(mapping.Resource).Namespace(o.GetNamespace()), nil
}

// mapping waits until the kind is served, since its CRD may have just been created.
func (k *Kube) mapping(ctx context.Context, kind schema.GroupVersionKind) (mapping *meta.RESTMapping, err error) {
	if kind.Group == admissionregistrationv1.GroupName {
		k.usedAdmission.Store(true)
	}
	err = Until(ctx, func() (err error) {
		if mapping, err = k.mapper.RESTMapping(kind.GroupKind(), kind.Version); err != nil {
			k.mapper.Reset()
		}
		return err
	})
	return mapping, err
}

// Apply creates or updates objects by server-side apply.
func (k *Kube) Apply(ctx context.Context, objects ...*unstructured.Unstructured) error {
	return k.each(ctx, objects, func(resource dynamic.ResourceInterface, o *unstructured.Unstructured) error {
		_, err := resource.Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: "testbed", Force: true})
		return err
	})
}

// Delete removes objects, with no grace period.
func (k *Kube) Delete(ctx context.Context, objects ...*unstructured.Unstructured) error {
	return k.each(ctx, objects, func(resource dynamic.ResourceInterface, o *unstructured.Unstructured) error {
		return resource.Delete(ctx, o.GetName(), metav1.DeleteOptions{GracePeriodSeconds: new(int64)})
	})
}

func (k *Kube) each(
	ctx context.Context, objects []*unstructured.Unstructured, do func(dynamic.ResourceInterface, *unstructured.Unstructured) error,
) error {
	for _, o := range objects {
		resource, err := k.Resource(ctx, o)
		if err == nil {
			err = do(resource, o)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err)
		}
	}
	return nil
}
