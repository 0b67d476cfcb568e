package audit

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// KindsNamed returns the kinds among the documents that kubectl would take a name for, as in deploy or deployments.v1.apps.
func KindsNamed(name string, documents []manifest.Document) (kinds []schema.GroupKind) {
	name, qualifier, _ := strings.Cut(strings.ToLower(name), ".")
	aliases := object.BuiltinShortNames()
	for _, d := range documents {
		if isCRD(d.Object.GroupVersionKind().GroupKind()) {
			kind := definedBy(d.Object).GroupKind()
			aliases[kind], _, _ = unstructured.NestedStringSlice(d.Object.Object, "spec", "names", "shortNames")
			singular, _, _ := unstructured.NestedString(d.Object.Object, "spec", "names", "singular")
			aliases[kind] = append(aliases[kind], singular)
		}
	}
	for _, resource := range FileEnvironment(documents).Resources {
		kind, singular := resource.GroupKind(), strings.ToLower(resource.Kind.Kind)
		names := append([]string{singular, resource.Plural}, aliases[kind]...)
		if resource.Plural == "" {
			names = append(names, object.GuessResource(resource.Kind).Plural, singular+"s")
		}
		qualifiers := []string{"", resource.Group, resource.Version + "." + resource.Group}
		if slices.Contains(names, name) && slices.Contains(qualifiers, qualifier) && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}
