package replication

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Requirements is what replication asks of the planner: the sources, and the streams that feed them.
type Requirements struct {
	pool.Replication
	Streams  []pool.Stream
	Problems []finding.Problem
}

// Resolve matches the settings with what a cluster serves. referenced holds the plurals that dynamic replication has found.
func (s *Settings) Resolve(catalog object.Catalog, referenced []string) Requirements {
	r := resolver{settings: s, catalog: catalog}
	if err := s.Conflicts(); err != nil {
		r.report(finding.Gap(finding.Misconfigured, finding.Component("replication"), "%v", err))
	}
	// Two resources with one plural have one path in OPA. A served one must get it, so those go first.
	for _, resource := range s.Resources {
		if _, served := findVersion(catalog.Resources, resource); served || catalog.GroupFailed(resource.Group) {
			r.addResource(resource)
		}
	}
	for _, resource := range s.Resources {
		r.addResource(resource)
	}
	for _, plural := range referenced {
		r.addPlural(plural)
	}
	r.addConfigMaps()
	return r.Requirements
}

type resolver struct {
	Requirements
	settings *Settings
	catalog  object.Catalog
}

// newSource returns the source for a plural, and false if it has been added already.
func (r *resolver) newSource(plural string) (pool.Source, bool) {
	source := pool.Source{Role: pool.RoleObjects, Path: childPath(r.settings.Path, plural)}
	return source, !slices.ContainsFunc(r.Sources, func(s pool.Source) bool { return s.ID() == source.ID() })
}

func (r *resolver) report(problem finding.Problem) { r.Problems = append(r.Problems, problem) }

func (r *resolver) add(source pool.Source, resource object.Resource, selection object.Selection) {
	stream := pool.Stream{Resource: resource, Selection: selection, SelectionKey: selection.ID()}
	source.Stream = stream.ID()
	r.Sources = append(r.Sources, source)
	r.Streams = append(r.Streams, stream)
}

