// Package apply works out what the API server would store if a manifest were applied, without asking it.
//
// A dry run would be exact, but needs permission to write, is refused by the very policies that are being audited, and fails for
// an object whose Namespace or CRD is in the same change. So this package merges, defaults and normalizes by itself.
// It runs no admission plugin or webhook, and allocates nothing, such as a cluster IP.
package apply

import (
	"encoding/json"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	kjson "sigs.k8s.io/json"
)

// Applier is safe for concurrent use.
type Applier struct{ builtin *runtime.Scheme }

// NewApplier returns an Applier.
func NewApplier() Applier {
	builtin := runtime.NewScheme()
	// These fail only for a kind that is registered twice.
	_ = clientgoscheme.AddToScheme(builtin)
	_ = apiextensionsv1.AddToScheme(builtin)
	return Applier{builtin: builtin}
}

// Apply returns the object after a manifest is applied over it, and changes neither. live is nil for a new object, and crd for
// a kind that has none. It fails for some manifests that the API server would refuse, but does not validate.
func (a Applier) Apply(manifest, live *unstructured.Unstructured, crd *CRD) (*unstructured.Unstructured, error) {
	wanted := withoutServerFields(manifest.DeepCopy())
	encodeStringData(wanted)
	merged, owners := fields{}, ownership{}
	if live != nil {
		merged, owners = live.DeepCopy().Object, ownersOf(live)
		addDeployersMetadata(wanted, live)
		if owners.clientSide || owners.helmPatch {
			// kubectl and Helm add annotations of their own to every manifest, so others' stay.
			ensure(wanted.Object, "metadata", "annotations")
		}
		if owners.helmPatch {
			// If this fails, so does completing the merged object.
			owners.defaults, _ = a.complete(wanted.Object, crd)
		}
		owners.removeDropped(merged, wanted.Object)
	}
	if owners.mayOwnDefaults {
		// A default stays when the field that it came from changes, as imagePullPolicy does with a new image.
		if completed, err := a.complete(merged, crd); err == nil {
			merged = completed
		}
	}
	merged, _ = owners.overlay(merged, wanted.Object).(fields)
	completed, err := a.complete(merged, crd)
	if err != nil {
		return nil, err
	}
	result := &unstructured.Unstructured{Object: completed}
	if live != nil && !reflect.DeepEqual(completed, live.Object) {
		updateLastApplied(result, live, manifest)
	}
	return result, nil
}

// withoutServerFields removes what a manifest cannot set, and may have if it was exported from a cluster.
func withoutServerFields(o *unstructured.Unstructured) *unstructured.Unstructured {
	delete(o.Object, "status")
	metadata := child(o.Object, "metadata")
	for _, name := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields"} {
		delete(metadata, name)
	}
	delete(child(metadata, "annotations"), corev1.LastAppliedConfigAnnotation)
	return o
}

// updateLastApplied writes the annotation as kubectl does, if the live object has it.
func updateLastApplied(result, live, manifest *unstructured.Unstructured) {
	if live.GetAnnotations()[corev1.LastAppliedConfigAnnotation] == "" {
		return
	}
	applied := manifest.DeepCopy()
	delete(ensure(applied.Object, "metadata", "annotations"), corev1.LastAppliedConfigAnnotation)
	encoded, _ := json.Marshal(applied.Object)
	ensure(result.Object, "metadata", "annotations")[corev1.LastAppliedConfigAnnotation] = string(encoded) + "\n"
}

// complete returns a copy of an object with its defaults, and with its values written as the API server would.
func (a Applier) complete(o fields, crd *CRD) (fields, error) {
	given := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(o)}
	kind := given.GroupVersionKind()
	if !a.builtin.Recognizes(kind) {
		for _, name := range []string{"labels", "annotations"} {
			if metadata := child(given.Object, "metadata"); isEmpty(metadata[name]) {
				delete(metadata, name)
			}
		}
		crd.setDefaults(given)
		return given.Object, nil
	}
	// Some defaults depend on the empty structs that the first pass adds, and some add structs of their own.
	normal, err := a.normalize(given)
	if err != nil {
		return nil, err
	}
	setBuiltinDefaults(kind.GroupKind(), normal.Object)
	if normal, err = a.normalize(normal); err != nil {
		return nil, err
	}
	return normal.Object, nil
}

// normalize passes an object through its Go type. That drops what is empty, and writes quantities such as 0.5 as "500m".
func (a Applier) normalize(o *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	typed, err := a.builtin.New(o.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(o.Object)
	if err == nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(encoded, typed)
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a valid %s: %w", o.GetKind(), err)
	}
	// Only CRDs have their defaults in a library.
	a.builtin.Default(typed)
	normal, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, err
	}
	restoreUnknown(normal, o.Object)
	return &unstructured.Unstructured{Object: normal}, nil
}

// restoreUnknown copies back the fields that the Go types lack, since the cluster may be newer than they are.
func restoreUnknown(normal, given any) {
	switch normal := normal.(type) {
	case fields:
		given, _ := given.(fields)
		for name, value := range given {
			if kept, found := normal[name]; found {
				restoreUnknown(kept, value)
			} else if !isEmpty(value) {
				normal[name] = value
			}
		}
	case []any:
		if given, _ := given.([]any); len(given) == len(normal) {
			for i := range normal {
				restoreUnknown(normal[i], given[i])
			}
		}
	}
}
