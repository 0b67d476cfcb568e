package engine

import (
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
)

// The keys of Input.Fields, named as in Gatekeeper's input.review.
const (
	FieldName            = "name"
	FieldNamespace       = "namespace"
	FieldObject          = "object"
	FieldNamespaceObject = "namespaceObject"
)

// Input is an object to evaluate, with all else that a policy can read. It is not safe for concurrent use.
type Input struct {
	// Namespace is the object's Namespace, or nil if it has none or none is known.
	Namespace *Namespace
	// HideNamespace hides the Namespace from evaluators, as gator does. Matchers still see it.
	HideNamespace bool
	Inventory     inventory.Inventory
	Lookups       lookup.Store

	// Request has no embedded objects: those are in the next three fields.
	Request                    admissionv1.AdmissionRequest
	Object, OldObject, Options *unstructured.Unstructured
	// Metadata is that of Object and then of OldObject, where they exist. It is never empty.
	Metadata []Metadata
	// Admission means that the input is from an AdmissionReview. An audit has no operation, user or old object.
	Admission bool
	// Generated means that an ExpansionTemplate has generated the object.
	Generated bool

	Conversions Conversions
	fields      map[string]any
}

// Kind returns the kind of the object.
func (in *Input) Kind() object.Kind { return object.Kind(in.Request.Kind) }

// NamespaceName returns the name of the object's namespace, or "" if it has none.
func (in *Input) NamespaceName() string { return in.Metadata[0].Namespace }

// VisibleNamespace returns the Namespace that evaluators may read, or nil.
func (in *Input) VisibleNamespace() *Namespace {
	if in.HideNamespace {
		return nil
	}
	return in.Namespace
}

// Fields returns, as decoded JSON, all that differs between two audit inputs of one kind, apart from the inventory and lookups.
func (in *Input) Fields() map[string]any {
	if in.fields == nil {
		in.fields = map[string]any{FieldObject: in.Object.Object}
		if in.Request.Name != "" {
			in.fields[FieldName] = in.Request.Name
		}
		if in.Request.Namespace != "" {
			in.fields[FieldNamespace] = in.Request.Namespace
		}
		if namespace := in.VisibleNamespace(); namespace != nil {
			in.fields[FieldNamespaceObject] = namespace.Object
		}
	}
	return in.fields
}

// Metadata is the part of an object that a Matcher reads.
type Metadata struct {
	object.Key
	Kind         schema.GroupKind
	GenerateName string
	Labels       labels.Set
}

// MetadataOf extracts the Metadata of an object.
func MetadataOf(o *unstructured.Unstructured) Metadata {
	return Metadata{
		Key:          object.Key{Namespace: o.GetNamespace(), Name: o.GetName()},
		Kind:         o.GroupVersionKind().GroupKind(),
		GenerateName: o.GetGenerateName(),
		Labels:       labelsOf(o),
	}
}

// IsNamespace reports whether the object is a Namespace.
func (m Metadata) IsNamespace() bool { return m.Kind == object.NamespaceKind().GroupKind() }

// labelsOf reads a null value as empty, as the API server would. Only a file can have one.
func labelsOf(o *unstructured.Unstructured) labels.Set {
	found, _, _ := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", "labels")
	return found
}

// Namespace is a Namespace object that the inputs of all its objects share. It is safe for concurrent use.
type Namespace struct {
	Object      map[string]any
	Labels      labels.Set
	Conversions Conversions
}

// NewNamespace wraps a Namespace object, which must not change afterwards.
func NewNamespace(o *unstructured.Unstructured) *Namespace {
	return &Namespace{Object: o.Object, Labels: labelsOf(o)}
}

// Conversions caches an object in each language's own types, so that it is converted once for all policies.
type Conversions struct {
	mu     sync.Mutex
	values []any
}

// Convert returns the cached value of type T. It calls convert the first time, which must not use the same Conversions.
func Convert[T any](c *Conversions, convert func() T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, value := range c.values {
		if cached, ok := value.(T); ok {
			return cached
		}
	}
	converted := convert()
	c.values = append(c.values, converted)
	return converted
}
