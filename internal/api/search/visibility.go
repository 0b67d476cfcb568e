package search

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Place is a kind in a namespace, which is empty for a cluster-scoped kind. It is the unit of what a viewer may see.
type Place struct {
	Kind      schema.GroupKind
	Namespace string
}

// placeOf takes a namespace as filters and counts have it. Listing Namespaces needs a permission in the whole cluster.
func placeOf(kind schema.GroupKind, namespace string) Place {
	if isNamespace(kind) {
		namespace = ""
	}
	return Place{Kind: kind, Namespace: namespace}
}

// PlaceOf returns where an object is.
func PlaceOf(o finding.Object) Place {
	return placeOf(schema.GroupKind{Group: o.Group, Kind: o.Kind}, o.Namespace)
}

// Visible says which of some places a viewer may list. The plan may be nil.
func Visible(ctx context.Context, viewer *auth.Viewer, plan *pool.Plan, places map[Place]bool) (map[Place]bool, error) {
	resources := map[schema.GroupKind]schema.GroupResource{}
	for i := 0; plan != nil && i < len(plan.Streams); i++ {
		resources[plan.Streams[i].GroupKind()] = schema.GroupResource{Group: plan.Streams[i].Group, Resource: plan.Streams[i].Plural}
	}
	accessTo := func(place Place) auth.Access {
		resource, planned := resources[place.Kind]
		if !planned {
			// The history and the trend have kinds that are no longer audited. A wrong guess is denied.
			guessed := object.GuessResource(object.Kind{Group: place.Kind.Group, Kind: place.Kind.Kind})
			resource = schema.GroupResource{Group: guessed.Group, Resource: guessed.Plural}
		}
		return auth.Access{Resource: resource, Namespace: place.Namespace}
	}
	wanted := make(map[auth.Access]bool, len(places))
	for place := range places {
		wanted[accessTo(place)] = true
	}
	allowed, err := viewer.Allowed(ctx, wanted)
	if err != nil {
		return nil, err
	}
	visible := map[Place]bool{}
	for place := range places {
		if allowed[accessTo(place)] {
			visible[place] = true
		}
	}
	return visible, nil
}

// restrict drops the rows that the viewer may not see.
func (m *Matches) restrict(ctx context.Context, viewer *auth.Viewer) error {
	visible, err := Visible(ctx, viewer, m.selection.plan, m.places())
	namespaces := map[schema.GroupKind][]string{}
	for place := range visible {
		namespaces[place.Kind] = append(namespaces[place.Kind], place.Namespace)
	}
	for _, names := range namespaces {
		slices.Sort(names)
	}
	for s := range m.eachRange {
		var kept [][]row
		length := 0
		for _, name := range namespaces[s.kind] {
			rows := inNamespaces(s.rows, name, name)
			kept, length = append(kept, rows), length+len(rows)
		}
		if length < len(s.rows) {
			s.rows = slices.Concat(kept...)
		}
	}
	return err
}

// places returns those that have findings, within the filter's namespaces.
func (m *Matches) places() map[Place]bool {
	namespaces := map[schema.GroupKind]map[string]bool{}
	for s := range m.eachRange {
		if namespaces[s.kind] == nil {
			namespaces[s.kind] = map[string]bool{}
		}
		names := namespaces[s.kind]
		for i, r := range s.rows {
			if i == 0 || r.Namespace != s.rows[i-1].Namespace {
				names[r.Namespace] = true
			}
		}
	}
	places := map[Place]bool{}
	for kind, names := range namespaces {
		for name := range names {
			if isNamespace(kind) || m.selection.selectsNamespace(name) {
				places[placeOf(kind, name)] = true
			}
		}
	}
	return places
}

// checkPermissions adds a gap where the filter asks only for what the viewer may not list, since no findings there would
// read as all clear. It says the same whether or not the namespace exists.
func (s *Selection) checkPermissions(ctx context.Context, viewer *auth.Viewer) error {
	namespaces := s.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	places := map[Place]bool{}
	for i := 0; s.plan != nil && i < len(s.plan.Streams); i++ {
		for _, namespace := range namespaces {
			// Without a namespace in the filter, a namespaced kind may be visible in any.
			if stream := &s.plan.Streams[i]; s.kinds[stream.GroupKind()] && stream.Namespaced == (namespace != "") {
				places[Place{Kind: stream.GroupKind(), Namespace: namespace}] = true
			}
		}
	}
	visible, err := Visible(ctx, viewer, s.plan, places)
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		var denied []string
		someVisible := false
		for place := range places {
			if place.Namespace == namespace && !visible[place] {
				denied = append(denied, place.Kind.String())
			}
			someVisible = someVisible || (place.Namespace == namespace && visible[place])
		}
		slices.Sort(denied)
		s.reportDenied(viewer, namespace, denied, someVisible)
	}
	return nil
}

func (s *Selection) reportDenied(viewer *auth.Viewer, namespace string, kinds []string, someVisible bool) {
	report, subject, where := finding.Note, finding.Argument(namespace), "there"
	if namespace == "" {
		subject, where = finding.Argument("kind"), "in the cluster"
	}
	switch {
	case len(kinds) == 0, namespace == "" && len(s.Kinds) == 0 && s.Scope != api.ClusterScope:
		return
	case len(s.Kinds) > 0 || !someVisible:
		report = finding.Gap
	}
	s.Problems = append(s.Problems, report(finding.Forbidden, subject,
		"findings are left out, because %s may not list these kinds %s: %s", viewer.Name(), where, strings.Join(kinds, ", ")))
}
