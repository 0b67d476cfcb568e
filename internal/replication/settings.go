package replication

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// DefaultView holds everything that is configured.
	DefaultView = "kubernetes"
	// AllNamespaces is the wildcard in Settings.Namespaces.
	AllNamespaces = "*"
)

// Settings says what to replicate.
type Settings struct {
	// Path is where resources go, under data.
	Path      []string
	Resources []Resource
	// IgnoredNamespaces are left out of every namespaced resource.
	IgnoredNamespaces []string
	// Namespaces is where to look for policy and data ConfigMaps.
	Namespaces []string
	// Policies and Data are the labels of those ConfigMaps. Nil turns one off.
	Policies, Data *Label
	Views          []View
	// Default applies to DefaultView.
	Default BundleOptions
	// AllowSecrets lets the contents of Secrets into the ledger.
	AllowSecrets bool
}

// Label is a key and its value.
type Label struct{ Key, Value string }

// Resource is one to replicate.
type Resource struct {
	schema.GroupVersionResource
	// Flag is NamespacedFlag or ClusterFlag if one of those named the resource, and else empty.
	Flag string
	object.Selection
	IgnoredNamespaces []string
}

// The flags that name resources. Each implies a scope.
const (
	NamespacedFlag = "--replicate"
	ClusterFlag    = "--replicate-cluster"
)

func (r Resource) String() string { return r.GroupVersion().String() + "/" + r.Resource }

// ParseResource reads [GROUP/]VERSION/RESOURCE.
func ParseResource(text string) (Resource, error) {
	pattern := regexp.MustCompile(`^(?:([a-z0-9.-]*)/)?(v[a-z0-9]+)/([a-z0-9-]+)$`)
	parts := pattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return Resource{}, fmt.Errorf("%q is not [GROUP/]VERSION/RESOURCE, such as v1/pods or apps/v1/deployments", text)
	}
	return Resource{GroupVersionResource: schema.GroupVersionResource{Group: parts[1], Version: parts[2], Resource: parts[3]}}, nil
}

// View is a subset of what is replicated, served as a bundle of its own.
type View struct {
	Name string
	// Filters holds the resources of the view, by plural. Nil means all of them, unfiltered.
	Filters        map[string]Filter
	Policies, Data bool
	BundleOptions
	// resourcePath is Settings.Path.
	resourcePath []string
}

// BundleOptions are off by default, since each can harm an OPA.
type BundleOptions struct {
	// Deltas make OPA recompile its policies in place, and queries that run meanwhile miss rules.
	Deltas bool `json:"deltas"`
	// OwnedPackages become roots even where that erases what others keep below them.
	OwnedPackages []string `json:"ownedPackages"`
}

// Filter narrows a resource in one View.
type Filter struct {
	// Namespaces is empty for all. It does not apply to cluster-scoped objects.
	Namespaces []string
	// Labels is nil for all.
	Labels labels.Selector
	object.FieldFilter
}

// AllViews returns the default view and the named ones.
func (s *Settings) AllViews() []View {
	views := append([]View{{Name: DefaultView, Policies: true, Data: true, BundleOptions: s.Default}}, s.Views...)
	for i := range views {
		views[i].resourcePath = s.Path
	}
	return views
}

// ReadsConfigMaps reports whether any ConfigMap could be a policy or data.
func (s *Settings) ReadsConfigMaps() bool {
	return len(s.Namespaces) > 0 && (s.Policies != nil || s.Data != nil)
}

// Validate finds the mistakes that do not depend on the cluster. With dynamic replication, a
// view may name resources that are not configured.
func (s *Settings) Validate(dynamic bool) error {
	var errs []error
	if len(s.Path) == 0 || !canBeRoot(s.Path) || s.Path[0] == MarkerRoot || usedByOPA(s.Path) {
		errs = append(errs,
			fmt.Errorf("--replicate-path must be a path such as kubernetes, outside %s and OPA's own documents", MarkerRoot))
	}
	for flag, names := range map[string][]string{"--namespaces": s.Namespaces, "--replicate-ignore-namespaces": s.IgnoredNamespaces} {
		for _, name := range names {
			if len(validation.IsDNS1123Label(name)) > 0 && (name != AllNamespaces || flag != "--namespaces") {
				errs = append(errs, fmt.Errorf("%s: %q is not the name of a namespace", flag, name))
			}
		}
	}
	for flags, label := range map[string]*Label{"--policy-label and --policy-value": s.Policies, "--data-label and --data-value": s.Data} {
		if label != nil && len(validation.IsQualifiedName(label.Key))+len(validation.IsValidLabelValue(label.Value)) > 0 {
			errs = append(errs, fmt.Errorf("%s: %s=%s is not a label", flags, label.Key, label.Value))
		}
	}
	for _, resource := range s.Resources {
		if s.exposesSecrets(resource) {
			errs = append(errs, errSecrets)
		}
	}
	for _, view := range s.Views {
		for plural, filter := range view.Filters {
			switch i := slices.IndexFunc(s.Resources, func(r Resource) bool { return r.Resource == plural }); {
			case i < 0 && !dynamic:
				errs = append(errs, fmt.Errorf("the bundle %s names %s, which is not replicated", view.Name, plural))
			case i >= 0 && filter.Labels != nil && s.Resources[i].Hides("metadata", "labels"):
				errs = append(errs, fmt.Errorf("the bundle %s selects %s by label, but their labels are not kept", view.Name, plural))
			}
		}
	}
	return errors.Join(errs...)
}

var errSecrets = errors.New("replicating secrets would put their contents in Redis; " +
	"drop their data and metadata.annotations, or set --allow-secrets-in-redis")

// exposesSecrets checks annotations too, since kubectl apply copies a Secret's data into one.
func (s *Settings) exposesSecrets(r Resource) bool {
	return !s.AllowSecrets && r.Group == "" && r.Resource == "secrets" &&
		(!r.Hides("data") || !r.Hides("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"))
}

// Conflicts names the resources that have the same plural as an earlier one, and so the same path in OPA.
func (s *Settings) Conflicts() error {
	var errs []error
	for i, resource := range s.Resources {
		first := slices.IndexFunc(s.Resources, func(r Resource) bool { return r.Resource == resource.Resource })
		if first < i {
			errs = append(errs, fmt.Errorf("%s and %s would both be data.%s.%s; only the first can be replicated",
				s.Resources[first], resource, strings.Join(s.Path, "."), resource.Resource))
		}
	}
	return errors.Join(errs...)
}

// Add adds a resource. One that is there already keeps its Flag, and takes the new selection.
func (s *Settings) Add(resource Resource) {
	i := slices.IndexFunc(s.Resources, func(r Resource) bool { return r.GroupVersionResource == resource.GroupVersionResource })
	if i < 0 {
		s.Resources = append(s.Resources, resource)
		return
	}
	resource.Flag = s.Resources[i].Flag
	s.Resources[i] = resource
}
