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

// Namespaces is the resource that every cluster serves Namespaces as.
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

// HasName reports whether a name, as kubectl would take it, means the resource:
// Secret, secrets or events.events.k8s.io. Without a group, it means any.
func (r Resource) HasName(name string) bool {
	name, group, hasGroup := strings.Cut(name, ".")
	return (!hasGroup || group == r.Group) && (strings.EqualFold(name, r.Kind.Kind) || strings.EqualFold(name, r.Plural))
}

// Catalog is what an API server serves.
type Catalog struct {
	Resources []Resource
	// Failed holds the API versions whose discovery failed. Absence from
	// Resources proves nothing about them.
	Failed []DiscoveryFailure
	// Withdrawn holds the resources that were read earlier, and are no longer served. Retaining sets it.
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

// WithPrevious returns the catalog with those earlier resources added whose
// discovery has failed since: they are stale, not removed. The others that it lacks are Withdrawn.
func (c Catalog) WithPrevious(earlier []Resource) Catalog {
	kept := Catalog{Resources: slices.Clone(c.Resources), Failed: c.Failed}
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
