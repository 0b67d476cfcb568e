package replication

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// StatusAnnotation is kube-mgmt's, and says whether a ConfigMap has loaded.
const StatusAnnotation = "openpolicyagent.org/kube-mgmt-status"

// Requirements is what replication asks of a pool.
type Requirements struct {
	pool.Replication
	Streams  []pool.Stream
	Problems []finding.Problem
}

// Resolve resolves the settings against what a cluster serves. referenced holds the
// plurals that dynamic replication has found.
func (s *Settings) Resolve(catalog object.Catalog, referenced []string) Requirements {
	var needs Requirements
	if err := s.Conflicts(); err != nil {
		needs.Problems = append(needs.Problems, finding.Gap(finding.Misconfigured, finding.Component("replication"), "%v", err))
	}
	// Of two resources with one plural, one that is served gets the place.
	for _, resource := range s.Resources {
		if _, served := findVersion(catalog.Resources, resource); served || catalog.GroupFailed(resource.Group) {
			s.addResource(&needs, catalog, resource)
		}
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

func (r *Requirements) has(source pool.Source) bool {
	return slices.ContainsFunc(r.Sources, func(s pool.Source) bool { return s.ID() == source.ID() })
}

func (r *Requirements) add(source pool.Source, resource object.Resource, selection object.Selection) {
	stream := pool.Stream{Resource: resource, Selection: selection, SelectionKey: selection.ID()}
	source.Stream = stream.ID()
	r.Sources, r.Streams = append(r.Sources, source), append(r.Streams, stream)
}

func (s *Settings) sourceOf(plural string) pool.Source {
	return pool.Source{Role: pool.RoleObjects, Path: append(slices.Clip(s.Path), plural)}
}

// findVersion returns the wanted version of a resource, else the preferred one, else any.
func findVersion(all []object.Resource, wanted Resource) (best object.Resource, found bool) {
	for _, r := range all {
		switch {
		case r.Group != wanted.Group || r.Plural != wanted.Resource:
		case r.Version == wanted.Version:
			return r, true
		case !found || r.Preferred:
			best, found = r, true
		}
	}
	return best, found
}

// addUnreadable adds a source without a stream. OPAs keep what they have of it, and a new one is not whole.
func (r *Requirements) addUnreadable(source pool.Source, gap finding.Problem) {
	r.Sources, r.Problems = append(r.Sources, source), append(r.Problems, gap)
}

func (s *Settings) addResource(needs *Requirements, catalog object.Catalog, wanted Resource) {
	source, selection := s.sourceOf(wanted.Resource), wanted.Selection
	resource, served := findVersion(catalog.Resources, wanted)
	earlier, withdrawn := findVersion(catalog.Withdrawn, wanted)
	switch {
	case needs.has(source):
		return
	case s.exposesSecrets(wanted):
		needs.addUnreadable(source, finding.Gap(finding.SecretsNotAllowed, wanted.subject(), "%v", errSecrets))
		return
	case served && resource.Version == wanted.Version:
	case served:
		needs.Problems = append(needs.Problems,
			finding.Note(finding.NotServed, wanted.subject(), "the cluster does not serve this version, so %s is replicated in its place", resource.APIVersion()))
	case withdrawn:
		// Its stream stays, and so the last objects stay in the ledger for OPAs and coordinators that restart.
		resource = earlier
		needs.Problems = append(needs.Problems,
			finding.Gap(finding.NotServed, wanted.subject(), "the cluster no longer serves it, so OPAs keep its last objects%s", suggestion(catalog, wanted)))
	case catalog.GroupFailed(wanted.Group):
		needs.addUnreadable(source, finding.Gap(finding.DiscoveryFailed, wanted.subject(), "not replicated, because the discovery of its API failed"))
		return
	default:
		needs.addUnreadable(source,
			finding.Gap(finding.NotServed, wanted.subject(), "not replicated, because the cluster does not serve it%s", suggestion(catalog, wanted)))
		return
	}

	if right := map[bool]string{true: NamespacedFlag, false: ClusterFlag}[resource.Namespaced]; wanted.Flag != "" && wanted.Flag != right {
		needs.Problems = append(needs.Problems, finding.Note(finding.Misconfigured, wanted.subject(), "%s names it, but its scope calls for %s; it is laid out as that would", wanted.Flag, right))
	}
	if resource.Namespaced {
		for _, name := range slices.Concat(s.IgnoredNamespaces, wanted.IgnoredNamespaces) {
			selection.Fields = strings.TrimPrefix(selection.Fields+",metadata.namespace!="+name, ",")
		}
	}
	needs.add(source, resource, selection)
}

func suggestion(catalog object.Catalog, wanted Resource) string {
	for _, r := range catalog.Resources {
		if r.Preferred && r.HasName(wanted.Resource) {
			return "; it does serve " + r.APIVersion() + "/" + r.Plural
		}
	}
	return ""
}

// findPlural prefers the core group. Other plurals that are not unique must be configured.
func (s *Settings) findPlural(needs *Requirements, catalog object.Catalog, plural string) (Resource, bool) {
	if needs.has(s.sourceOf(plural)) {
		return Resource{}, false
	}
	candidates := slices.DeleteFunc(slices.Clone(catalog.Resources), func(r object.Resource) bool { return !r.Preferred || r.Plural != plural })
	if i := slices.IndexFunc(catalog.Withdrawn, func(r object.Resource) bool { return r.Plural == plural }); i >= 0 && len(candidates) == 0 {
		candidates = catalog.Withdrawn[i : i+1]
	}
	if core := slices.IndexFunc(candidates, func(r object.Resource) bool { return r.Group == "" }); core >= 0 {
		candidates = candidates[core : core+1]
	}
	switch {
	case len(candidates) == 0 && len(catalog.Failed) > 0:
		needs.addUnreadable(s.sourceOf(plural), finding.Gap(finding.DiscoveryFailed, finding.Resource("", plural), "OPA's policies read it, and it may be in an API whose discovery failed"))
	case len(candidates) == 0:
		source := s.sourceOf(plural)
		source.Optional = true
		needs.Sources = append(needs.Sources, source)
		needs.Problems = append(needs.Problems, finding.Note(finding.NotServed, finding.Resource("", plural), "OPA's policies read it, but the cluster serves no such resource"))
	case len(candidates) == 1:
		return Resource{GroupVersionResource: schema.GroupVersionResource{Group: candidates[0].Group, Version: candidates[0].Version, Resource: plural}}, true
	default:
		needs.addUnreadable(s.sourceOf(plural),
			finding.Gap(finding.BundleAnalysis, finding.Resource("", plural), "OPA's policies read it, and it could be any of %v; name one with %s", candidates, NamespacedFlag))
	}
	return Resource{}, false
}

// addConfigMaps reads each namespace alone, so that a Role in it is enough.
func (s *Settings) addConfigMaps(needs *Requirements) {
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
	shape := object.FieldFilter{Keep: []object.FieldPath{
		{"data"}, {"metadata", "uid"}, {"metadata", "resourceVersion"}, {"metadata", "annotations", StatusAnnotation},
		{"metadata", "managedFields", "manager"}, {"metadata", "managedFields", "fieldsV1", "f:metadata", "f:annotations", "f:" + StatusAnnotation},
	}}
	for _, namespace := range namespaces {
		for _, role := range []pool.Role{pool.RolePolicies, pool.RoleData} {
			if selector, enabled := selectors[role]; enabled {
				source := pool.Source{Role: role, Path: strings.Fields(namespace)}
				needs.add(source, configMaps(), object.Selection{Namespace: namespace, Labels: selector, FieldFilter: shape})
			}
		}
	}
}

func configMaps() object.Resource {
	return object.Resource{Kind: object.Kind{Version: "v1", Kind: "ConfigMap"}, Plural: "configmaps", Namespaced: true, Watchable: true, Preferred: true}
}
