// Package lookup holds the objects that a policy reads by name or by label, such as the parameters of an admission policy.
//
// They are kept apart from data.inventory, so that they never change what a Rego template sees, and so that Gatekeeper's Config
// cannot hide them. A Store is immutable, and shares what is unchanged with the one that it was derived from.
package lookup

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Object is one version of a stored object. It must not be changed.
type Object struct {
	object.Key
	Content *unstructured.Unstructured
	// Digest is equal for objects with the same content.
	Digest object.Digest
	labels labels.Set
}

// NewObject wraps decoded JSON.
func NewObject(content *unstructured.Unstructured) *Object {
	encoded, _ := json.Marshal(content.Object)
	return &Object{
		Key:     object.Key{Namespace: content.GetNamespace(), Name: content.GetName()},
		Content: content, Digest: object.Sum(encoded), labels: content.GetLabels(),
	}
}

// Store holds objects by kind, namespace and name. The zero value is empty.
type Store struct {
	kinds map[object.Kind]map[string]map[string]*Object
}

// With returns a Store in which some objects of a kind are replaced. A nil Object is a deletion.
func (s Store) With(kind object.Kind, changes map[object.Key]*Object) Store {
	namespaces, copied := cloned(s.kinds[kind]), map[string]bool{}
	for key, o := range changes {
		if !copied[key.Namespace] {
			namespaces[key.Namespace], copied[key.Namespace] = cloned(namespaces[key.Namespace]), true
		}
		if o == nil {
			delete(namespaces[key.Namespace], key.Name)
		} else {
			namespaces[key.Namespace][key.Name] = o
		}
	}
	maps.DeleteFunc(namespaces, func(_ string, objects map[string]*Object) bool { return len(objects) == 0 })
	kinds := cloned(s.kinds)
	kinds[kind] = namespaces
	return Store{kinds}
}

// Of returns a Store with the given objects. Of two with the same name, it keeps the later.
func Of(objects []*unstructured.Unstructured) (s Store) {
	byKind := map[object.Kind]map[object.Key]*Object{}
	for _, content := range objects {
		kind, o := object.Kind(content.GroupVersionKind()), NewObject(content)
		if byKind[kind] == nil {
			byKind[kind] = map[object.Key]*Object{}
		}
		byKind[kind][o.Key] = o
	}
	for kind, changes := range byKind {
		s = s.With(kind, changes)
	}
	return s
}

// cloned is maps.Clone, except that it never returns nil.
func cloned[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

// Get returns nil if there is no such object.
func (s Store) Get(kind object.Kind, key object.Key) *Object {
	return s.kinds[kind][key.Namespace][key.Name]
}

// Select returns the objects of one namespace whose labels match, sorted by name. The namespace of a cluster-scoped kind is "".
func (s Store) Select(kind object.Kind, namespace string, selector labels.Selector) (selected []*Object) {
	for _, o := range s.kinds[kind][namespace] {
		if selector.Matches(o.labels) {
			selected = append(selected, o)
		}
	}
	slices.SortFunc(selected, func(a, b *Object) int { return strings.Compare(a.Name, b.Name) })
	return selected
}
