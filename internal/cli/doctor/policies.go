package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

const fixMatch = "check its spec.match or resourceRules against kubectl api-resources, and against the objects' namespaces and labels"

func (e *checker) addPolicyProblems(problems []finding.Problem) {
	e.addProblems(problems, "correct what is named; until then the audit has this gap", fixNothing)
}

func (e *checker) compile(ctx context.Context, policies *source.Snapshot) *policy.Set {
	e.addProblems(policies.Problems, "correct what is named; until then policies may be missing", fixNothing)
	set, err := e.Compiler.Compile(ctx, policies.Documents, e.Policy.In(engine.EnvironmentOf(e.catalog), policies.Documents))
	if err != nil {
		e.report(Result{Fault, "policies", err.Error(), "let the program start processes of its own"})
		return &policy.Set{}
	}
	var schemas lint.SchemaSource
	if len(e.catalog.Resources) > 0 {
		schemas = source.ClusterSchemas(ctx, e.Cluster)
	}
	set.Lint(schemas)
	return set
}

func (e *checker) checkPolicies(ctx context.Context) {
	if !e.Audit {
		return
	}
	policies := e.Files
	if policies == nil {
		policies = source.ReadCluster(ctx, e.Cluster, e.catalog, e.Policy)
	} else {
		policies = policies.WithClusterExemptions(ctx, e.Cluster, e.catalog)
	}
	e.expands = e.Policy.ExpandWorkloads
	for _, document := range policies.Documents {
		e.expands = e.expands || policy.RoleOf(document.Object.GroupVersionKind().GroupKind()) == policy.RoleExpansion
	}
	set := e.compile(ctx, policies)
	e.callsProviders = source.MayCallProviders(policies.Documents)
	e.checkProviders(ctx, set)
	e.scope = audit.NewPoolScope(set, e.catalog, e.Excluded, e.AllowSecrets)
	usable := set.Usable()
	// A constraint that matches no kind in the cluster gets advice on its spec.match.
	var kindless, others []finding.Problem
	for _, problem := range e.scope.Problems {
		if slices.ContainsFunc(usable, func(c *policy.Constraint) bool {
			return c.Subject() == problem.Subject && !slices.ContainsFunc(e.catalog.Resources, c.Covers)
		}) {
			kindless = append(kindless, problem)
		} else {
			others = append(others, problem)
		}
	}
	e.addPolicyProblems(others)
	e.addProblems(kindless, fixMatch, fixMatch)
	if len(usable) == 0 {
		e.report(Result{Fault, "policies", "no constraint can be evaluated, so no object would be examined",
			"add a template and a constraint, to the cluster or with --policies; or give --pod-security=restricted; " +
				"or set --audit=false to replicate only"})
		return
	}
	matching := e.checkMatches(ctx, usable, set.AuditExcluded)
	e.ok("policies", "constraints that compile: %d; that match an object: %d", len(usable), matching)
	if bindings := slices.DeleteFunc(usable, func(c *policy.Constraint) bool { return c.Kind != vap.BindingKind }); len(bindings) > 0 {
		e.ok("policies", "bindings of ValidatingAdmissionPolicies among them: %d", len(bindings))
	}
}

var errAllMatched = errors.New("every constraint has matched")

// checkMatches returns how many constraints match an object. It stops listing a kind once all its constraints have matched.
func (e *checker) checkMatches(ctx context.Context, constraints []*policy.Constraint, excluded match.Globs) int {
	refs, err := e.namespaces(ctx)
	matched, unknown := map[*policy.Constraint]bool{}, map[*policy.Constraint]error{}
	for _, resource := range e.scope.Audited {
		waiting := slices.DeleteFunc(slices.Clone(constraints), func(c *policy.Constraint) bool {
			return matched[c] || !c.Covers(resource)
		})
		if len(waiting) == 0 {
			continue
		}
		failure := err
		if failure == nil {
			failure = e.reviews(ctx, resource, func(review *policy.Review) (more bool) {
				isExcluded := excluded.MatchNamespaceOf(resource.GroupKind(), review.Metadata[0].Key)
				waiting = slices.DeleteFunc(waiting, func(c *policy.Constraint) bool {
					matched[c] = (c.Native || !isExcluded) && c.MayMatch(refs.Attach(review))
					return matched[c]
				})
				return len(waiting) > 0
			})
		}
		for _, c := range waiting {
			if failure != nil {
				unknown[c] = failure
			}
		}
	}
	matching := 0
	var unchecked []Result
	for _, c := range constraints {
		switch {
		case matched[c]:
			matching++
		case unknown[c] != nil:
			unchecked = append(unchecked,
				Result{Unchecked, c.String(), "whether it matches any object: " + unknown[c].Error(),
					"run doctor as someone who may list that"})
		case c.Native && c.Kind == podsecurity.Kind: // no label need name each level
		case slices.ContainsFunc(e.scope.Audited, c.Covers):
			e.report(Result{Warning, c.String(), "it matches no object in the cluster", fixMatch})
		}
	}
	if len(unchecked) > maxListed {
		first := unchecked[0]
		first.Subject += fmt.Sprintf(" and %d more constraints", len(unchecked)-1)
		first.Fix = "run doctor as someone who may list the kinds that they match"
		unchecked = []Result{first}
	}
	for _, result := range unchecked {
		e.report(result)
	}
	return matching
}

func (e *checker) namespaces(ctx context.Context) (refs audit.ReferenceData, err error) {
	if !e.scope.NeedsNamespaces() {
		return refs, nil
	}
	var all []object.Raw
	err = e.Cluster.List(ctx, kube.Target{Resource: object.Namespaces()}, func(page []object.Raw) error {
		all = append(all, page...)
		return nil
	})
	if err != nil {
		return refs, err
	}
	return refs.WithNamespaces(all)
}

// reviews lists the metadata of a resource's objects, until yield returns false.
func (e *checker) reviews(ctx context.Context, resource object.Resource, yield func(*policy.Review) bool) error {
	target := kube.Select(resource, object.Selection{})
	target.MetadataOnly = true
	err := e.Cluster.List(ctx, target, func(page []object.Raw) error {
		for _, raw := range page {
			decoded, err := raw.Decode()
			if err != nil {
				return err
			}
			decoded.SetGroupVersionKind(schema.GroupVersionKind(resource.Kind))
			if !yield(policy.NewReview(decoded)) {
				return errAllMatched
			}
		}
		return nil
	})
	if errors.Is(err, errAllMatched) {
		return nil
	}
	return err
}
