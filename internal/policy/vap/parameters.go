package vap

import (
	"errors"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// parameters finds a binding's parameter objects. It follows generic.CollectParams, which needs an informer.
type parameters struct {
	resource object.Resource
	// reference is nil if the policy is evaluated once, without parameters.
	reference *registrationv1.ParamRef
	// selector is nil if reference has a name.
	selector labels.Selector
	// given holds those among the policy files. Each hides an audited object of the same name.
	given lookup.Store
	// stored means that they may be among the audited objects. unknown means that the cluster has no such kind.
	stored, unknown bool
}

func checkReference(reference *registrationv1.ParamRef) (selector labels.Selector, err error) {
	if (reference.Name == "") == (reference.Selector == nil) {
		return nil, errors.New("spec.paramRef needs either a name or a selector")
	}
	reference.ParameterNotFoundAction = new(ptr.Deref(reference.ParameterNotFoundAction, registrationv1.DenyAction))
	err = strict.OneOf("spec.paramRef.parameterNotFoundAction", string(*reference.ParameterNotFoundAction), "Allow", "Deny")
	if err != nil || reference.Selector == nil {
		return nil, err
	}
	return parseSelector("spec.paramRef.selector", reference.Selector)
}

// newParameters takes the objects of the parameters' kind that are among the policy files.
func newParameters(
	kind object.Kind, reference *registrationv1.ParamRef, given []*unstructured.Unstructured, environment engine.Environment,
) (p parameters, err error) {
	if p.reference = reference; reference != nil {
		if p.selector, err = checkReference(reference); err != nil {
			return p, err
		}
	}
	if p.resource, p.stored = (object.Catalog{Resources: environment.Resources}).Find(kind); !p.stored {
		if slices.Contains(environment.FailedGroups, kind.Group) {
			return p, fmt.Errorf("its parameters are of the kind %s, and the discovery of that API failed", kind)
		}
		p.unknown = len(given) == 0 && !environment.Files
		namespaced, builtin := object.BuiltinScopes()[kind.GroupKind()]
		hasNamespace := func(o *unstructured.Unstructured) bool { return o.GetNamespace() != "" }
		if !builtin {
			namespaced = (reference != nil && reference.Namespace != "") || slices.ContainsFunc(given, hasNamespace)
		}
		p.resource = object.Resource{Kind: kind, Namespaced: namespaced}
	}
	p.given = lookup.Of(placed(given, p.resource.Namespaced))
	p.stored = p.stored && reference != nil && !p.namesOneGiven()
	return p, nil
}

// placed returns the objects in the namespaces where kubectl apply would put them.
func placed(objects []*unstructured.Unstructured, namespaced bool) []*unstructured.Unstructured {
	objects = slices.Clone(objects)
	for i, o := range objects {
		objects[i] = o.DeepCopy()
		if !namespaced {
			objects[i].SetNamespace("")
		} else if o.GetNamespace() == "" {
			objects[i].SetNamespace(metav1.NamespaceDefault)
		}
	}
	return objects
}

// namesOneGiven reports whether every object gets the same parameters, from the policy files.
func (p parameters) namesOneGiven() bool {
	return p.given.Get(p.resource.Kind, object.Key{Namespace: p.reference.Namespace, Name: p.reference.Name}) != nil
}

// HasParameter reports whether paramRef can select an object, for a request in some namespace.
func (b *Binding) HasParameter(o *unstructured.Unstructured) bool {
	p := b.parameters
	if !p.stored || object.Kind(o.GroupVersionKind()) != p.resource.Kind ||
		(p.reference.Namespace != "" && p.reference.Namespace != o.GetNamespace()) {
		return false
	}
	return p.reference.Name == o.GetName() || (p.selector != nil && p.selector.Matches(labels.Set(o.GetLabels())))
}

// find returns the parameters for a request in a namespace, and what it has read of the stored objects. One nil Object stands for
// an evaluation without parameters. The errors are the API server's, since they end up in findings.
func (p parameters) find(stored lookup.Store, namespace string) (found []*lookup.Object, read []inventory.Path, err error) {
	kind := p.resource.Kind
	switch {
	case p.unknown:
		return nil, nil, fmt.Errorf("failed to configure policy: failed to find resource referenced by paramKind: '%s/%s, Kind=%s'",
			kind.Group, kind.Version, kind.Kind)
	case p.reference == nil:
		return []*lookup.Object{nil}, nil, nil
	case !p.resource.Namespaced && p.reference.Namespace != "":
		return nil, nil, bindingError("paramRef.namespace must not be provided for a cluster-scoped `paramKind`")
	case !p.resource.Namespaced || p.reference.Namespace != "":
		namespace = p.reference.Namespace
	case namespace == "":
		return nil, nil, bindingError("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources")
	}

	key := object.Key{Namespace: namespace, Name: p.reference.Name}
	found = p.selectFrom(p.given, key)
	if p.stored {
		isHidden := func(o *lookup.Object) bool { return p.given.Get(kind, o.Key) != nil }
		found = append(found, slices.DeleteFunc(p.selectFrom(stored, key), isHidden)...)
		read = []inventory.Path{inventory.PathTo(kind, key)}
	}
	if len(found) == 0 && *p.reference.ParameterNotFoundAction == registrationv1.DenyAction {
		err = bindingError("no params found for policy binding with `Deny` parameterNotFoundAction")
	}
	return found, read, err
}

func (p parameters) selectFrom(store lookup.Store, key object.Key) []*lookup.Object {
	if p.selector != nil {
		return store.Select(p.resource.Kind, key.Namespace, p.selector)
	}
	if o := store.Get(p.resource.Kind, key); o != nil {
		return []*lookup.Object{o}
	}
	return nil
}

func bindingError(cause string) error { return errors.New("failed to configure binding: " + cause) }
