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

// maxListed is the most results with the same cause that are reported separately. More are merged into one.
const maxListed = 5

// missingPermission has only the verbs that are denied. If err is set, the permission could not be checked.
type missingPermission struct {
	permission
	err error
}

func (e *checker) checkPermissions(ctx context.Context) {
	e.checkRole(ctx, "coordinator", e.Coordinator, append(e.coordinatorPermissions(), e.exportPermissions()...))
	e.checkRole(ctx, "worker", e.Worker, e.workerPermissions())
}

func (e *checker) checkRole(ctx context.Context, role string, account object.Key, needs []permission) {
	subject := role + " " + account.String()
	if account == (object.Key{}) {
		subject = role + " (as you)"
	}
	needs = distinct(needs)
	checked := checkConcurrently(needs, func(n permission) missingPermission { return e.checkPermission(ctx, account, n) })
	missing := slices.DeleteFunc(checked, func(s missingPermission) bool { return s.err == nil && len(s.verbs) == 0 })
	// If access reviews are forbidden they all fail in the same way, so only the first error is reported.
	if i := slices.IndexFunc(missing, func(s missingPermission) bool { return s.err != nil }); i >= 0 {
		e.report(Result{Unchecked, subject, "its permissions: " + missing[i].err.Error(),
			"run doctor as that account, or as someone who may create subjectaccessreviews"})
	}
	for _, group := range byRole(missing) {
		if len(group) > maxListed {
			e.report(resultOf(subject, group))
			continue
		}
		for i := range group {
			e.report(resultOf(subject, group[i:i+1]))
		}
	}
	if len(missing) == 0 {
		verbs := 0
		for _, n := range needs {
			verbs += len(n.verbs)
		}
		e.ok(subject, "permissions that it needs, and has: %d", verbs)
	}
}

// distinct keeps each verb on a target only in the first permission that has it, so optional ones must come last.
func distinct(needs []permission) (kept []permission) {
	seen := map[ruleTarget][]string{}
	for _, n := range needs {
		n.verbs = slices.DeleteFunc(slices.Clone(n.verbs), func(verb string) bool { return slices.Contains(seen[n.ruleTarget], verb) })
		if len(n.verbs) > 0 {
			seen[n.ruleTarget] = append(seen[n.ruleTarget], n.verbs...)
			kept = append(kept, n)
		}
	}
	return kept
}

func (e *checker) checkPermission(ctx context.Context, account object.Key, n permission) missingPermission {
	missing := missingPermission{permission: n}
	missing.verbs = nil
	for _, verb := range n.verbs {
		allowed, err := e.Cluster.Allows(ctx, account, authorizationv1.ResourceAttributes{
			Verb: verb, Group: n.Group, Resource: n.Resource, Subresource: n.subresource, Namespace: n.namespace, Name: n.name,
		})
		if err != nil {
			return missingPermission{err: err}
		}
		if !allowed {
			missing.verbs = append(missing.verbs, verb)
		}
	}
	return missing
}

// byRole groups the permissions that one Role or ClusterRole would grant, with the optional ones apart.
func byRole(missing []missingPermission) (groups [][]permission) {
	for _, s := range missing {
		i := slices.IndexFunc(groups, func(group []permission) bool {
			return group[0].optional == s.optional && group[0].namespace == s.namespace
		})
		switch {
		case s.err != nil:
		case i < 0:
			groups = append(groups, []permission{s.permission})
		default:
			groups[i] = append(groups[i], s.permission)
		}
	}
	return groups
}

func resultOf(subject string, missing []permission) Result {
	first := missing[0]
	what := path.Join(first.String(), first.name, first.subresource)
	holder := "its ClusterRole"
	if first.namespace != "" {
		what += " in " + first.namespace
		holder = "a Role of its in " + first.namespace
	}
	message := fmt.Sprintf("it may not %s %s, which it needs %s", strings.Join(first.verbs, ", "), what, first.purpose)
	result := Result{Fault, subject, message, fmt.Sprintf("add this rule to %s: %s", holder, rulesFor(missing))}
	if len(missing) > 1 {
		result.Message += fmt.Sprintf(", and it lacks permissions on %d more resources", len(missing)-1)
		result.Fix = fmt.Sprintf("add these rules to %s: %s", holder, rulesFor(missing))
	}
	if first.optional {
		result.Outcome = Warning
	}
	return result
}

// rulesFor returns RBAC rules as JSON. Permissions that differ only in their resource share a rule.
func rulesFor(needs []permission) string {
	var rules []rbacv1.PolicyRule
	for _, n := range needs {
		i := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == n.Group && slices.Equal(r.Verbs, n.verbs) && slices.Equal(r.ResourceNames, strings.Fields(n.name))
		})
		if i < 0 {
			i = len(rules)
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{n.Group}, Verbs: n.verbs, ResourceNames: strings.Fields(n.name)})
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
