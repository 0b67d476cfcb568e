package server

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// maxWords bounds a search, since each word is a pass over every finding.
const maxWords = 16

// Filter selects findings. An empty field selects all.
type Filter struct {
	// Constraint is a name, a kind, or KIND/NAME.
	Constraint string
	Namespace  string
	// Kind is the object's, as kubectl takes it.
	Kind   string
	Action string
	// Search holds words, of which each must be in the message or in a name, in any case.
	// ViolationsPath does not take it.
	Search string
}

// Values encodes the filter as a query.
func (f Filter) Values() url.Values {
	values := url.Values{}
	for name, value := range map[string]string{"constraint": f.Constraint, "namespace": f.Namespace, "kind": f.Kind, "action": f.Action, "search": f.Search} {
		if value != "" {
			values.Set(name, value)
		}
	}
	return values
}

// parseFilter allows more parameters, and returns all.
func parseFilter(raw string, more ...string) (Filter, url.Values, error) {
	values, err := parseValues(raw, append([]string{"constraint", "namespace", "kind", "action"}, more...)...)
	f := Filter{Constraint: values.Get("constraint"), Namespace: values.Get("namespace"), Kind: values.Get("kind"), Action: values.Get("action"), Search: values.Get("search")}
	switch {
	case err != nil:
	case f.Action != "" && !slices.Contains(finding.Actions(), f.Action):
		err = fmt.Errorf("action is %q, but must be one of %s", f.Action, strings.Join(finding.Actions(), ", "))
	case strings.ContainsRune(f.Namespace, 0):
		err = errors.New("namespace must not contain a NUL")
	case len(strings.Fields(f.Search)) > maxWords:
		err = fmt.Errorf("search has more than the limit of %d words", maxWords)
	}
	return f, values, err
}

func (f Filter) digest() object.Digest { return object.Sum([]byte(f.Values().Encode()))[:8] }

func (f Filter) selectsConstraint(c finding.Constraint) bool {
	return f.Constraint == "" || f.Constraint == c.Name || f.Constraint == c.Kind || strings.EqualFold(f.Constraint, c.String())
}

// mayHaveAction reports whether findings with an enforcement action can be selected.
func (f Filter) mayHaveAction(action string) bool {
	return f.Action == "" || action == f.Action || action == finding.Scoped
}

func (f Filter) selectsResult(result finding.Result) bool {
	return f.Action == "" || result.EnforcementAction == f.Action || slices.Contains(result.EnforcementActions, f.Action)
}

// selectsFinding leaves the kind to its caller.
func (f Filter) selectsFinding(found finding.Finding) bool {
	return f.selectsConstraint(found.Constraint) && f.selectsResult(found.Result) && (f.Namespace == "" || f.Namespace == found.Object.Namespace) &&
		len(f.wordsNotIn(strings.Join([]string{found.Constraint.String(), found.Object.Kind, found.Object.Path(), found.Message, found.Workload.String()}, " "))) == 0
}

// wordsNotIn returns those of the search, in lower case, that a text lacks.
func (f Filter) wordsNotIn(text string) []string {
	text = strings.ToLower(text)
	return slices.DeleteFunc(strings.Fields(strings.ToLower(f.Search)), func(word string) bool { return strings.Contains(text, word) })
}

// scope is what a filter selects of a plan.
type scope struct {
	// constraints is keyed by constraint key.
	constraints map[string]finding.Constraint
	kinds       map[schema.GroupKind]bool
	// notes names what can match nothing, so that a typing mistake does not read as all clear.
	notes []finding.Problem
}

func scopeOf(plan *pool.Plan, f Filter) scope {
	s := scope{constraints: map[string]finding.Constraint{}, kinds: selectedKinds(plan, f)}
	for _, c := range plan.Constraints {
		if f.selectsConstraint(c.Constraint) {
			s.constraints[c.Key] = c.Constraint
		}
	}
	if f.Constraint != "" && len(s.constraints) == 0 {
		s.notes = append(s.notes, finding.Note(f.Constraint, "the pool has no such constraint"))
	}
	if f.Kind != "" && len(s.kinds) == 0 {
		s.notes = append(s.notes, finding.Note(f.Kind, "no such kind is audited"))
	}
	return s
}

func selectedKinds(plan *pool.Plan, f Filter) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, stream := range plan.Streams {
		if stream.Audited && (f.Kind == "" || stream.AnswersTo(f.Kind)) {
			kinds[stream.GroupKind()] = true
		}
	}
	return kinds
}
