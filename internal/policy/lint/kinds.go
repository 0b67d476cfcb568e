package lint

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	extensionsv1beta1 "k8s.io/api/extensions/v1beta1"
	networkingv1 "k8s.io/api/networking/v1"
	networkingv1beta1 "k8s.io/api/networking/v1beta1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// builtinAPIs holds the versions of each group whose fields differ. Groups that still change much between releases are left out.
func builtinAPIs() map[string]runtime.SchemeBuilder {
	return map[string]runtime.SchemeBuilder{
		corev1.GroupName:            {corev1.AddToScheme},
		appsv1.GroupName:            {appsv1.AddToScheme},
		apiextensionsv1.GroupName:   {apiextensionsv1.AddToScheme},
		autoscalingv1.GroupName:     {autoscalingv2.AddToScheme, autoscalingv1.AddToScheme},
		batchv1.GroupName:           {batchv1.AddToScheme},
		certificatesv1.GroupName:    {certificatesv1.AddToScheme},
		coordinationv1.GroupName:    {coordinationv1.AddToScheme},
		discoveryv1.GroupName:       {discoveryv1.AddToScheme},
		eventsv1.GroupName:          {eventsv1.AddToScheme},
		extensionsv1beta1.GroupName: {extensionsv1beta1.AddToScheme},
		networkingv1.GroupName:      {networkingv1.AddToScheme, networkingv1beta1.AddToScheme},
		nodev1.GroupName:            {nodev1.AddToScheme},
		policyv1.GroupName:          {policyv1.AddToScheme},
		rbacv1.GroupName:            {rbacv1.AddToScheme},
		registrationv1.GroupName:    {registrationv1.AddToScheme},
		schedulingv1.GroupName:      {schedulingv1.AddToScheme},
		storagev1.GroupName:         {storagev1.AddToScheme},
	}
}

// GroupSchemas holds the schema of each version of each kind in one API group.
type GroupSchemas map[string][]apiextensionsv1.JSONSchemaProps

// SchemaSource returns the schemas of an API group that is not built in, or nil if they cannot be had.
type SchemaSource func(group string) GroupSchemas

// AddOpenAPI adds the kinds of a group that an API server's OpenAPI v3 document describes.
func (g GroupSchemas) AddOpenAPI(group string, document []byte) error {
	var parsed struct {
		Components struct {
			Schemas map[string]struct {
				apiextensionsv1.JSONSchemaProps
				Kinds []object.Kind `json:"x-kubernetes-group-version-kind"`
			} `json:"schemas"`
		} `json:"components"`
	}
	if err := json.Unmarshal(document, &parsed); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(parsed.Components.Schemas)) {
		described := parsed.Components.Schemas[name]
		for _, kind := range described.Kinds {
			// The API server publishes no properties for a CRD that keeps unknown fields at its root.
			if kind.Group == group && len(described.Properties) > 0 {
				g[kind.Kind] = append(g[kind.Kind], described.JSONSchemaProps)
			}
		}
	}
	return nil
}

// SchemasAmong returns the schemas of the CustomResourceDefinitions among some objects.
func SchemasAmong(objects []*unstructured.Unstructured) SchemaSource {
	return func(group string) GroupSchemas {
		schemas := GroupSchemas{}
		for _, o := range objects {
			var crd apiextensionsv1.CustomResourceDefinition
			if o.GroupVersionKind() != apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition") {
				continue
			} else if _, err := strict.Decode(o.Object, &crd); err != nil || crd.Spec.Group != group {
				continue
			}
			for _, version := range crd.Spec.Versions {
				var described apiextensionsv1.JSONSchemaProps
				if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
					described = *version.Schema.OpenAPIV3Schema
				}
				schemas[crd.Spec.Names.Kind] = append(schemas[crd.Spec.Names.Kind], described)
			}
		}
		return schemas
	}
}

// kindShapes finds the shapes of kinds. It reads each API group once, and only when it is needed.
type kindShapes struct {
	custom  SchemaSource
	goTypes goShapes
	builtin map[string]runtime.SchemeBuilder
	scopes  object.Scopes
	schemes map[string]*runtime.Scheme
	schemas map[string]GroupSchemas
	byKind  map[schema.GroupKind][]*shape
}

func newKindShapes(custom SchemaSource) *kindShapes {
	return &kindShapes{
		custom: custom, goTypes: goShapes{}, builtin: builtinAPIs(), scopes: object.BuiltinScopes(),
		schemes: map[string]*runtime.Scheme{}, schemas: map[string]GroupSchemas{}, byKind: map[schema.GroupKind][]*shape{},
	}
}

// anyKind is the shape of an object whose kind is not known.
func (k *kindShapes) anyKind() *shape {
	s := k.goTypes.of(reflect.TypeFor[metav1.PartialObjectMetadata]()).with(nil)
	s.open = true
	return s
}

// versionsOf returns the shape of each version of a kind, or nothing if the kind is not known.
func (k *kindShapes) versionsOf(kind schema.GroupKind) []*shape {
	versions, known := k.byKind[kind]
	if known {
		return versions
	}
	if k.builtin[kind.Group] != nil {
		versions = k.builtinVersions(kind)
	} else if k.custom != nil {
		versions = k.customVersions(kind)
	}
	k.byKind[kind] = versions
	return versions
}

func (k *kindShapes) builtinVersions(kind schema.GroupKind) (versions []*shape) {
	if _, stored := k.scopes[kind]; !stored {
		return nil
	}
	scheme := k.schemes[kind.Group]
	if scheme == nil {
		scheme = runtime.NewScheme()
		// Registering fails only on a conflict between types.
		_ = new(k.builtin[kind.Group]).AddToScheme(scheme)
		k.schemes[kind.Group] = scheme
	}
	for _, version := range scheme.VersionsForGroupKind(kind) {
		versions = append(versions, k.goTypes.of(scheme.AllKnownTypes()[version.WithKind(kind.Kind)]))
	}
	return versions
}

func (k *kindShapes) customVersions(kind schema.GroupKind) (versions []*shape) {
	schemas, asked := k.schemas[kind.Group]
	if !asked {
		schemas = k.custom(kind.Group)
		k.schemas[kind.Group] = schemas
	}
	for _, described := range schemas[kind.Kind] {
		s := shapeOfSchema(&described)
		if s == nil || s.form != record {
			return nil
		}
		versions = append(versions, s.with(k.anyKind().fields))
	}
	return versions
}

// builtinKinds returns the kinds that have Go types, with the core group first.
func (k *kindShapes) builtinKinds() []schema.GroupKind {
	kinds := slices.DeleteFunc(slices.Collect(maps.Keys(k.scopes)),
		func(kind schema.GroupKind) bool { return k.builtin[kind.Group] == nil })
	slices.SortFunc(kinds, func(a, b schema.GroupKind) int {
		return slices.Compare([]string{a.Group, a.Kind}, []string{b.Group, b.Kind})
	})
	return kinds
}

// someBuiltinHas reports whether one of Kubernetes' own kinds has a path.
func (k *kindShapes) someBuiltinHas(path Path) bool {
	return slices.ContainsFunc(k.builtinKinds(), func(kind schema.GroupKind) bool {
		return slices.ContainsFunc(k.versionsOf(kind), func(s *shape) bool { return s.has(path) })
	})
}
