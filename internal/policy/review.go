package policy

import (
	"cmp"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/mutation"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Review is an object to evaluate against the constraints of one Set. Callers set Namespace, HideNamespace
// and Inventory before its first use. It caches work between constraints, and so is not safe for concurrent use.
type Review struct {
	engine.Input

	expanded  bool
	children  []childReview
	keyBuffer []byte
	metadata  finding.Metadata
}

// childReview is a generated object. review is nil if Err is set.
type childReview struct {
	expansion.Child
	review *Review
}

// NewReview returns the review that an audit makes of an object: with no operation, user or old object.
func NewReview(o *unstructured.Unstructured) *Review {
	meta := engine.MetadataOf(o)
	kind := metav1.GroupVersionKind(o.GroupVersionKind())
	return &Review{Input: engine.Input{
		Request:  admissionv1.AdmissionRequest{Kind: kind, Namespace: meta.Namespace, Name: meta.Name},
		Object:   o,
		Metadata: []engine.Metadata{meta},
	}}
}

// NewAdmissionReview returns the review that an AdmissionReview object asks for.
func NewAdmissionReview(o *unstructured.Unstructured) (*Review, error) {
	var parsed admissionv1.AdmissionReview
	unknown, err := strict.Decode(o.Object, &parsed)
	if err := cmp.Or(err, unknown); err != nil {
		return nil, err
	}
	if parsed.Request == nil {
		return nil, errors.New("request is missing")
	}
	r := &Review{Input: engine.Input{Request: *parsed.Request, Admission: true}}
	var errs [3]error
	r.Object, errs[0] = takeEmbedded("request.object", &r.Request.Object)
	r.OldObject, errs[1] = takeEmbedded("request.oldObject", &r.Request.OldObject)
	r.Options, errs[2] = takeEmbedded("request.options", &r.Request.Options)
	if err := strict.Join(errs[:]...); err != nil {
		return nil, err
	}
	if r.Request.Operation == admissionv1.Delete {
		if r.OldObject == nil {
			return nil, errors.New("a DELETE request needs request.oldObject")
		}
		r.Object = r.OldObject
	}
	for _, o := range []*unstructured.Unstructured{r.Object, r.OldObject} {
		if o == nil {
			continue
		}
		if o.GetKind() == "" {
			return nil, errors.New("request.object and request.oldObject need a kind")
		}
		meta := engine.MetadataOf(o)
		if !meta.IsNamespace() {
			meta.Namespace = cmp.Or(meta.Namespace, r.Request.Namespace)
		}
		r.Metadata = append(r.Metadata, meta)
	}
	if len(r.Metadata) == 0 {
		return nil, errors.New("request needs object or oldObject")
	}
	return r, nil
}

// takeEmbedded decodes an object in a request, and removes it from there.
func takeEmbedded(field string, raw *runtime.RawExtension) (*unstructured.Unstructured, error) {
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

// findingMetadata returns what the object's findings keep of it. All constraints of a Set have the same ownerKey.
func (r *Review) findingMetadata(ownerKey string) finding.Metadata {
	if r.metadata == "" && r.Object != nil {
		r.metadata = finding.NewMetadata(r.Metadata[0].Labels, triage.OwnerOf(r.Object.Object, ownerKey))
	}
	return r.metadata
}

// expand returns the objects generated from the review's object, and generates and mutates them only once.
func (r *Review) expand(templates expansion.Templates, mutators mutation.Pipeline) []childReview {
	if r.expanded || r.Admission || len(templates) == 0 {
		return r.children
	}
	r.expanded = true
	mutate := func(o *unstructured.Unstructured) (bool, error) { return mutators.Mutate(o, r.Namespace) }
	for _, child := range templates.Expand(r.Object, mutate) {
		var review *Review
		if child.Err == nil {
			if len(mutators.Mutators) > 0 {
				mutation.Normalize(child.Object.Object)
			}
			review = NewReview(child.Object)
			review.Namespace, review.HideNamespace, review.Inventory = r.Namespace, r.HideNamespace, r.Inventory
			review.Generated = true
		}
		r.children = append(r.children, childReview{Child: child, review: review})
	}
	return r.children
}
