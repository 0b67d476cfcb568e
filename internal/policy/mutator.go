package policy

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// mayMutate reports whether Gatekeeper might apply a mutator to generated objects of a kind.
func mayMutate(mutator *unstructured.Unstructured, kind object.Kind) bool {
	type target struct {
		kindProduct
		Operations []string `json:"operations"`
	}
	var spec struct {
		ApplyTo []target  `json:"applyTo"`
		Match   matchSpec `json:"match"`
	}
	if _, err := decode(mutator.Object["spec"], &spec); err != nil {
		return true
	}
	// An audit has no operation, so a mutator that is limited to one is passed over.
	applies := func(t target) bool {
		limited := listed(t.Operations, "CREATE") != listed(t.Operations, "UPDATE")
		return !limited &&
			slices.Contains(t.Groups, kind.Group) && slices.Contains(t.Versions, kind.Version) && slices.Contains(t.Kinds, kind.Kind)
	}
	return Match{spec: spec.Match}.coversGenerated(kind) && (len(spec.ApplyTo) == 0 || slices.ContainsFunc(spec.ApplyTo, applies))
}
