package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Namespaces returns the metadata of the cluster's Namespaces. With an error, it returns the last that it knew, or nil.
type Namespaces func(context.Context) (map[object.Key]object.Raw, error)

// selection is a Filter, resolved against a plan and the cluster's Namespaces.
type selection struct {
	Filter
	// constraints is keyed by constraint key.
	constraints map[string]finding.Constraint
	kinds       map[schema.GroupKind]bool
	// namespaces is nil to select all.
	namespaces map[string]bool
	// A finding must have been first seen between these, unless they are zero.
	seenAfter, seenBefore time.Time
	terms                 terms
	// problems names what can match nothing, so that a typing mistake does not read as all clear.
	problems []finding.Problem
}

// resolve takes a nil plan for an empty one. It fails if the filter needs Namespaces that cannot be read.
func (a *API) resolve(ctx context.Context, plan *pool.Plan, f Filter) (*selection, error) {
	s := &selection{Filter: f, constraints: map[string]finding.Constraint{}, terms: parseTerms(f.Search)}
	if age, err := ParseAge(f.OlderThan); err == nil {
		s.seenBefore = time.Now().Add(-age)
	}
	if age, err := ParseAge(f.NewerThan); err == nil {
		s.seenAfter = time.Now().Add(-age)
	}
	if plan != nil {
		s.resolveConstraints(plan)
		s.resolveKinds(plan)
	}
	if len(f.Namespaces) == 0 && f.NamespaceSelector == "" {
		return s, nil
	}
	return s, s.resolveNamespaces(ctx, a.Namespaces)
}

func namesConstraint(name string, c finding.Constraint) bool {
	return name == c.Name || name == c.Kind || strings.EqualFold(name, c.String())
}

func (s *selection) resolveConstraints(plan *pool.Plan) {
	for _, c := range plan.Constraints {
		if s.selectsConstraint(c.Constraint) {
			s.constraints[c.Key] = c.Constraint
		}
	}
	for _, name := range s.Constraints {
		if !slices.ContainsFunc(plan.Constraints, func(c pool.Constraint) bool { return namesConstraint(name, c.Constraint) }) {
			s.problems = append(s.problems, finding.Note(finding.NotFound, finding.Argument(name), "no such constraint"))
		}
	}
}

func selectedKinds(plan *pool.Plan, f Filter) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, stream := range plan.Streams {
		if stream.Audited && (len(f.Kinds) == 0 || slices.ContainsFunc(f.Kinds, stream.HasName)) {
			kinds[stream.GroupKind()] = true
		}
	}
	return kinds
}

func (s *selection) resolveKinds(plan *pool.Plan) {
	s.kinds = selectedKinds(plan, s.Filter)
	for _, name := range s.Kinds {
		if !slices.ContainsFunc(plan.Streams, func(stream pool.Stream) bool { return stream.Audited && stream.HasName(name) }) {
			s.problems = append(s.problems, finding.Note(finding.NotFound, finding.Argument(name), "no such kind is audited"))
		}
	}
}

func (s *selection) resolveNamespaces(ctx context.Context, read Namespaces) error {
	var all map[object.Key]object.Raw
	err := errors.New("this process does not read Namespaces")
	if read != nil {
		all, err = read(ctx)
	}
	s.namespaces = map[string]bool{}
	for _, name := range s.Namespaces {
		s.namespaces[name] = true
		if _, exists := all[object.Key{Name: name}]; !exists && err == nil {
			s.problems = append(s.problems, finding.Note(finding.NotFound, finding.Argument(name), "no such namespace"))
		} else if !exists && read != nil {
			s.problems = append(s.problems, finding.Note(finding.NotVerified, finding.Argument(name), "whether there is such a namespace is not known: %v", err))
		}
	}
	if s.NamespaceSelector == "" {
		return nil
	}
	if all == nil {
		return fmt.Errorf("namespaceSelector needs the labels of Namespaces: %w", err)
	} else if err != nil {
		s.problems = append(s.problems, finding.Gap(finding.OutOfDate, finding.Argument("namespaceSelector"), "the labels may be out of date: %v", err))
	}
	labelled, err := withLabels(all, s.NamespaceSelector)
	if len(labelled) == 0 {
		s.problems = append(s.problems, finding.Note(finding.NotFound, finding.Argument(s.NamespaceSelector), "no such namespace"))
	}
	for name := range labelled {
		if len(s.Namespaces) > 0 && !s.namespaces[name] {
			delete(labelled, name)
		}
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

// namespaceOf is the namespace to which a finding belongs. That of a Namespace is itself.
func namespaceOf(kind schema.GroupKind, key object.Key) string {
	if isNamespace(kind) {
		return key.Name
	}
	return key.Namespace
}

func (s *selection) selectsConstraint(c finding.Constraint) bool {
	return len(s.Constraints) == 0 || slices.ContainsFunc(s.Constraints, func(name string) bool { return namesConstraint(name, c) })
}

// mayHave reports whether findings with an enforcement action and an error flag can be selected.
func (s *selection) mayHave(action string, failed bool) bool {
	return (len(s.Actions) == 0 || action == finding.Scoped || slices.Contains(s.Actions, action)) && s.selectsError(failed)
}

func (s *selection) selectsError(failed bool) bool {
	return s.Error == "" || s.Error == strconv.FormatBool(failed)
}

// selects leaves the constraint, the kind and the search to its caller.
func (s *selection) selects(kind schema.GroupKind, key object.Key, result *finding.Result, firstSeen int64) bool {
	switch {
	case s.namespaces != nil && !s.namespaces[namespaceOf(kind, key)],
		s.Scope != "" && (s.Scope == ClusterScope) != (key.Namespace == ""),
		!s.selectsError(result.Error),
		!s.seenAfter.IsZero() && firstSeen < s.seenAfter.UnixMilli(),
		!s.seenBefore.IsZero() && firstSeen > s.seenBefore.UnixMilli():
		return false
	}
	isOwner := func(workload string) bool {
		owner := finding.Finding{Object: finding.Object{Kind: kind.Kind, Name: key.Name}, Result: *result}.Owner()
		ownerKind, name, _ := strings.Cut(workload, "/")
		// A workload has no group.
		ownerKind, _, _ = strings.Cut(ownerKind, ".")
		return name == owner.Name && object.GuessResource(object.Kind{Kind: owner.Kind}).HasName(ownerKind)
	}
	return (len(s.Actions) == 0 || slices.ContainsFunc(s.Actions, result.HasAction)) &&
		(len(s.Workloads) == 0 || slices.ContainsFunc(s.Workloads, isOwner))
}

// selectsFinding leaves the kind to its caller.
func (s *selection) selectsFinding(found *finding.Finding) bool {
	o := found.Object
	kind, key := schema.GroupKind{Group: o.Group, Kind: o.Kind}, object.Key{Namespace: o.Namespace, Name: o.Name}
	if !s.selectsConstraint(found.Constraint) || !s.selects(kind, key, &found.Result, found.FirstSeen.UnixMilli()) {
		return false
	}
	return len(s.terms) == 0 || s.terms.notIn(found.Constraint.String()+" "+o.Kind).
		allIn(strings.ToLower(found.Message+" "+found.Workload.String()), strings.ToLower(o.Path()))
}
