package policy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestVerdicts(t *testing.T) {
	printing := func(value string) string { return rego(`violation[{"msg": sprintf("%v", [` + value + `])}] { true }`) }
	failing := func(expression string) string {
		return cel(fmt.Sprintf(`validations: [{expression: "false", messageExpression: %q}]`, expression))
	}
	const (
		v1Source = `code: [{engine: Rego, source: {version: v1, libs: ["package lib.words\nword := \"v1\" if true"],
			rego: "package x\nimport data.lib.words\nviolation contains {\"msg\": words.word} if true"}}]`
		missingKey = `validations: [{expression: "object.absent == 1"}]`
	)
	v0Source := rego("import data.lib.words\nviolation[{\"msg\": words.word}] { true }") +
		`, libs: ["package lib.words\nword = \"v0\" { true }"]`
	for name, c := range map[string]struct {
		code string
		want []string
	}{
		"Rego v1 with a lib":                    {v1Source, []string{"v1"}},
		"Rego v0 with a lib":                    {v0Source, []string{"v0"}},
		"the plain field replaces a Rego entry": {rego(always) + ", " + v1Source, []string{"found"}},
		"CEL wins over Rego":                    {rego("does not compile") + ", " + failing("'CEL'"), []string{"CEL"}},
		"the review of an audit": {printing(`object.remove(input.review, ["object", "namespaceObject"])`), []string{
			`{"kind": {"group": "", "kind": "Pod", "version": "v1"}, "name": "cart-0", "namespace": "shop", "oldObject": null, ` +
				`"operation": "", "options": null, "resource": {"group": "", "resource": "", "version": ""}, "uid": "", "userInfo": {}}`,
		}},
		"Rego sees the Namespace":        {printing("input.review.namespaceObject.metadata.labels.tier"), []string{"gold"}},
		"numbers print as Gatekeeper's":  {printing("input.review.object.spec.size"), []string{"1e+06"}},
		"equal results are one":          {rego(`violation[{"msg": "same", "extra": x}] { x := [1, 2][_] }`), []string{"same"}},
		"details tell results apart":     {rego(`violation[{"msg": "same", "details": x}] { x := [1, 2][_] }`), []string{"same", "same"}},
		"a builtin's error is undefined": {rego(`violation[{"msg": "x"}] { to_number("x") }`), nil},
		"a result without msg": {rego(`violation[{"message": "x"}] { true }`),
			[]string{`error: the template gave a violation without msg: {"message": "x"}`}},
		"a conflict": {rego("x = 1 { true }\nx = 2 { true }\nviolation[{\"msg\": \"x\"}] { x }"), []string{
			"error: template:3: eval_conflict_error: rule data.template.x produced conflicting values:\n" +
				"  1 at template:2\n  2 at template:3",
		}},
		"CEL sees the Namespace":  {failing("string(namespaceObject.metadata.labels.tier)"), []string{"gold"}},
		"CEL keeps integers":      {failing("string(variables.anyObject.spec.size)"), []string{"1000000"}},
		"CEL has null parameters": {failing("variables.params == null ? 'null' : 'set'"), []string{"null"}},
		"CEL's fallback messages": {
			cel(`validations: [{expression: "1 > 2"}, {expression: "false", message: " plain ", messageExpression: "''"}]`),
			[]string{"failed expression: 1 > 2", "plain"},
		},
		"a false match condition": {cel(`matchCondition: [{name: a, expression: "false"}], ` + missingKey), nil},
		"a CEL error": {cel(missingKey),
			[]string{"error: expression 'object.absent == 1' resulted in error: no such key: absent"}},
		"an ignored CEL error": {cel("failurePolicy: Ignore, " + missingKey), nil},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, messages(evaluate(t, constraint(t, policies(c.code, "", "")), pod)))
		})
	}
}

func TestAnEvaluationPastItsTimeLimitIsAFailureThatExpires(t *testing.T) {
	for _, endless := range []string{
		`violation[{"msg": "x"}] { r := numbers.range(1, 1000); r[_] + r[_] + r[_] + r[_] < 0 }`,
		`violation[{"msg": "x"}] { not passes }` + "\n" + `passes { net.cidr_expand("127.0.0.0/8") }`,
	} {
		c := constraint(t, policies(rego(endless), "", ""), withTimeout(time.Millisecond))
		verdict := evaluate(t, c, pod)
		const want = "error: the evaluation timed out: it passed the time limit of 1ms (--evaluation-timeout)"
		require.Equal(t, []string{want}, messages(verdict))
		require.True(t, verdict.Dependencies.Expires)
	}
}

