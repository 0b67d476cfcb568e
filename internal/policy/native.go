package policy

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// addNativeConstraints adds the bindings of admission policies, and the levels of Pod Security.
func (c *Compiler) addNativeConstraints(
	ctx context.Context, set *Set, byRole map[Role][]manifest.Document, failed trialErrors, options Options,
) error {
	policies, err := c.compileAdmissionPolicies(ctx, byRole[RoleAdmissionPolicy], failed)
	if err != nil {
		return err
	}
	for _, document := range byRole[RoleBinding] {
		if err := ctx.Err(); err != nil {
			return err
		}
		c.addBinding(set, document, policies[vap.PolicyName(document.Object)], byRole[RoleNone], options)
	}
	for _, document := range byRole[RolePodSecurity] {
		c.addPodSecurity(set, document, options)
	}
	return nil
}

// newNativeConstraint returns a constraint for one of Kubernetes' own policies. Until it has a policy, it covers every kind.
func (c *Compiler) newNativeConstraint(document manifest.Document, options Options) *Constraint {
	next := c.newConstraint(document.Object, options)
	next.Native, next.policy = true, &gatekeeperPolicy{}
	return next
}

func (c *Constraint) setNativePolicy(policy engine.Policy, enforcementAction string) {
	c.policy, c.action, c.Needs = policy, action{name: enforcementAction}, policy.Needs()
	c.Needs.Namespace = c.Needs.Namespace || policy.NeedsNamespace()
}

// addNative refuses a constraint whose findings could not be told from those of a template with the same kind.
func (c *Compiler) addNative(set *Set, document manifest.Document, next *Constraint, options Options) {
	if slices.ContainsFunc(set.Constraints, func(other *Constraint) bool { return other.Constraint == next.Constraint }) {
		set.gap(finding.PolicyIgnored, document, "not evaluated: a Gatekeeper constraint has the same kind and name; rename that one")
		return
	}
	c.add(set, next, options)
}

// IsDefinedBy reports whether a document is the constraint itself, its template or its admission policy.
func (c *Constraint) IsDefinedBy(document manifest.Document) bool {
	switch name := document.Object.GetName(); roleOfDocument(document) {
	case RoleTemplate:
		return !c.Native && strings.EqualFold(name, c.Kind)
	case RoleAdmissionPolicy:
		return c.Native && name == c.policyName
	default:
		return SubjectOf(document) == c.Subject()
	}
}

// HasParameter reports whether the constraint is a binding that can take a stored object as its parameters.
func (c *Constraint) HasParameter(o *unstructured.Unstructured) bool {
	binding, isBinding := c.policy.(*vap.Binding)
	return isBinding && binding.HasParameter(o)
}

// Action returns the enforcement action. A finding may have another.
func (c *Constraint) Action() string { return c.action.name }
