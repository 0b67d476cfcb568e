// Package search finds the findings that an api.Filter selects, and divides them into pages.
//
// Resolve turns a filter into a Selection. Selection.ReadPage then reads one page straight from the ledger. Text search,
// counts and exports need every finding, so they use the in-memory copy that an Indexer keeps.
//
// Callers must check that the ledger is sealed, and must fill in each page's Complete and Problems. Findings.Select hides
// what an auth.Viewer may not see. Nothing else does, so other callers must ask Visible.
package search

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Selection is a filter that has been resolved against the plan and the cluster's Namespaces.
type Selection struct {
	api.Filter
	// Problems names each value of the filter that matches nothing, so that a typo does not look like a clean result.
	Problems []finding.Problem

	// plan may be nil. now decides which Exemptions are in force.
	plan   *pool.Plan
	triage pool.Triage
	now    time.Time
	// filtersMarks means that the filter asks about owners or exemptions.
	filtersMarks bool
	// constraints is keyed by constraint key.
	constraints map[string]finding.Constraint
	kinds       map[schema.GroupKind]bool
	// namespaces is nil if all are selected.
	namespaces map[string]bool
	// A finding must have been first seen between these times. A zero time is no limit.
	seenAfter, seenBefore time.Time
	terms                 terms
}

// Resolve takes a filter from api.ParseFilter, and a plan that may be nil. It fails if the filter has a namespace selector
// and no Namespaces are known, or if the permissions of the context's auth.Viewer are not.
func Resolve(ctx context.Context, f api.Filter, plan *pool.Plan, t pool.Triage, namespaces pool.Namespaces) (*Selection, error) {
	s := newSelection(f, plan, t)
	viewer := auth.ViewerOf(ctx)
	if len(f.Namespaces) > 0 || f.NamespaceSelector != "" {
		if err := s.resolveNamespaces(ctx, namespaces, viewer != nil); err != nil {
			return nil, err
		}
	}
	if viewer != nil {
		return s, s.checkPermissions(ctx, viewer)
	}
	s.checkExemptions()
	return s, nil
}

func newSelection(f api.Filter, plan *pool.Plan, t pool.Triage) *Selection {
	s := &Selection{
		Filter: f, Problems: slices.Clone(t.Gaps), plan: plan, triage: t, now: time.Now(), filtersMarks: filtersMarks(f),
		constraints: map[string]finding.Constraint{}, terms: parseTerms(f.Search),
	}
	if age, err := api.ParseAge(f.OlderThan); err == nil {
		s.seenBefore = s.now.Add(-age)
	}
	if age, err := api.ParseAge(f.NewerThan); err == nil {
		s.seenAfter = s.now.Add(-age)
	}
	if plan != nil {
		s.resolveConstraints(plan)
		s.resolveKinds(plan)
		s.checkTriage()
	}
	return s
}

func (s *Selection) noteNotFound(value, message string) {
	s.Problems = append(s.Problems, finding.Note(finding.NotFound, finding.Argument(value), "%s", message))
}

func (s *Selection) resolveConstraints(plan *pool.Plan) {
	for _, c := range plan.Constraints {
		if s.selectsConstraint(c.Constraint) && s.selectsGuidance(s.triage.Guidance[c.Constraint]) {
			s.constraints[c.Key] = c.Constraint
		}
	}
	for _, name := range s.Constraints {
		if !slices.ContainsFunc(plan.Constraints, func(c pool.Constraint) bool { return c.HasName(name) }) {
			s.noteNotFound(name, "no such constraint")
		}
	}
}

// AuditedKinds returns the audited kinds that have one of the names, or all of them if there are no names.
func AuditedKinds(plan *pool.Plan, names ...string) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, stream := range plan.Streams {
		if stream.Audited && (len(names) == 0 || slices.ContainsFunc(names, stream.HasName)) {
			kinds[stream.GroupKind()] = true
		}
	}
	return kinds
}

func (s *Selection) resolveKinds(plan *pool.Plan) {
	s.kinds = AuditedKinds(plan, s.Kinds...)
	for _, name := range s.Kinds {
		if len(AuditedKinds(plan, name)) == 0 {
			s.noteNotFound(name, "no such kind is audited")
		}
	}
}

