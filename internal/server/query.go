package server

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/object"
)

// Sizes of a page of findings.
const (
	defaultLimit = 100
	MaxLimit     = 1000
)

// Filter selects findings. An empty field selects all.
type Filter struct {
	// Constraint is a name, a kind, or KIND/NAME.
	Constraint string
	Namespace  string
	// Kind is the object's, as kubectl takes it.
	Kind   string
	Action string
}

// Values encodes the filter as a query.
func (f Filter) Values() url.Values {
	values := url.Values{}
	for name, value := range map[string]string{"constraint": f.Constraint, "namespace": f.Namespace, "kind": f.Kind, "action": f.Action} {
		if value != "" {
			values.Set(name, value)
		}
	}
	return values
}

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

func (f Filter) digest() object.Digest { return object.Sum([]byte(f.Values().Encode()))[:8] }

// query is a request for a page.
type query struct {
	Filter
	limit int
	from  cursor
}

// cursor is the first finding of a page. It names a place, not a count, so that
// changes before it neither repeat nor skip a finding.
type cursor struct {
	Filter   object.Digest `json:"f"`
	Shelf    string        `json:"s"`
	Position string        `json:"p"`
	// Skip counts the findings of the record at Position that were on earlier pages.
	Skip int `json:"n"`
}

func (c cursor) String() string {
	encoded, _ := json.Marshal(c)
	return base64.RawURLEncoding.EncodeToString(encoded)
}

func parseQuery(raw string) (query, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return query{}, fmt.Errorf("the query cannot be read: %w", err)
	}
	known := []string{"constraint", "namespace", "kind", "action", "limit", "continue"}
	for name, given := range values {
		if !slices.Contains(known, name) {
			return query{}, fmt.Errorf("unknown parameter %q; the known ones are %s", name, strings.Join(known, ", "))
		} else if len(given) > 1 {
			return query{}, fmt.Errorf("%s is given more than once", name)
		}
	}
	q := query{
		Filter: Filter{Constraint: values.Get("constraint"), Namespace: values.Get("namespace"), Kind: values.Get("kind"), Action: values.Get("action")},
		limit:  defaultLimit,
	}
	if q.Action != "" && !slices.Contains(finding.Actions(), q.Action) {
		return q, fmt.Errorf("action is %q, but must be one of %s", q.Action, strings.Join(finding.Actions(), ", "))
	}
	if strings.ContainsRune(q.Namespace, 0) {
		return q, errors.New("namespace must not contain a NUL")
	}
	if limit := values.Get("limit"); limit != "" {
		if q.limit, err = strconv.Atoi(limit); err != nil || q.limit < 1 || q.limit > MaxLimit {
			return q, fmt.Errorf("limit is %q, but must be a number from 1 to %d", limit, MaxLimit)
		}
	}
	if token := values.Get("continue"); token != "" {
		decoded, err := base64.RawURLEncoding.DecodeString(token)
		if err != nil || json.Unmarshal(decoded, &q.from) != nil || q.from.Filter != q.digest() {
			return q, errors.New("continue must be the token of an earlier answer, with the same filters")
		}
	}
	return q, nil
}
