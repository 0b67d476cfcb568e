package object

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Kind is a kind at one version.
type Kind struct {
	Group   string `json:"group"`
	Version string `json:"version"`
	Kind    string `json:"kind"`
}

// NamespaceKind is the kind of Namespace objects.
func NamespaceKind() Kind { return Kind{Version: "v1", Kind: "Namespace"} }

// SecretKind is the kind of Secrets.
func SecretKind() Kind { return Kind{Version: "v1", Kind: "Secret"} }

// APIVersion is the value of an object's apiVersion field.
func (k Kind) APIVersion() string {
	return schema.GroupVersion{Group: k.Group, Version: k.Version}.String()
}

// GroupKind drops the version.
func (k Kind) GroupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Kind} }

// String is unique for each kind and version, as in "apps/v1/Deployment".
func (k Kind) String() string { return k.APIVersion() + "/" + k.Kind }

// Resource is a kind that an API server lists.
type Resource struct {
	Kind
	Plural     string `json:"plural"`
	Namespaced bool   `json:"namespaced,omitempty"`
	Watchable  bool   `json:"watchable,omitempty"`
	// Preferred is set on one version of each kind: the one that is audited.
	Preferred bool `json:"preferred,omitempty"`
}

// Namespaces is the resource of Namespace objects.
func Namespaces() Resource {
	return Resource{Kind: NamespaceKind(), Plural: "namespaces", Watchable: true, Preferred: true}
}

// GuessResource returns the resource that a kind is most likely served as.
func GuessResource(kind Kind) Resource {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind(kind))
	return Resource{Kind: kind, Plural: plural.Resource}
}

// Name is the resource as kubectl and RBAC errors spell it, as in "deployments.apps".
func (r Resource) Name() string {
	return schema.GroupResource{Group: r.Group, Resource: r.Plural}.String()
}

// Subject is the resource as the subject of a problem.
func (r Resource) Subject() finding.Subject { return finding.Resource(r.Group, r.Plural) }

// HasName reports whether kubectl would resolve a name to the resource, as in
// Secret, secrets or events.events.k8s.io. A name without a group matches every group.
func (r Resource) HasName(name string) bool {
	name, group, hasGroup := strings.Cut(name, ".")
	return (!hasGroup || group == r.Group) && (strings.EqualFold(name, r.Kind.Kind) || strings.EqualFold(name, r.Plural))
}

// Catalog is what an API server serves.
type Catalog struct {
	Resources []Resource
	// Version is that of Kubernetes, as in "v1.34". It is empty if the server does not tell.
	Version string
	// Failed holds the API versions whose discovery failed. Their resources may exist
	// even though Resources lacks them.
	Failed []DiscoveryFailure
	// Withdrawn holds the resources that were read earlier, and are no longer served. WithPrevious sets it.
	Withdrawn []Resource
}

// DiscoveryFailure is an API version that could not be discovered.
type DiscoveryFailure struct {
	schema.GroupVersion
	Reason string
}

// Find returns the resource that serves a kind.
func (c Catalog) Find(kind Kind) (Resource, bool) {
	i := slices.IndexFunc(c.Resources, func(r Resource) bool { return r.Kind == kind })
	if i < 0 {
		return Resource{}, false
	}
	return c.Resources[i], true
}

// GroupFailed reports whether discovery failed for any version of a group.
func (c Catalog) GroupFailed(group string) bool {
	return slices.ContainsFunc(c.Failed, func(f DiscoveryFailure) bool { return f.Group == group })
}

// WithPrevious adds the earlier resources whose API now fails discovery, since they are stale rather than removed.
// The other earlier resources that are no longer served go to Withdrawn.
func (c Catalog) WithPrevious(earlier []Resource) Catalog {
	kept := Catalog{Resources: slices.Clone(c.Resources), Version: c.Version, Failed: c.Failed}
	for _, old := range earlier {
		if _, known := kept.Find(old.Kind); known {
			continue
		}
		if !c.GroupFailed(old.Group) {
			kept.Withdrawn = append(kept.Withdrawn, old)
			continue
		}
		old.Preferred = old.Preferred && !slices.ContainsFunc(kept.Resources, func(r Resource) bool {
			return r.Preferred && r.GroupKind() == old.GroupKind()
		})
		kept.Resources = append(kept.Resources, old)
	}
	return kept
}
