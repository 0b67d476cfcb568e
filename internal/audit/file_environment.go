package audit

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// FileEnvironment stands in for discovery in an audit of files. It has each kind at each version at which the documents have it.
func FileEnvironment(documents []manifest.Document) engine.Environment {
	plurals, placement := map[schema.GroupKind]string{}, NewPlacement(&policy.Set{}, documents, "default")
	for kind := range object.BuiltinScopes() {
		plurals[kind] = object.GuessResource(object.Kind{Kind: kind.Kind}).Plural
	}
	kinds := map[object.Kind]bool{}
	for _, d := range documents {
		kind := object.Kind(d.Object.GroupVersionKind())
		if kinds[kind] = true; isCRD(kind.GroupKind()) {
			custom := definedBy(d.Object)
			plurals[custom.GroupKind()] = custom.Plural
		}
	}
	environment := engine.Environment{Files: true}
	for _, kind := range slices.SortedFunc(maps.Keys(kinds), func(a, b object.Kind) int { return cmp.Compare(a.String(), b.String()) }) {
		namespace, _ := placement.place(kind.GroupKind(), "")
		environment.Resources = append(environment.Resources,
			object.Resource{Kind: kind, Plural: plurals[kind.GroupKind()], Namespaced: namespace != "", Watchable: true, Preferred: true})
	}
	return environment
}

func isCRD(kind schema.GroupKind) bool {
	return kind == schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
}

// definedBy returns the resource that a CRD defines, without a version.
func definedBy(crd *unstructured.Unstructured) object.Resource {
	field := func(path ...string) string {
		text, _, _ := unstructured.NestedString(crd.Object, path...)
		return text
	}
	return object.Resource{
		Kind:   object.Kind{Group: field("spec", "group"), Kind: field("spec", "names", "kind")},
		Plural: field("spec", "names", "plural"), Namespaced: field("spec", "scope") != "Cluster",
	}
}