func TestAVerdictOnACertificateChainExpires(t *testing.T) {
	c := constraint(t, policies(rego(`violation[{"msg": "x"}] { not crypto.x509.parse_and_verify_certificates("")[0] }`), "", ""))
	require.True(t, evaluate(t, c, pod).Dependencies.Expires)
}

func TestTheNetworkIsReachedOnlyWhenAllowed(t *testing.T) {
	requests := make(chan string, 10)
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.URL.Path
		fmt.Fprint(w, "{}")
	}))
	defer remote.Close()

	schema := rego(fmt.Sprintf(`violation[{"msg": "x"}] { json.match_schema({}, {"$ref": "%s/schema"}) }`, remote.URL))
	evaluate(t, constraint(t, policies(schema, "", "")), pod)
	require.Empty(t, requests)

	send := rego(fmt.Sprintf(`violation[{"msg": r.raw_body}] { r := http.send({"method": "get", "url": "%s/sent"}) }`, remote.URL))
	verdict := evaluate(t, constraint(t, policies(send, "", ""), withNetwork), pod)
	require.Equal(t, []string{"{}"}, messages(verdict))
	require.Equal(t, "/sent", <-requests)
	require.True(t, verdict.Dependencies.Expires)
}

// The oracle is the evaluator: a template whose verdict depends on the Namespace must be known to need it.
func TestTemplatesThatReadTheNamespaceAreKnownTo(t *testing.T) {
	const finds = "\nviolation[{\"msg\": \"found\"}] { found }"
	for _, code := range []string{
		`found { input.review.namespaceObject.metadata }`,
		`found { r := input.review; r.namespaceObject.metadata }`,
		`found { i := input; r := i.review; r["namespaceObject"].metadata }`,
		`found { input.review = r; r.namespaceObject.metadata }`,
		`found { r = input.review; s = r; s.namespaceObject.metadata }`,
		`found { input.review[key].metadata.labels.tier }`,
		`found { input[_][_].metadata.labels.tier }`,
		`found { input.review[concat("", ["namespace", "Object"])].metadata }`,
		`found { object.get(input.review, "namespaceObject", {}).metadata }`,
		`found { object.get(input, ["review", "namespaceObject"], {}).metadata }`,
		`found { object.get({}, "x", input.review).namespaceObject.metadata }`,
		`found { walk(input, [_, "gold"]) }`,
		`found { contains(sprintf("%v", [input.review]), "gold") }`,
		`found { [r] := [input.review]; r.namespaceObject.metadata }`,
		`found { [r | r := input.review][0].namespaceObject.metadata }`,
		`found { r := input.review; [1 | r.namespaceObject.metadata][0] }`,
		"found { f(input.review) }\nf(r) { g(r) }\ng(s) { s.namespaceObject.metadata }",
		"found { same(input.review).namespaceObject.metadata }\nsame(x) = x",
		"found { f(input.review) }\nf(r) { false } else { r.namespaceObject.metadata }",
		"found { review.namespaceObject.metadata }\nreview = input.review",
		"found { reviews[r]; r.namespaceObject.metadata }\nreviews[input.review] { true }",
		"found { inner with input as input.review }\ninner { input.namespaceObject.metadata }",
		"found { not bare(input.review) }\n" +
			"bare(r) { copy := object.union(object.remove(r, [\"namespaceObject\"]), {\"namespaceObject\": {}}); copy == r }",
		"import future.keywords\nfound { some value in input.review; value.metadata.labels.tier }",
		"import future.keywords\nfound { every r in [input.review] { r.namespaceObject.metadata } }",
	} {
		c := constraint(t, policies(rego(code+finds), "", ""))
		require.Equal(t, []string{"found"}, messages(evaluate(t, c, pod)), code)
		require.Empty(t, c.Evaluate(t.Context(), policy.NewReview(parseOne(t, pod))).Results, code)
		require.True(t, c.Needs.Namespace, code)
	}
	for _, code := range []string{
		`found { input.review.object.metadata.namespace }`,
		"found { f(input.review) }\nf(r) { r.object.spec[_] }",
		`found { r := input.review; object.get(r, "name", "") != "" }`,
		`found { object.get(input, "parameters", {}) }`,
	} {
		require.False(t, constraint(t, policies(rego(code+finds), "", "")).Needs.Namespace, code)
	}
}
