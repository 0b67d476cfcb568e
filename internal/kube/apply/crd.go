package apply

import (
	"fmt"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// CRD is what a CustomResourceDefinition says about its objects.
type CRD struct {
	// Resources has one for each served version.
	Resources []object.Resource

	// schemas is keyed by version.
	schemas    map[string]*schema.Structural
	hasWebhook bool
}

// ParseCRD reads a CustomResourceDefinition.
func ParseCRD(o *unstructured.Unstructured) (*CRD, error) {
	var parsed apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &parsed); err != nil {
		return nil, err
	}
	spec := parsed.Spec
	crd := &CRD{
		schemas:    map[string]*schema.Structural{},
		hasWebhook: spec.Conversion != nil && spec.Conversion.Strategy == apiextensionsv1.WebhookConverter,
	}
	preferred := 0
	for _, v := range spec.Versions {
		if !v.Served {
			continue
		}
		structural, err := structuralSchema(v.Schema)
		if err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", v.Name, err)
		}
		crd.schemas[v.Name] = structural
		crd.Resources = append(crd.Resources, object.Resource{
			Kind:   object.Kind{Group: spec.Group, Version: v.Name, Kind: spec.Names.Kind},
			Plural: spec.Names.Plural, Namespaced: spec.Scope != apiextensionsv1.ClusterScoped, Watchable: true,
		})
		if version.CompareKubeAwareVersionStrings(v.Name, crd.Resources[preferred].Version) > 0 {
			preferred = len(crd.Resources) - 1
		}
	}
	if len(crd.Resources) > 0 {
		crd.Resources[preferred].Preferred = true
	}
	return crd, nil
}

func structuralSchema(validation *apiextensionsv1.CustomResourceValidation) (*schema.Structural, error) {
	var internal apiextensions.JSONSchemaProps
	if validation != nil && validation.OpenAPIV3Schema != nil {
		err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(validation.OpenAPIV3Schema, &internal, nil)
		if err != nil {
			return nil, err
		}
	}
	return schema.NewStructural(&internal)
}

// Serves reports whether the CRD has a version. It is false for a nil CRD.
func (c *CRD) Serves(version string) bool { return c != nil && c.schemas[version] != nil }

// VersionsAreAlike reports whether converting an object changes only its apiVersion. It is false for a nil CRD.
func (c *CRD) VersionsAreAlike() bool { return c != nil && !c.hasWebhook }

func (c *CRD) setDefaults(o *unstructured.Unstructured) {
	if version := o.GroupVersionKind().Version; c.Serves(version) {
		defaulting.Default(o.Object, c.schemas[version])
	}
}