// resolveNamespaces does not tell a viewer which namespaces exist, or which labels they have.
func (s *Selection) resolveNamespaces(ctx context.Context, read pool.Namespaces, forViewer bool) error {
	all, err := read(ctx)
	if err != nil && forViewer {
		err = errors.New("the pool cannot read them")
	}
	s.namespaces = map[string]bool{}
	for _, name := range s.Namespaces {
		s.namespaces[name] = true
		if _, exists := all[object.Key{Name: name}]; exists || forViewer {
			continue
		} else if err == nil {
			s.noteNotFound(name, "no such namespace")
		} else {
			s.Problems = append(s.Problems,
				finding.Note(finding.NotVerified, finding.Argument(name), "whether there is such a namespace is not known: %v", err))
		}
	}
	if s.NamespaceSelector == "" {
		return nil
	}
	if all == nil {
		return fmt.Errorf("namespaceSelector needs the labels of Namespaces: %w", err)
	} else if err != nil {
		s.Problems = append(s.Problems,
			finding.Gap(finding.OutOfDate, finding.Argument("namespaceSelector"), "the labels may be out of date: %v", err))
	}
	labelled, err := withLabels(all, s.NamespaceSelector)
	if len(labelled) == 0 && !forViewer {
		s.noteNotFound(s.NamespaceSelector, "no such namespace")
	}
	if len(s.Namespaces) > 0 {
		maps.DeleteFunc(labelled, func(name string, _ bool) bool { return !s.namespaces[name] })
	}
	s.namespaces = labelled
	return err
}

func withLabels(namespaces map[object.Key]object.Raw, text string) (map[string]bool, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, err
	}
	selected := map[string]bool{}
	for key, raw := range namespaces {
		set := labels.Set{}
		for name, value := range gjson.GetBytes(raw.Body, "metadata.labels").Map() {
			set[name] = value.String()
		}
		if selector.Matches(set) {
			selected[key.Name] = true
		}
	}
	return selected, nil
}

func isNamespace(kind schema.GroupKind) bool { return kind.Kind == "Namespace" && kind.Group == "" }

// namespaceOf returns the namespace under which filters and counts put an object. For a Namespace, that is its own name.
func namespaceOf(kind schema.GroupKind, key object.Key) string {
	if isNamespace(kind) {
		return key.Name
	}
	return key.Namespace
}

func (s *Selection) selectsConstraint(c finding.Constraint) bool {
	return len(s.Constraints) == 0 || slices.ContainsFunc(s.Constraints, c.HasName)
}

func (s *Selection) selectsNamespace(name string) bool {
	return s.namespaces == nil || s.namespaces[name]
}

func (s *Selection) selectsError(failed bool) bool {
	return s.Error == "" || s.Error == strconv.FormatBool(failed)
}

// selects checks every part of the filter except the constraint, the kind, the triage and the search terms.
func (s *Selection) selects(kind schema.GroupKind, key object.Key, result *finding.Result, firstSeen int64) bool {
	switch {
	case !s.selectsNamespace(namespaceOf(kind, key)),
		s.Scope != "" && (s.Scope == api.ClusterScope) != (key.Namespace == ""),
		!s.selectsError(result.Error),
		!s.seenAfter.IsZero() && firstSeen < s.seenAfter.UnixMilli(),
		!s.seenBefore.IsZero() && firstSeen > s.seenBefore.UnixMilli():
		return false
	}
	isOwner := func(workload string) bool {
		owner := finding.Finding{Object: finding.Object{Kind: kind.Kind, Name: key.Name}, Result: *result}.WorkloadOrSelf()
		ownerKind, name, _ := strings.Cut(workload, "/")
		// A finding does not record the API group of its workload.
		ownerKind, _, _ = strings.Cut(ownerKind, ".")
		return name == owner.Name && object.GuessResource(object.Kind{Kind: owner.Kind}).HasName(ownerKind)
	}
	return (len(s.Actions) == 0 || slices.ContainsFunc(s.Actions, result.HasAction)) &&
		(len(s.Workloads) == 0 || slices.ContainsFunc(s.Workloads, isOwner))
}

// SelectsKind also matches a kind that is no longer audited, by guessing its plural, since the history has such kinds.
func (s *Selection) SelectsKind(kind schema.GroupKind) bool {
	guessed := object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind})
	return len(s.Kinds) == 0 || s.kinds[kind] || slices.ContainsFunc(s.Kinds, guessed.HasName)
}

// SelectsFinding checks every part of the filter except the kind. The finding must have its Triage.
func (s *Selection) SelectsFinding(found *finding.Finding) bool {
	o := found.Object
	kind := schema.GroupKind{Group: o.Group, Kind: o.Kind}
	key := object.Key{Namespace: o.Namespace, Name: o.Name}
	if !s.selectsConstraint(found.Constraint) || !s.selects(kind, key, &found.Result, found.FirstSeen.UnixMilli()) ||
		!s.selectsGuidance(found.Guidance) || !s.selectsMarks(found.Owner, found.Exempt(), found.MatchingExemptions) {
		return false
	}
	return len(s.terms) == 0 || s.terms.notInNames(found.Constraint, o.Kind).allIn(searchText(found), strings.ToLower(o.Path()))
}
