package expansion

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Limits on the objects generated from one object: Gatekeeper's on their depth, and ours on their number.
const (
	maxGenerations = 30
	maxChildren    = 1000
)

// Child is a generated object, or the reason why it could not be generated.
type Child struct {
	Template *Template
	Object   *unstructured.Unstructured
	Err      error
	// ReadNamespace means that the Namespace has had a say in mutating it, or an object that it is generated from.
	ReadNamespace bool
}

// Mutate changes a generated object in place, and reports whether it has read the Namespace.
type Mutate func(*unstructured.Unstructured) (readNamespace bool, err error)

// Expand returns the objects that are generated from one, at any depth. Each is mutated before others are generated from it.
func (ts Templates) Expand(parent *unstructured.Unstructured, mutate Mutate) []Child {
	return ts.appendChildren(nil, Child{Object: parent}, mutate, 1)
}

func (ts Templates) appendChildren(children []Child, parent Child, mutate Mutate, generation int) []Child {
	for _, t := range ts.For(object.Kind(parent.Object.GroupVersionKind())) {
		generated, err := t.generate(parent.Object)
		if generation >= maxGenerations || len(children) >= maxChildren {
			err = fmt.Errorf("the limit of %d generations or %d objects is reached", maxGenerations, maxChildren)
		}
		readNamespace := false
		if err == nil {
			readNamespace, err = mutate(generated)
		}
		child := Child{Template: t, ReadNamespace: parent.ReadNamespace || readNamespace}
		if err != nil {
			child.Err = fmt.Errorf("no %s could be generated: %w", t.Child.Kind, err)
			children = append(children, child)
			continue
		}
		child.Object = generated
		children = ts.appendChildren(append(children, child), child, mutate, generation+1)
	}
	return children
}

// generate gives the child the name, namespace and owner that Gatekeeper gives it.
func (t Template) generate(parent *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	fields, found, err := unstructured.NestedMap(parent.Object, t.Source...)
	if !found || err != nil {
		return nil, fmt.Errorf("%s %s has no map at %s", parent.GetKind(), parent.GetName(), strings.Join(t.Source, "."))
	}
	if fields["metadata"] == nil {
		fields["metadata"] = map[string]any{}
	}
	child := &unstructured.Unstructured{Object: fields}
	child.SetGroupVersionKind(schema.GroupVersionKind(t.Child))
	child.SetName(strings.ToLower(parent.GetName() + "-" + t.Child.Kind))
	if parent.GetNamespace() != "" {
		child.SetNamespace(parent.GetNamespace())
	}
	owner := metav1.OwnerReference{APIVersion: parent.GetAPIVersion(), Kind: parent.GetKind(), Name: parent.GetName()}
	isOwner := func(o metav1.OwnerReference) bool {
		return o.APIVersion == owner.APIVersion && o.Kind == owner.Kind && o.Name == owner.Name
	}
	if owners := child.GetOwnerReferences(); owner.Name != "" && !slices.ContainsFunc(owners, isOwner) {
		child.SetOwnerReferences(append(owners, owner))
	}
	return child, nil
}