// addUnreadable adds a source without a stream. OPAs keep what they have of it. Unless it is optional, a new OPA is not ready.
func (r *resolver) addUnreadable(source pool.Source, why finding.Problem) {
	r.Sources = append(r.Sources, source)
	r.report(why)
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

func (r *resolver) addResource(wanted Resource) {
	source, isNew := r.newSource(wanted.Resource)
	resource, served := findVersion(r.catalog.Resources, wanted)
	earlier, withdrawn := findVersion(r.catalog.Withdrawn, wanted)
	subject := finding.Subject{Type: finding.SubjectResource, Group: wanted.Group, Version: wanted.Version, Name: wanted.Resource}
	switch {
	case !isNew:
		return
	case r.settings.exposesSecrets(wanted):
		r.addUnreadable(source, finding.Gap(finding.SecretsNotAllowed, subject, "%v", errSecrets))
		return
	case served && resource.Version == wanted.Version:
	case served:
		r.report(finding.Note(finding.NotServed, subject,
			"the cluster does not serve this version, so %s is replicated in its place", resource.APIVersion()))
	case withdrawn:
		// Keeping the stream keeps its last objects in the ledger, for OPAs and coordinators that restart.
		resource = earlier
		r.report(finding.Gap(finding.NotServed, subject,
			"the cluster no longer serves it, so OPAs keep its last objects%s", r.suggestion(wanted)))
	case r.catalog.GroupFailed(wanted.Group):
		r.addUnreadable(source, finding.Gap(finding.DiscoveryFailed, subject, "not replicated, because the discovery of its API failed"))
		return
	default:
		r.addUnreadable(source, finding.Gap(finding.NotServed, subject,
			"not replicated, because the cluster does not serve it%s", r.suggestion(wanted)))
		return
	}

	rightFlag := ClusterFlag
	if resource.Namespaced {
		rightFlag = NamespacedFlag
		for _, name := range slices.Concat(r.settings.IgnoredNamespaces, wanted.IgnoredNamespaces) {
			wanted.FieldSelector = strings.TrimPrefix(wanted.FieldSelector+",metadata.namespace!="+name, ",")
		}
	}
	if wanted.Flag != "" && wanted.Flag != rightFlag {
		r.report(finding.Note(finding.Misconfigured, subject,
			"%s names it, but its scope calls for %s; it is laid out as that would", wanted.Flag, rightFlag))
	}
	r.add(source, resource, wanted.Selection)
}

func (r *resolver) suggestion(wanted Resource) string {
	for _, served := range r.catalog.Resources {
		if served.Preferred && served.HasName(wanted.Resource) {
			return "; it does serve " + served.APIVersion() + "/" + served.Plural
		}
	}
	return ""
}

// addPlural adds a resource that OPA's policies read. If several groups have the plural, it means the core group's.
func (r *resolver) addPlural(plural string) {
	source, isNew := r.newSource(plural)
	if !isNew {
		return
	}
	named := func(c object.Resource) bool { return c.Plural == plural }
	candidates := slices.DeleteFunc(slices.Clone(r.catalog.Resources), func(c object.Resource) bool { return !c.Preferred || !named(c) })
	if i := slices.IndexFunc(r.catalog.Withdrawn, named); i >= 0 && len(candidates) == 0 {
		candidates = r.catalog.Withdrawn[i : i+1]
	}
	if core := slices.IndexFunc(candidates, func(c object.Resource) bool { return c.Group == "" }); core >= 0 {
		candidates = candidates[core : core+1]
	}
	subject := finding.Resource("", plural)
	switch {
	case len(candidates) == 1:
		found := schema.GroupVersionResource{Group: candidates[0].Group, Version: candidates[0].Version, Resource: plural}
		r.addResource(Resource{GroupVersionResource: found})
	case len(candidates) > 1:
		r.addUnreadable(source, finding.Gap(finding.BundleAnalysis, subject,
			"OPA's policies read it, and it could be any of %v; name one with %s", candidates, NamespacedFlag))
	case len(r.catalog.Failed) > 0:
		r.addUnreadable(source, finding.Gap(finding.DiscoveryFailed, subject,
			"OPA's policies read it, and it may be in an API whose discovery failed"))
	default:
		source.Optional = true
		r.addUnreadable(source, finding.Note(finding.NotServed, subject, "OPA's policies read it, but the cluster serves no such resource"))
	}
}

// addConfigMaps adds streams for each namespace, so that a Role in each is enough permission.
func (r *resolver) addConfigMaps() {
	s := r.settings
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
	// A ConfigMap with both labels is data.
	if s.Policies != nil && s.Data != nil {
		selectors[pool.RolePolicies] += "," + s.Data.Key + "!=" + s.Data.Value
	}
	// The metadata is what the Annotator's writes need.
	fields := object.FieldFilter{Keep: []object.FieldPath{
		{"data"}, {"metadata", "uid"}, {"metadata", "resourceVersion"}, {"metadata", "annotations", StatusAnnotation},
		{"metadata", "managedFields", "manager"},
		{"metadata", "managedFields", "fieldsV1", "f:metadata", "f:annotations", "f:" + StatusAnnotation},
	}}
	for _, namespace := range namespaces {
		for _, role := range []pool.Role{pool.RolePolicies, pool.RoleData} {
			if selector, enabled := selectors[role]; enabled {
				source := pool.Source{Role: role, Path: strings.Fields(namespace)}
				r.add(source, configMapResource(), object.Selection{Namespace: namespace, LabelSelector: selector, FieldFilter: fields})
			}
		}
	}
}

func configMapResource() object.Resource {
	kind := object.Kind{Version: "v1", Kind: "ConfigMap"}
	return object.Resource{Kind: kind, Plural: "configmaps", Namespaced: true, Watchable: true, Preferred: true}
}
