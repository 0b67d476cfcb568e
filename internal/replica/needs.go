package replica

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// StatusAnnotation is kube-mgmt's, and says whether a ConfigMap has loaded.
const StatusAnnotation = "openpolicyagent.org/kube-mgmt-status"

// Needs is what replication asks of a pool.
type Needs struct {
	pool.Replication
	Streams  []pool.Stream
	Problems []finding.Problem
}

// Needs resolves the settings against what a cluster serves. referenced holds the
// plurals that dynamic replication has found.
func (s *Settings) Needs(catalog object.Catalog, referenced []string) Needs {
	var needs Needs
	if err := s.Clashes(); err != nil {
		needs.Problems = append(needs.Problems, finding.Gap("replication", "%v", err))
	}
	for _, resource := range s.Resources {
		s.addResource(&needs, catalog, resource)
	}
	for _, plural := range referenced {
		if resource, found := s.findPlural(&needs, catalog, plural); found {
			s.addResource(&needs, catalog, resource)
		}
	}
	s.addConfigMaps(&needs)
	return needs
}

func (n *Needs) has(source pool.Source) bool {
	return slices.ContainsFunc(n.Sources, func(s pool.Source) bool { return s.ID() == source.ID() })
}

func (n *Needs) add(source pool.Source, resource object.Resource, selection object.Selection) {
	stream := pool.Stream{Resource: resource, Selection: selection, View: selection.View()}
	source.Stream = stream.ID()
	n.Sources, n.Streams = append(n.Sources, source), append(n.Streams, stream)
}

func (s *Settings) sourceOf(plural string) pool.Source {
	return pool.Source{Role: pool.RoleObjects, Path: append(slices.Clip(s.Path), plural)}
}

func (s *Settings) addResource(needs *Needs, catalog object.Catalog, wanted Resource) {
	source := s.sourceOf(wanted.Resource)
	i := slices.IndexFunc(catalog.Resources, func(r object.Resource) bool {
		return r.Group == wanted.Group && r.Version == wanted.Version && r.Plural == wanted.Resource
	})
	switch {
	case needs.has(source):
		return
	case s.exposesSecrets(wanted):
		needs.Sources, needs.Problems = append(needs.Sources, source), append(needs.Problems, finding.Gap(wanted.String(), "%v", errSecrets))
		return
	case i < 0 && catalog.GroupFailed(wanted.Group):
		needs.Sources = append(needs.Sources, source)
		needs.Problems = append(needs.Problems, finding.Gap(wanted.String(), "not replicated, because the discovery of its API failed"))
		return
	case i < 0:
		needs.Problems = append(needs.Problems, finding.Note(wanted.String(), "not replicated, because the cluster does not serve it%s", otherVersion(catalog, wanted)))
		return
	}

	resource, selection := catalog.Resources[i], wanted.Selection
	if right := map[bool]string{true: NamespacedFlag, false: ClusterFlag}[resource.Namespaced]; wanted.Flag != "" && wanted.Flag != right {
		needs.Problems = append(needs.Problems, finding.Note(wanted.String(), "%s names it, but its scope calls for %s; it is laid out as that would", wanted.Flag, right))
	}
	if resource.Namespaced {
		for _, name := range slices.Concat(s.IgnoredNamespaces, wanted.IgnoredNamespaces) {
			selection.Fields = strings.TrimPrefix(selection.Fields+",metadata.namespace!="+name, ",")
		}
	}
	needs.add(source, resource, selection)
}

func otherVersion(catalog object.Catalog, wanted Resource) string {
	for _, r := range catalog.Resources {
		if r.Preferred && r.AnswersTo(wanted.Resource) {
			return "; it does serve " + r.APIVersion() + "/" + r.Plural
		}
	}
	return ""
}

// findPlural prefers the core group. Other plurals that are not unique must be configured.
func (s *Settings) findPlural(needs *Needs, catalog object.Catalog, plural string) (Resource, bool) {
	if needs.has(s.sourceOf(plural)) {
		return Resource{}, false
	}
	candidates := slices.DeleteFunc(slices.Clone(catalog.Resources), func(r object.Resource) bool { return !r.Preferred || r.Plural != plural })
	if core := slices.IndexFunc(candidates, func(r object.Resource) bool { return r.Group == "" }); core >= 0 {
		candidates = candidates[core : core+1]
	}
	switch {
	case len(candidates) == 0 && len(catalog.Failed) > 0:
		needs.Sources = append(needs.Sources, s.sourceOf(plural))
		needs.Problems = append(needs.Problems, finding.Gap(plural, "OPA's policies read it, and it may be in an API whose discovery failed"))
	case len(candidates) == 0:
		needs.Problems = append(needs.Problems, finding.Note(plural, "OPA's policies read it, but the cluster serves no such resource"))
	case len(candidates) == 1:
		return Resource{GroupVersionResource: schema.GroupVersionResource{Group: candidates[0].Group, Version: candidates[0].Version, Resource: plural}}, true
	default:
		needs.Sources = append(needs.Sources, s.sourceOf(plural))
		needs.Problems = append(needs.Problems, finding.Gap(plural, "OPA's policies read it, and it could be any of %v; name one with %s", candidates, NamespacedFlag))
	}
	return Resource{}, false
}

// addConfigMaps reads each namespace alone, so that a Role in it is enough.
func (s *Settings) addConfigMaps(needs *Needs) {
	namespaces := slices.Compact(slices.Sorted(slices.Values(s.Namespaces)))
	if slices.Contains(namespaces, AllNamespaces) {
		namespaces = []string{""}
	}
	selectors := map[pool.Role]string{}
	if s.Policies != nil {
		selectors[pool.RolePolicies] = s.Policies.Key + "=" + s.Policies.Value
	}
	if s.Data != nil {
		selectors[pool.RoleData] = s.Data.Key + "=" + s.Data.Value
	}
	// With both labels, a ConfigMap is data.
	if s.Policies != nil && s.Data != nil {
		selectors[pool.RolePolicies] += "," + s.Data.Key + "!=" + s.Data.Value
	}
	shape := object.Shape{Keep: []object.FieldPath{
		{"data"}, {"metadata", "uid"}, {"metadata", "resourceVersion"}, {"metadata", "annotations", StatusAnnotation},
		{"metadata", "managedFields", "manager"}, {"metadata", "managedFields", "fieldsV1", "f:metadata", "f:annotations", "f:" + StatusAnnotation},
	}}
	for _, namespace := range namespaces {
		for _, role := range []pool.Role{pool.RolePolicies, pool.RoleData} {
			if selector, enabled := selectors[role]; enabled {
				source := pool.Source{Role: role, Path: strings.Fields(namespace)}
				needs.add(source, configMaps(), object.Selection{Namespace: namespace, Labels: selector, Shape: shape})
			}
		}
	}
}

func configMaps() object.Resource {
	return object.Resource{Kind: object.Kind{Version: "v1", Kind: "ConfigMap"}, Plural: "configmaps", Namespaced: true, Watchable: true, Preferred: true}
}
