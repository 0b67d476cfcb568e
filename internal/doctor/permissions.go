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

	"github.com/shardkeeper/shardkeeper/internal/object"
)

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
	results := inOrder(needs, func(n need) Result { return e.checkNeed(ctx, subject, account, n) })
	// When reviews are refused, they all say the same.
	lacking := slices.Compact(slices.DeleteFunc(results, func(r Result) bool { return r.Outcome == OK }))
	for _, result := range lacking {
		e.report(result)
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

func (e *examination) checkNeed(ctx context.Context, subject string, account object.Key, n need) Result {
	rule := rbacv1.PolicyRule{APIGroups: []string{n.Group}, Resources: []string{path.Join(n.Resource, n.subresource)}, ResourceNames: strings.Fields(n.name)}
	for _, verb := range n.verbs {
		allowed, err := e.Cluster.Allows(ctx, account, authorizationv1.ResourceAttributes{
			Verb: verb, Group: n.Group, Resource: n.Resource, Subresource: n.subresource, Namespace: n.namespace, Name: n.name,
		})
		if err != nil {
			return Result{Unchecked, subject, "its permissions: " + err.Error(), "run doctor as that account, or as someone who may create subjectaccessreviews"}
		}
		if !allowed {
			rule.Verbs = append(rule.Verbs, verb)
		}
	}
	if len(rule.Verbs) == 0 {
		return Result{Outcome: OK}
	}
	what, holder := path.Join(n.String(), n.name, n.subresource), "its ClusterRole"
	if n.namespace != "" {
		what, holder = what+" in "+n.namespace, "a Role of its in "+n.namespace
	}
	encoded, _ := json.Marshal(rule)
	result := Result{Fault, subject, fmt.Sprintf("it may not %s %s, which it needs %s", strings.Join(rule.Verbs, ", "), what, n.purpose),
		fmt.Sprintf("add this rule to %s: %s", holder, encoded)}
	if n.optional {
		result.Outcome = Warning
	}
	return result
}
