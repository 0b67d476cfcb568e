package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// maxListed is how many results with one cause are reported one by one.
const maxListed = 5

// shortfall is a need with only the verbs that are not allowed, or with why that is not known.
type shortfall struct {
	need
	err error
}

func (e *examination) checkPermissions(ctx context.Context) {
	e.checkRole(ctx, "coordinator", e.Coordinator, e.coordinatorNeeds())
	e.checkRole(ctx, "worker", e.Worker, e.workerNeeds())
}

func (e *examination) checkRole(ctx context.Context, role string, account object.Key, needs []need) {
	subject := role + " " + account.String()
	if account == (object.Key{}) {
		subject = role + " (as you)"
	}
	needs = distinct(needs)
	checked := inOrder(needs, func(n need) shortfall { return e.checkNeed(ctx, account, n) })
	lacking := slices.DeleteFunc(checked, func(s shortfall) bool { return s.err == nil && len(s.verbs) == 0 })
	// When reviews are refused, they all say the same.
	if i := slices.IndexFunc(lacking, func(s shortfall) bool { return s.err != nil }); i >= 0 {
		e.report(Result{Unchecked, subject, "its permissions: " + lacking[i].err.Error(),
			"run doctor as that account, or as someone who may create subjectaccessreviews"})
	}
	for _, group := range byRole(lacking) {
		if len(group) > maxListed {
			e.report(resultOf(subject, group))
			continue
		}
		for i := range group {
			e.report(resultOf(subject, group[i:i+1]))
		}
	}
	if len(lacking) == 0 {
		verbs := 0
		for _, n := range needs {
			verbs += len(n.verbs)
		}
		e.ok(subject, "permissions that it needs, and has: %d", verbs)
	}
}

// distinct leaves each verb to the first need that has it. Optional needs must come last.
func distinct(needs []need) (kept []need) {
	seen := map[place][]string{}
	for _, n := range needs {
		n.verbs = slices.DeleteFunc(slices.Clone(n.verbs), func(verb string) bool { return slices.Contains(seen[n.place], verb) })
		if seen[n.place] = append(seen[n.place], n.verbs...); len(n.verbs) > 0 {
			kept = append(kept, n)
		}
	}
	return kept
}

func (e *examination) checkNeed(ctx context.Context, account object.Key, n need) shortfall {
	lacking := shortfall{need: n}
	lacking.verbs = nil
	for _, verb := range n.verbs {
		allowed, err := e.Cluster.Allows(ctx, account, authorizationv1.ResourceAttributes{
			Verb: verb, Group: n.Group, Resource: n.Resource, Subresource: n.subresource, Namespace: n.namespace, Name: n.name,
		})
		if err != nil {
			return shortfall{err: err}
		}
		if !allowed {
			lacking.verbs = append(lacking.verbs, verb)
		}
	}
	return lacking
}

// byRole groups the needs that are as urgent, and that one Role or ClusterRole would meet.
func byRole(lacking []shortfall) (groups [][]need) {
	for _, s := range lacking {
		i := slices.IndexFunc(groups, func(group []need) bool { return group[0].optional == s.optional && group[0].namespace == s.namespace })
		switch {
		case s.err != nil:
		case i < 0:
			groups = append(groups, []need{s.need})
		default:
			groups[i] = append(groups[i], s.need)
		}
	}
	return groups
}

func resultOf(subject string, lacking []need) Result {
	first := lacking[0]
	what, holder := path.Join(first.String(), first.name, first.subresource), "its ClusterRole"
	if first.namespace != "" {
		what, holder = what+" in "+first.namespace, "a Role of its in "+first.namespace
	}
	result := Result{Fault, subject, fmt.Sprintf("it may not %s %s, which it needs %s", strings.Join(first.verbs, ", "), what, first.purpose),
		fmt.Sprintf("add this rule to %s: %s", holder, rulesFor(lacking))}
	if len(lacking) > 1 {
		result.Message += fmt.Sprintf(", and it lacks permissions on %d more resources", len(lacking)-1)
		result.Fix = fmt.Sprintf("add these rules to %s: %s", holder, rulesFor(lacking))
	}
	if first.optional {
		result.Outcome = Warning
	}
	return result
}

// rulesFor makes one rule of the needs that differ only in their resource.
func rulesFor(needs []need) string {
	var rules []rbacv1.PolicyRule
	for _, n := range needs {
		i := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == n.Group && slices.Equal(r.Verbs, n.verbs) && slices.Equal(r.ResourceNames, strings.Fields(n.name))
		})
		if i < 0 {
			i, rules = len(rules), append(rules, rbacv1.PolicyRule{APIGroups: []string{n.Group}, Verbs: n.verbs, ResourceNames: strings.Fields(n.name)})
		}
		rules[i].Resources = append(rules[i].Resources, path.Join(n.Resource, n.subresource))
	}
	texts := make([]string, len(rules))
	for i, rule := range rules {
		encoded, _ := json.Marshal(rule)
		texts[i] = string(encoded)
	}
	return strings.Join(texts, ", ")
}
