package inventory

import (
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// The two branches of data.inventory.
const (
	ClusterScope   = "cluster"
	NamespaceScope = "namespace"
)

// Path is something in the inventory that a verdict can depend on: a branch, an object, or a key of an index.
type Path string

func newPath(steps []string) Path { return Path(strings.Join(steps, "\x00")) }

func (p Path) steps() []string { return strings.Split(string(p), "\x00") }

func stepsTo(kind object.Kind, key object.Key) []string {
	if key.Namespace == "" {
		return []string{ClusterScope, kind.APIVersion(), kind.Kind, key.Name}
	}
	return []string{NamespaceScope, key.Namespace, kind.APIVersion(), kind.Kind, key.Name}
}

// PathTo returns the path of an object. For a key without a name, it is that of the kind's objects in the key's namespace.
func PathTo(kind object.Kind, key object.Key) Path {
	steps := stepsTo(kind, key)
	if key.Name == "" {
		steps = steps[:len(steps)-1]
	}
	return newPath(steps)
}

// objectDepth returns the length of a path to an object, in the branch where steps start.
func objectDepth(steps []string) int {
	if len(steps) > 0 && steps[0] == ClusterScope {
		return 4
	}
	return 5
}

// AffectedPaths returns the paths of an object and of every branch that contains it.
func AffectedPaths(kind object.Kind, key object.Key) []Path {
	steps := stepsTo(kind, key)
	paths := make([]Path, len(steps)+1)
	for i := range paths {
		paths[i] = newPath(steps[:i])
	}
	return paths
}

// ObjectMask takes a mask of data.inventory, and returns the mask of one resource's objects. It is nil if they are not read.
func ObjectMask(root *fieldmask.Mask, resource object.Resource) *fieldmask.Mask {
	versions := root.Field(ClusterScope)
	if resource.Namespaced {
		versions = root.Field(NamespaceScope).AnyField()
	}
	return versions.Field(resource.APIVersion()).Field(resource.Kind.Kind).AnyField()
}

// KindPattern describes the kinds that one reference to the inventory can read. An empty field matches anything.
type KindPattern struct {
	Scope, APIVersion, Kind string
}

// Matches reports whether the reference can read objects of a resource.
func (p KindPattern) Matches(resource object.Resource) bool {
	return (p.Scope == "" || (p.Scope == NamespaceScope) == resource.Namespaced) &&
		(p.Kind == "" || p.Kind == resource.Kind.Kind) &&
		(p.APIVersion == "" || isAPIVersionOf(p.APIVersion, resource.Kind))
}

// isAPIVersionOf avoids building a string, since it runs for every change in the inventory and every constraint.
func isAPIVersionOf(apiVersion string, kind object.Kind) bool {
	if group, version, hasGroup := strings.Cut(apiVersion, "/"); hasGroup {
		return group != "" && group == kind.Group && version == kind.Version
	}
	return kind.Group == "" && apiVersion == kind.Version
}
