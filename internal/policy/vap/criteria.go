package vap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// maxRules bounds each list of rules. The work of binding a policy can grow with the square of their number.
const maxRules = 200

// criteria is a policy's matchConstraints or a binding's matchResources, with its defaults.
type criteria struct {
	rules
	namespaces, objects labels.Selector
}

// rules implements matching.MatchCriteria without the selectors, so that Kubernetes' matcher needs no Namespace.
type rules struct{ registrationv1.MatchResources }

func (rules) GetParsedNamespaceSelector() (labels.Selector, error) { return labels.Everything(), nil }
func (rules) GetParsedObjectSelector() (labels.Selector, error)    { return labels.Everything(), nil }
func (r rules) GetMatchResources() registrationv1.MatchResources   { return r.MatchResources }

// newCriteria takes nil for criteria that match everything.
func newCriteria(field string, given *registrationv1.MatchResources) (criteria, error) {
	c := criteria{rules: rules{ptr.Deref(given, registrationv1.MatchResources{})}}
	c.MatchPolicy = new(ptr.Deref(c.MatchPolicy, registrationv1.Equivalent))
	var namespaceErr, objectErr error
	c.namespaces, namespaceErr = parseSelector(field+".namespaceSelector", c.NamespaceSelector)
	c.objects, objectErr = parseSelector(field+".objectSelector", c.ObjectSelector)
	return c, cmp.Or(namespaceErr, objectErr,
		strict.OneOf(field+".matchPolicy", string(*c.MatchPolicy), "Exact", "Equivalent"),
		checkRules(field+".resourceRules", c.ResourceRules),
		checkRules(field+".excludeResourceRules", c.ExcludeResourceRules))
}

func parseSelector(field string, spec *metav1.LabelSelector) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(spec, &metav1.LabelSelector{}))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return selector, nil
}

// checkRules refuses what the API server would, since such a rule in a file would silently match nothing.
func checkRules(field string, all []registrationv1.NamedRuleWithOperations) error {
	if len(all) > maxRules {
		return fmt.Errorf("%s has more than the limit of %d rules", field, maxRules)
	}
	for i, rule := range all {
		path := fmt.Sprintf("%s[%d]", field, i)
		if len(rule.APIGroups) == 0 || len(rule.APIVersions) == 0 || len(rule.Resources) == 0 || len(rule.Operations) == 0 {
			return fmt.Errorf(`%s needs apiGroups, apiVersions, resources and operations; the core API group is ""`, path)
		}
		err := strict.OneOf(path+".scope", string(ptr.Deref(rule.Scope, registrationv1.AllScopes)), "*", "Cluster", "Namespaced")
		for _, operation := range rule.Operations {
			err = cmp.Or(err, strict.OneOf(path+".operations", string(operation), "*", "CREATE", "UPDATE", "DELETE", "CONNECT"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// creating returns the rules that can match the creation of an object, as opposed to another operation or a subresource.
func (r rules) creating() []registrationv1.NamedRuleWithOperations {
	return slices.DeleteFunc(slices.Clone(r.ResourceRules), func(rule registrationv1.NamedRuleWithOperations) bool {
		creates := slices.Contains(rule.Operations, registrationv1.Create) || slices.Contains(rule.Operations, registrationv1.OperationAll)
		return !creates || len(wholeResources(rule)) == 0
	})
}

// wholeResources returns the resources that a rule names, without those of which it names only a subresource.
func wholeResources(rule registrationv1.NamedRuleWithOperations) (names []string) {
	for _, entry := range rule.Resources {
		if name, subresource, _ := strings.Cut(entry, "/"); subresource == "" || subresource == "*" {
			names = append(names, name)
		}
	}
	return names
}

func (r rules) all() []registrationv1.NamedRuleWithOperations {
	return slices.Concat(r.ResourceRules, r.ExcludeResourceRules)
}

func hasNames(rule registrationv1.NamedRuleWithOperations) bool { return len(rule.ResourceNames) > 0 }

// variantsByName returns rules without names, such that one of them treats any object as r does, or at least matches it.
// One set of rules would not do: the first rule that has an object's name decides which version of it the policy gets.
func (r rules) variantsByName() (variants []rules) {
	unnamed := r
	unnamed.ResourceRules = slices.DeleteFunc(slices.Clone(r.ResourceRules), hasNames)
	if len(unnamed.ResourceRules) > 0 {
		variants = append(variants, unnamed.forAnyName())
	}
	position := 0
	for _, rule := range r.ResourceRules {
		if !hasNames(rule) {
			position++
			continue
		}
		variant := unnamed
		variant.ResourceRules = slices.Insert(slices.Clone(unnamed.ResourceRules), position, rule)
		variants = append(variants, variant.forAnyName())
	}
	return variants
}

// forAnyName returns rules that match every object which r matches, whatever its name.
func (r rules) forAnyName() rules {
	r.ResourceRules = slices.Clone(r.ResourceRules)
	for i := range r.ResourceRules {
		r.ResourceRules[i].ResourceNames = nil
	}
	r.ExcludeResourceRules = slices.DeleteFunc(slices.Clone(r.ExcludeResourceRules), hasNames)
	return r
}
