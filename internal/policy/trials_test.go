package policy_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// nested takes OPA exponential time to compile.
func nested() string { return strings.Repeat("[1|", 30) + "true" + strings.Repeat("]", 30) }

func TestCostlyCodeIsAGapAndTheRestCarriesOn(t *testing.T) {
	skipIfShort(t)
	const slowTemplate = "ConstraintTemplate/rule: in.yaml:2: compiling it"
	// Each level's default holds two of the next.
	defaults := "{type: object}"
	for range 40 {
		defaults = "{type: object, properties: {a: {type: array, default: [{}, {}], items: " + defaults + "}}}"
	}
	for name, c := range map[string]struct{ text, want string }{
		"Rego":     {policies(rego(`violation[{"msg": "x"}] { x := `+nested()+` }`), "", ""), slowTemplate},
		"a lib":    {policies(rego(always)+`, libs: ["package lib.a\nx := `+nested()+`"]`, "", ""), slowTemplate},
		"defaults": {policies(rego(always), defaults, "parameters: {}"), "Rule/one: in.yaml:5: not evaluated: analysing it"},
	} {
		documents, quickly := parse(t, c.text+"\n---\n"+healthyPolicies()), policy.TrialOptions{CPULimit: 300 * time.Millisecond}
		set, err := base.Fork().CompileWith(t.Context(), documents, policy.DefaultOptions(), quickly)
		require.NoError(t, err, name)
		require.Contains(t, fmt.Sprint(set.Problems), c.want, name)
		require.Error(t, set.Constraints[0].Err, name)
		require.Equal(t, []string{"found"}, messages(evaluate(t, set.Constraints[1], pod)), name)

		// With the full limit, another trial would end in another message.
		again, err := base.Fork().CompileWith(t.Context(), documents, policy.DefaultOptions(), policy.TrialOptions{Known: set.Trials})
		require.NoError(t, err, name)
		require.Equal(t, set.Problems, again.Problems, name)
	}
}

func TestCompilingEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	documents := parse(t, policies(rego(`violation[{"msg": "x"}] { x := `+nested()+` }`), "", ""))
	_, err := base.Fork().Compile(ctx, documents, policy.DefaultOptions())
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAnAnalysisThatWouldExplodeReadsMoreInstead(t *testing.T) {
	const levels = 40
	values, paths := "f0(x) = x { true }\n", ""
	for i := range levels {
		values += fmt.Sprintf("f%d(x) = y { y := f%d({\"a\": x, \"b\": x}) }\n", i+1, i)
		paths += fmt.Sprintf("violation[{\"msg\": \"x\"}] { input.review.object%s.a%s }\n",
			strings.Repeat("[_]", i), strings.Repeat("[_]", levels-i))
	}
	for _, code := range []string{values + fmt.Sprintf(`violation[{"msg": "x"}] { f%d(input.review.object.spec) == 1 }`, levels), paths} {
		var objects, namespaces fieldmask.Mask
		pods := object.Resource{Kind: object.Kind{Version: "v1", Kind: "Pod"}, Namespaced: true}
		constraint(t, policies(rego(code), "", "")).AddToMasks(pods, &objects, &namespaces)
		require.NotNil(t, objects.Normalize().Field("spec"))
	}
}
