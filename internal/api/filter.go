package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxValues is the most values in one list of a Filter.
const maxValues = 200

// SearchParameter is the one parameter of a Filter that ViolationsPath does not take.
const SearchParameter = "search"

// The values of Filter.Scope, as in a constraint's match.
const (
	ClusterScope    = "Cluster"
	NamespacedScope = "Namespaced"
)

// Filter selects the findings that match all of its fields. An empty field matches everything.
// A list matches if any of its values does.
type Filter struct {
	// Constraints holds names, kinds, or KIND/NAME.
	Constraints []string
	Namespaces  []string
	// Kinds holds kinds of objects, under any name that kubectl accepts.
	Kinds   []string
	Actions []string
	// Workloads holds KIND/NAME.
	Workloads []string
	// Severities, Categories and Owners may hold finding.None.
	Severities, Categories, Owners []string
	// Exemptions holds names. They select all findings that they match, also once they have expired.
	Exemptions []string

	// NamespaceSelector is a label selector.
	NamespaceSelector string
	// OlderThan and NewerThan are durations for ParseAge.
	OlderThan, NewerThan string
	Scope                string
	// Error is "true" for failed evaluations, and "false" for all other findings.
	Error string
	// Exempt is "true" or "false".
	Exempt string
	// Search holds words and quoted phrases.
	Search string
}

// parameter ties a query parameter to a field of a Filter, which is either a list or a scalar.
type parameter struct {
	name   string
	list   *[]string
	scalar *string
	// freeText means that a value of the list may have a comma.
	freeText bool
}

func (f *Filter) parameters() []parameter {
	return []parameter{
		{name: "constraint", list: &f.Constraints},
		{name: "namespace", list: &f.Namespaces},
		{name: "kind", list: &f.Kinds},
		{name: "action", list: &f.Actions},
		{name: "workload", list: &f.Workloads},
		{name: "severity", list: &f.Severities},
		{name: "category", list: &f.Categories, freeText: true},
		{name: "owner", list: &f.Owners, freeText: true},
		{name: "exemption", list: &f.Exemptions},
		{name: "exempt", scalar: &f.Exempt},
		{name: "namespaceSelector", scalar: &f.NamespaceSelector},
		{name: "olderThan", scalar: &f.OlderThan},
		{name: "newerThan", scalar: &f.NewerThan},
		{name: "scope", scalar: &f.Scope},
		{name: "error", scalar: &f.Error},
		{name: SearchParameter, scalar: &f.Search},
	}
}

// Values encodes the filter as a query.
func (f *Filter) Values() url.Values {
	values := url.Values{}
	for _, p := range f.parameters() {
		if p.list != nil && len(*p.list) > 0 {
			values[p.name] = slices.Clone(*p.list)
		} else if p.scalar != nil && *p.scalar != "" {
			values.Set(p.name, *p.scalar)
		}
	}
	return values
}

// ParseFilter decodes a query that may have other parameters too, and also returns all of its values.
// SearchParameter is accepted only if it is among the others.
func ParseFilter(rawQuery string, others ...string) (Filter, url.Values, error) {
	var f Filter
	var known []string
	for _, p := range f.parameters() {
		if p.name != SearchParameter {
			known = append(known, p.name)
		}
	}
	values, err := ParseQuery(rawQuery, append(known, others...)...)
	if err != nil {
		return f, nil, err
	}
	for _, p := range f.parameters() {
		if p.scalar != nil {
			*p.scalar = values.Get(p.name)
			continue
		}
		// Lists are sorted, so that a continue token does not depend on their order.
		items := strings.FieldsFunc(strings.Join(values[p.name], ","), func(r rune) bool { return r == ',' })
		if p.freeText {
			items = slices.DeleteFunc(slices.Clone(values[p.name]), func(value string) bool { return value == "" })
		}
		if *p.list = slices.Compact(slices.Sorted(slices.Values(items))); len(*p.list) > maxValues {
			return f, nil, fmt.Errorf("%s has more than the limit of %d values", p.name, maxValues)
		}
	}
	return f, values, f.validate()
}

func (f *Filter) validate() error {
	for _, action := range f.Actions {
		if err := OneOf("action", action, finding.Actions()); err != nil {
			return err
		}
	}
	for _, severity := range f.Severities {
		if err := OneOf("severity", severity, append(finding.Severities(), finding.None)); err != nil {
			return err
		}
	}
	for _, workload := range f.Workloads {
		if !strings.Contains(workload, "/") {
			return fmt.Errorf("workload is %q, but must be KIND/NAME", workload)
		}
	}
	for name, age := range map[string]string{"olderThan": f.OlderThan, "newerThan": f.NewerThan} {
		if _, err := ParseAge(cmp.Or(age, "0")); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if _, err := labels.Parse(f.NamespaceSelector); err != nil {
		return fmt.Errorf("namespaceSelector: %w", err)
	}
	switch {
	case !slices.Contains([]string{"", ClusterScope, NamespacedScope}, f.Scope):
		return fmt.Errorf("scope is %q, but must be %s or %s", f.Scope, ClusterScope, NamespacedScope)
	case !slices.Contains([]string{"", "true", "false"}, f.Error):
		return errors.New("error must be true or false")
	case !slices.Contains([]string{"", "true", "false"}, f.Exempt):
		return errors.New("exempt must be true or false")
	case strings.ContainsRune(strings.Join(f.Namespaces, ""), 0):
		return errors.New("namespace must not contain a NUL")
	}
	return nil
}
