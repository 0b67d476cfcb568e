package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

const (
	always = `violation[{"msg": "found"}] { true }`
	pod    = `{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: cart-0, generateName: gen-, labels: {app: cart}},
		spec: {size: 1000000}}`
	shop = `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: gold}}}`
)

// base compiles nothing itself. Its forks share child processes, which cost more to start than most tests do to run.
var base policy.Compiler //nolint:gochecknoglobals // See above.

func rego(code string) string { return fmt.Sprintf("rego: %q", "package test\n"+code) }
func cel(source string) string {
	return "code: [{engine: K8sNativeValidation, source: {" + source + "}}]"
}

// policies is a template with the given code and schema, and a constraint with the given spec.
func policies(code, schema, spec string) string {
	if schema != "" {
		schema = "validation: {openAPIV3Schema: " + schema + "}"
	}
	return `{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: rule},
		spec: {crd: {spec: {names: {kind: Rule}, ` + schema + `}}, targets: [{target: admission.k8s.gatekeeper.sh, ` + code + `}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Rule, metadata: {name: one}, spec: {` + spec + `}}`
}

func parse(t *testing.T, text string) []manifest.Document {
	t.Helper()
	content := manifest.Read("in.yaml", strings.NewReader("---\n"+text))
	require.NoError(t, content.Err())
	return content.Documents
}

func parseOne(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	return parse(t, text)[0].Object
}

func compile(t *testing.T, text string, adjust ...func(*policy.Options)) *policy.Set {
	t.Helper()
	return compileWith(t, base.Fork(), text, adjust...)
}

func compileWith(t *testing.T, compiler *policy.Compiler, text string, adjust ...func(*policy.Options)) *policy.Set {
	t.Helper()
	options := policy.DefaultOptions()
	for _, change := range adjust {
		change(&options)
	}
	set, err := compiler.Compile(t.Context(), parse(t, text), options)
	require.NoError(t, err)
	return set
}

func constraint(t *testing.T, text string, adjust ...func(*policy.Options)) *policy.Constraint {
	t.Helper()
	set := compile(t, text, adjust...)
	require.Len(t, set.Constraints, 1)
	require.NoError(t, set.Constraints[0].Err, "%v", set.Problems)
	return set.Constraints[0]
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it runs code until that exceeds a limit")
	}
}

func withTimeout(timeout time.Duration) func(*policy.Options) {
	return func(o *policy.Options) { o.Timeout = timeout }
}

func withNetwork(o *policy.Options)      { o.AllowNetwork = true }
func withoutShortcuts(o *policy.Options) { o.NoShortcuts = true }

// healthyPolicies is a template and a constraint that always find a violation, and that sort after those of policies.
func healthyPolicies() string {
	return strings.NewReplacer("Rule", "Sound", "rule", "sound").Replace(policies(rego(always), "", ""))
}

// evaluate gives an object in the namespace shop that Namespace, and any other object none.
func evaluate(t *testing.T, c *policy.Constraint, object string) policy.Verdict {
	t.Helper()
	review := policy.NewReview(parseOne(t, object))
	if review.NamespaceName() == "shop" {
		review.Namespace = engine.NewNamespace(parseOne(t, shop))
	}
	return c.Evaluate(t.Context(), review)
}

// messages returns the messages of a verdict, with the prefix "error: " on those of errors.
func messages(verdict policy.Verdict) (all []string) {
	for _, result := range verdict.Results {
		if result.Error {
			result.Message = "error: " + result.Message
		}
		all = append(all, result.Message)
	}
	return all
}
