package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

// Review is an object put before constraints. It converts the object for each
// engine once, on first use, and so belongs to one goroutine.
type Review struct {
	// Namespace is the object's Namespace, or nil when it has none or none is known.
	Namespace *Namespace
	// HideNamespace keeps the Namespace from templates, as gator does. Matching still uses it.
	HideNamespace bool
	// Inventory is data.inventory. The zero value is empty.
	Inventory Inventory

	request                    admissionv1.AdmissionRequest
	object, oldObject, options *unstructured.Unstructured
	subjects                   []subject
	forRego                    *ast.Term
	fixed                      [][2]*ast.Term
	forCEL                     *admission.VersionedAttributes
	forKeys                    map[string]any
	scratch                    []byte

	// isAdmission means that it is not the review that an audit makes.
	isAdmission bool
	// origin is nil unless the object is generated.
	origin *expansion
	// children is nil until the object has been expanded.
	children []child
}

// subject is the part of an object that matching looks at.
type subject struct {
	object.Key
	kind         schema.GroupKind
	generateName string
	labels       labels.Set
}

func (s subject) isNamespace() bool { return s.kind == object.NamespaceKind().GroupKind() }

func newSubject(o *unstructured.Unstructured) subject {
	return subject{
		Key:          object.Key{Namespace: o.GetNamespace(), Name: o.GetName()},
		kind:         o.GroupVersionKind().GroupKind(),
		generateName: o.GetGenerateName(),
		labels:       labelsOf(o),
	}
}

// labelsOf reads a null value, possible only in a file, as the API server would: as empty.
func labelsOf(o *unstructured.Unstructured) labels.Set {
	found, _, _ := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", "labels")
	return found
}

// NewReview returns the review that an audit makes of an object: no operation,
// no user and no old object.
func NewReview(o *unstructured.Unstructured) *Review {
	s := newSubject(o)
	return &Review{
		request:  admissionv1.AdmissionRequest{Kind: metav1.GroupVersionKind(o.GroupVersionKind()), Namespace: s.Namespace, Name: s.Name},
		object:   o,
		subjects: []subject{s},
	}
}

// NewAdmissionReview returns the review that an AdmissionReview object asks for.
func NewAdmissionReview(o *unstructured.Unstructured) (*Review, error) {
	var parsed admissionv1.AdmissionReview
	unknown, err := decode(o.Object, &parsed)
	if err := cmp.Or(err, unknown); err != nil {
		return nil, err
	}
	if parsed.Request == nil {
		return nil, errors.New("request is missing")
	}
	r := &Review{request: *parsed.Request, isAdmission: true}
	var errs [3]error
	r.object, errs[0] = embedded("request.object", &r.request.Object)
	r.oldObject, errs[1] = embedded("request.oldObject", &r.request.OldObject)
	r.options, errs[2] = embedded("request.options", &r.request.Options)
	if err := joinErrors(errs[:]); err != nil {
		return nil, err
	}
	if r.request.Operation == admissionv1.Delete {
		if r.oldObject == nil {
			return nil, errors.New("a DELETE request needs request.oldObject")
		}
		r.object = r.oldObject
	}
	for _, o := range []*unstructured.Unstructured{r.object, r.oldObject} {
		if o == nil {
			continue
		}
		if o.GetKind() == "" {
			return nil, errors.New("request.object and request.oldObject need a kind")
		}
		s := newSubject(o)
		if !s.isNamespace() {
			s.Namespace = cmp.Or(s.Namespace, r.request.Namespace)
		}
		r.subjects = append(r.subjects, s)
	}
	if len(r.subjects) == 0 {
		return nil, errors.New("request needs object or oldObject")
	}
	return r, nil
}

// embedded moves an object out of a request.
func embedded(field string, raw *runtime.RawExtension) (*unstructured.Unstructured, error) {
	if raw.Raw == nil {
		return nil, nil
	}
	decoded, err := object.Raw{Body: raw.Raw}.Decode()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	raw.Raw = nil
	return decoded, nil
}

// NamespaceName is the namespace that the review is about, or empty.
func (r *Review) NamespaceName() string { return r.subjects[0].Namespace }

func (r *Review) kind() object.Kind { return object.Kind(r.request.Kind) }

// varying returns the parts in which the audit reviews of one kind differ.
func (r *Review) varying() map[string]any {
	if r.forKeys == nil {
		r.forKeys = map[string]any{analysis.Object: r.object.Object}
		if r.request.Name != "" {
			r.forKeys[analysis.Name] = r.request.Name
		}
		if r.request.Namespace != "" {
			r.forKeys[analysis.Namespace] = r.request.Namespace
		}
		if namespace := r.visibleNamespace(); namespace != nil {
			r.forKeys[analysis.NamespaceObject] = namespace.fields
		}
	}
	return r.forKeys
}

func (r *Review) visibleNamespace() *Namespace {
	if r.HideNamespace {
		return nil
	}
	return r.Namespace
}

// Namespace is a Namespace object, prepared for reviews. It is safe to share.
type Namespace struct {
	fields  map[string]any
	labels  labels.Set
	forRego func() *ast.Term
	forCEL  func() *corev1.Namespace
}

// NewNamespace prepares a Namespace object, which must not change afterwards.
func NewNamespace(o *unstructured.Unstructured) *Namespace {
	return &Namespace{
		fields:  o.Object,
		labels:  labelsOf(o),
		forRego: sync.OnceValue(func() *ast.Term { return objectTerm(fieldmask.Everything(), o.Object) }),
		forCEL: sync.OnceValue(func() *corev1.Namespace {
			// A field of the wrong type, possible only in a file, is left out.
			typed := &corev1.Namespace{}
			encoded, _ := json.Marshal(o.Object)
			_ = json.Unmarshal(encoded, typed)
			return typed
		}),
	}
}
