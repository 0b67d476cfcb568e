package triage

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Namespace is what triage reads of a Namespace.
type Namespace struct {
	// Namespace has only Labels.
	engine.Namespace
	Owner string
}

// NamespaceOf takes a Namespace object, or nil.
func (r *Rules) NamespaceOf(namespace *engine.Namespace) *Namespace {
	if namespace == nil {
		return nil
	}
	return &Namespace{Namespace: engine.Namespace{Labels: namespace.Labels}, Owner: OwnerOf(namespace.Object, r.OwnerKey)}
}

// OwnerOf returns the value of an object's label with a key, or else that of its annotation.
func OwnerOf(object map[string]any, key string) string {
	for _, field := range []string{"labels", "annotations"} {
		if owner, _, _ := unstructured.NestedString(object, "metadata", field, key); key != "" && strings.TrimSpace(owner) != "" {
			return finding.Truncate(strings.TrimSpace(owner), maxNameBytes)
		}
	}
	return ""
}
