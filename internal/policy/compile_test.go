package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestWhatIsBrokenIsANamedGapAndTheRestCarriesOn(t *testing.T) {
	const sizeSchema = "{type: object, properties: {size: {type: integer, minimum: 1}}}"
	for want, broken := range map[string]string{
		"ConstraintTemplate/rule: in.yaml:3: template:2: rego_parse_error": policies(rego("violation[{"), "", ""),
		"no rule named violation":                  policies(rego("deny { true }"), "", ""),
		"import rego.v1 is not allowed":            policies(rego("import rego.v1\nviolation contains 1 if true"), "", ""),
		"data.kubernetes is not allowed":           policies(rego(`violation[{"msg": "x"}] { data.kubernetes }`), "", ""),
		"must lie below lib":                       policies(rego(always)+`, libs: ["package lib\nx = 1"]`, "", ""),
		"see --allow-network-builtins":             policies(rego(`violation[{"msg": "x"}] { http.send({}) }`), "", ""),
		"no provider is ever called for a preview": policies(rego(`violation[{"msg": "x"}] { external_data({}) }`), "", ""),
		"in.yaml:3: CEL expression: compil":        policies(cel(`validations: [{expression: "1 +"}]`), "", ""),
		"the variable name params is reserved":     policies(cel(`variables: [{name: params, expression: "1"}]`), "", ""),
		"no code for an enabled engine":            policies("code: [{engine: Other, source: {}}]", "", ""),
		"the schema is not structural":             policies(rego(always), "{type: object, properties: {a: {}}}", ""),
		`metadata.name must be "rule"`:             strings.Replace(policies(rego(always), "", ""), "name: rule", "name: other", 1),
		"no ConstraintTemplate defines the kind":   "{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Rule, metadata: {name: one}}",
		"spec.parameters.size: Invalid value":      policies(rego(always), sizeSchema, "parameters: {size: 0}"),
		"must be of type integer":                  policies(rego(always), sizeSchema, "parameters: {size: big}"),
		"has no field spec.parameters.sise":        policies(rego(always), sizeSchema, "parameters: {sise: 1}"),
		`unknown field "spec.match.kind"`:          policies(rego(always), "", "match: {kind: []}"),
		"spec.match.labelSelector": policies(rego(always), "",
			"match: {labelSelector: {matchExpressions: [{key: a, operator: Like}]}}"),
		`spec.match.namespaces[0] is "a*b"`:         policies(rego(always), "", `match: {namespaces: ["a*b"]}`),
		`spec.enforcementAction is "block"`:         policies(rego(always), "", "enforcementAction: block"),
		"spec.scopedEnforcementActions is required": policies(rego(always), "", "enforcementAction: scoped"),

		"spec.applyTo needs groups": "{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: e}}",
		"because in.yaml:7 defines it differently": policies(rego(always), "", "") + "\n---\n" +
			policies(rego(always+"\n# other"), "", ""),
	} {
		set := compile(t, broken+"\n---\n"+healthyPolicies())
		require.True(t, finding.HasGap(set.Problems), want)
		require.Contains(t, fmt.Sprint(set.Problems), want)
		require.Equal(t, []string{"found"}, messages(evaluate(t, set.Constraints[len(set.Constraints)-1], pod)), want)
	}
}

func TestParametersGetTheirDefaults(t *testing.T) {
	code := rego(`violation[{"msg": sprintf("%v", [input.parameters])}] { true }`)
	const schema = "{type: object, properties: {size: {type: integer, default: 3}}}"
	for spec, want := range map[string]string{
		"": "{}", "parameters: {}": `{"size": 3}`, "parameters: {size: 1000000}": `{"size": 1000000}`,
	} {
		require.Equal(t, []string{want}, messages(evaluate(t, constraint(t, policies(code, schema, spec)), pod)))
	}
	legacy := strings.Replace(policies(code, "", "parameters: {any: thing}"), "sh/v1,", "sh/v1beta1,", 1)
	require.Equal(t, []string{`{"any": "thing"}`}, messages(evaluate(t, constraint(t, legacy), pod)))
}

func TestEnforcementActions(t *testing.T) {
	result := func(spec string) finding.Result {
		return evaluate(t, constraint(t, policies(rego(always), "", spec)), pod).Results[0]
	}
	require.Equal(t, finding.Deny, result("").EnforcementAction)
	require.False(t, result("enforcementAction: dryrun").Denies())

	const scoped = `enforcementAction: scoped, scopedEnforcementActions: [
		{action: dryrun, enforcementPoints: [{name: validation.gatekeeper.sh}]}`
	both := result(scoped + `, {action: warn, enforcementPoints: [{name: "*"}]},
		{action: deny, enforcementPoints: [{name: audit.gatekeeper.sh}, {name: "*"}]}]`)
	require.Equal(t, finding.Scoped, both.EnforcementAction)
	require.Equal(t, []string{finding.Deny, finding.Warn}, both.EnforcementActions)
	require.True(t, both.Denies())

	elsewhere := compile(t, policies(rego(always), "", scoped+"]"))
	require.Empty(t, elsewhere.Constraints)
	require.Contains(t, elsewhere.Problems[0].String(), "note: Rule/one")
}

func TestKeyAndVersionFollowWhatMatters(t *testing.T) {
	with := func(code, metadata, rest string) *policy.Constraint {
		return constraint(t, strings.Replace(policies(rego(code), "", ""), "{name: one}", "{name: one, "+metadata+"}"+rest, 1))
	}
	base := with(always, "uid: a", "")
	written := with(always, `uid: a, resourceVersion: "7"`, ", status: {totalViolations: 3}")
	edited, recreated := with(always+" # edited", "uid: a", ""), with(always, "uid: b", "")
	require.Equal(t, base.Version, written.Version)
	require.NotEqual(t, base.Version, edited.Version)
	require.Equal(t, base.Key, edited.Key)
	require.NotEqual(t, base.Key, recreated.Key)
}
