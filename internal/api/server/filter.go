package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// maxValues bounds each list of a filter.
const maxValues = 200

// The values of Filter.Scope, as in a constraint's match.
const (
	ClusterScope    = "Cluster"
	NamespacedScope = "Namespaced"
)

// Filter selects the findings that pass all of its fields. An empty field selects all, and a list what any of its values does.
type Filter struct {
	// Constraints holds names, kinds, or KIND/NAME.
	Constraints []string
	Namespaces  []string
	// Kinds are the object's, as kubectl takes them.
	Kinds   []string
	Actions []string
	// Workloads holds KIND/NAME.
	Workloads []string

	// NamespaceSelector is a label selector.
	NamespaceSelector string
	// OlderThan and NewerThan are for ParseAge.
	OlderThan, NewerThan string
	Scope                string
	// Error is true for failed evaluations, and false for the rest.
	Error string
	// Search holds words and quoted phrases. ViolationsPath does not take it.
	Search string
}

func (f *Filter) lists() map[string]*[]string {
	return map[string]*[]string{
		"constraint": &f.Constraints, "namespace": &f.Namespaces, "kind": &f.Kinds, "action": &f.Actions, "workload": &f.Workloads,
	}
}

func (f *Filter) scalars() map[string]*string {
	return map[string]*string{
		"namespaceSelector": &f.NamespaceSelector, "olderThan": &f.OlderThan, "newerThan": &f.NewerThan,
		"scope": &f.Scope, "error": &f.Error, "search": &f.Search,
	}
}

// Values encodes the filter as a query.
func (f *Filter) Values() url.Values {
	values := url.Values{}
	for name, list := range f.lists() {
		if len(*list) > 0 {
			values[name] = slices.Clone(*list)
		}
	}
	for name, value := range f.scalars() {
		if *value != "" {
			values.Set(name, *value)
		}
	}
	return values
}

// parseFilter allows more parameters, and returns all.
func parseFilter(raw string, more ...string) (Filter, url.Values, error) {
	var f Filter
	known := []string{"constraint", "namespace", "kind", "action", "workload", "namespaceSelector", "olderThan", "newerThan", "scope", "error"}
	values, err := parseValues(raw, append(known, more...)...)
	if err != nil {
		return f, values, err
	}
	for name, list := range f.lists() {
		// The order must not matter to a continue token.
		*list = slices.Compact(slices.Sorted(strings.FieldsFuncSeq(strings.Join(values[name], ","), func(r rune) bool { return r == ',' })))
		if len(*list) > maxValues {
			return f, values, fmt.Errorf("%s has more than the limit of %d values", name, maxValues)
		}
	}
	for name, value := range f.scalars() {
		*value = values.Get(name)
	}
	return f, values, f.validate()
}

func (f *Filter) validate() error {
	for _, action := range f.Actions {
		if !slices.Contains(finding.Actions(), action) {
			return fmt.Errorf("action is %q, but must be one of %s", action, strings.Join(finding.Actions(), ", "))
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
	case strings.ContainsRune(strings.Join(f.Namespaces, ""), 0):
		return errors.New("namespace must not contain a NUL")
	}
	return nil
}

// ParseAge reads a duration, which may have days and weeks.
func ParseAge(text string) (time.Duration, error) {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return age, nil
	}
	age, err := model.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration such as 90m, 7d or 2w", text)
	}
	return time.Duration(age), nil
}

func (f *Filter) digest() object.Digest { return object.Sum([]byte(f.Values().Encode()))[:8] }
