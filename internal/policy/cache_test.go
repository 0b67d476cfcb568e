package policy_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// The oracle is the same template with all caches turned off.
func TestEarlierEvaluationsNeverChangeAVerdict(t *testing.T) {
	const (
		ofText      = "\nviolation[{\"msg\": sprintf(\"%v\", [f(input.review.object.text)])}] { true }"
		ofInventory = "\nviolation[{\"msg\": sprintf(\"%v\", [f(data.inventory.cluster.v1.Thing[_])])}] { true }"
		levels      = "f(x) = \"high\" { x == \"a\" } else = \"low\"\nlevels[f(input.review.object.text)] { true }\n"
		isHigh      = "\nviolation[{\"msg\": \"high\"}] { input.review.object.size > 0; f(input.review.object.text) == \"high\" }"
	)
	thing := func(random *rand.Rand) string {
		const format = "{apiVersion: v1, kind: Thing, metadata: {name: t%d}, text: %c, size: %d}"
		return fmt.Sprintf(format, random.IntN(2), 'a'+random.IntN(2), random.IntN(3))
	}
	for _, code := range []string{
		`f(x) = upper(x)` + ofText,
		`f(x) = input.review.object.size` + ofText,
		`f(x) = y { i := input; y := i.review.object.size }` + ofText,
		"f(x) = g(x)\ng(x) = size\nsize = input.review.object.size" + ofText,
		"f(x) = count(sizes)\nsizes[n] { n := numbers.range(0, input.review.object.size)[_] }" + ofText,
		"f(x) = 0 { false } else = input.review.object.size" + ofText,
		"f(x) = 1 { x == \"a\" }\nf(x) = input.review.object.size { x == \"b\" }" + ofText,
		`f(x) = count([1 | data.inventory.cluster.v1.Thing[_].size > 0])` + ofText,
		"f(x) = 1\nf(x) = 2 { x == \"b\" }" + ofText,
		"f(x) = 1\nf(x) = 2 { x == \"b\" }\nviolation[{\"msg\": \"x\"}] { found }\nfound { f(input.review.object.text) }",
		"f(x) = y { y := g(x) with base as input.review.object.size }\ng(x) = base\nbase = 0" + ofText,
		levels + "violation[{\"msg\": \"low\"}] { input.review.object.size == 0; not levels[\"low\"] }" + isHigh,
		levels + "violation[{\"msg\": \"low\"}] { input.review.object.size == 0; f(input.review.object.text, \"low\") }" + isHigh,
		levels + "violation[{\"msg\": \"low\"}] { input.review.object.size == 0; y := \"low\"; f(input.review.object.text, y) }" + isHigh,
		"p[x].c = 1 { x := \"z\" }\np.a[k] = v { v := input.review.object[k] }\np.a.size = 9 { 1 == 2 }\nf(_) = p.a.size" + ofText,
		"f(o) = o.size" + ofInventory + "\nviolation[{\"msg\": sprintf(\"own %v\", [f(input.review.object)])}] { true }",
		"f(o) = o.size + input.review.object.size" + ofInventory,
	} {
		text, random := policies(rego(code), "", ""), rand.New(rand.NewPCG(1, 0))
		cached, oracle := constraint(t, text), constraint(t, text, withoutShortcuts)
		distinct := map[string]bool{}
		var inv inventory.Inventory
		for range 25 {
			o := parseOne(t, thing(random))
			if random.IntN(3) == 0 {
				change := inventory.Put(object.Kind(o.GroupVersionKind()), object.Key{Name: o.GetName()}, o, nil)
				inv, _ = inv.Apply([]inventory.Change{change})
			}
			review := policy.NewReview(parseOne(t, thing(random)))
			review.Inventory = inv
			want := oracle.Evaluate(t.Context(), review)
			require.Equal(t, want.Results, cached.Evaluate(t.Context(), review).Results, code)
			distinct[fmt.Sprint(messages(want))] = true
		}
		require.Greater(t, len(distinct), 1, code)
	}

	clock := constraint(t, policies(rego(`f(x) = uuid.rfc4122(x)`+ofText), "", ""))
	same := thing(rand.New(rand.NewPCG(1, 0)))
	require.NotEqual(t, evaluate(t, clock, same), evaluate(t, clock, same))
}

func TestAnEditKeepsCachedResultsOnlyIfTheCodeCannotSeeIt(t *testing.T) {
	const (
		thing  = "{apiVersion: v1, kind: Thing, metadata: {name: t}}"
		schema = "{type: object, properties: {text: {type: string}}}"
	)
	says := func(message string) string {
		return cel(fmt.Sprintf(`validations: [{expression: "false", messageExpression: %q}]`, message))
	}
	for name, c := range map[string]struct {
		code string
		// afterAction is how often the code runs after the action is edited.
		afterAction int
	}{
		"Rego":                        {rego(`violation[{"msg": input.parameters.text}] { true }`), 0},
		"CEL":                         {says("variables.params.text"), 0},
		"CEL that reads a constraint": {says("variables.params.text + params.spec.enforcementAction"), 1},
	} {
		compiler := &policy.Compiler{}
		check := func(compiler *policy.Compiler, action, text string) int {
			edited := policies(c.code, schema, fmt.Sprintf("enforcementAction: %s, parameters: {text: %s}", action, text))
			got := evaluate(t, compileWith(t, compiler, edited).Constraints[0], thing)
			require.Equal(t, evaluate(t, constraint(t, edited, withoutShortcuts), thing).Results, got.Results, name)
			return got.Evaluations
		}
		require.Equal(t, 1, check(compiler, "deny", "a"), name)
		require.Equal(t, c.afterAction, check(compiler, "warn", "a"), name)
		require.Equal(t, 0, check(compiler.Fork(), "warn", "a"), "%s: a fork reads the cache", name)
		require.Equal(t, 1, check(compiler.Fork(), "warn", "b"), name)
		require.Equal(t, 1, check(compiler, "warn", "b"), "%s: a fork does not write it", name)
	}
}
