package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

func validation(expression string) string {
	return cel(fmt.Sprintf(`validations: [{expression: %q, messageExpression: "string(object.metadata.name)"}]`, expression))
}

func TestARuleThatNeedsAnOperationGetsAWarning(t *testing.T) {
	when := func(body string) string {
		return rego(`violation[{"msg": "found"}] { ` + body + " }\nis(r, op) { r.operation == op }")
	}
	for code, warns := range map[string]bool{
		when(`input.review.operation == "CREATE"`):                                                                              true,
		when(`{"CREATE", "UPDATE"}[input.review.operation]`):                                                                    true,
		when(`is(input.review, "CREATE")`):                                                                                      true,
		when(`not input.review.oldObject`):                                                                                      true,
		when(`input.review.oldObject.spec.size != input.review.object.spec.size`):                                               true,
		when(`not startswith(input.review.userInfo.username, "system:")`):                                                       true,
		validation(`request.operation != "CREATE" || object.spec.size < 10`):                                                    true,
		validation(`oldObject == null || oldObject.spec.size == object.spec.size`):                                              true,
		cel(`matchCondition: [{name: c, expression: 'request.operation in ["CREATE"]'}], validations: [{expression: "false"}]`): true,

		when(`not is(input.review, "UPDATE")`):                               false,
		when(`input.review.operation != "DELETE"`):                           false,
		validation(`request.operation == "UPDATE" || object.spec.size < 10`): false,
	} {
		set := compile(t, policies(code, "", ""))
		require.Equal(t, warns, strings.Contains(fmt.Sprint(set.Problems), "may never fire in an audit"), code)
		require.Equal(t, warns, len(evaluate(t, set.Constraints[0], pod).Results) == 0, "the input stays Gatekeeper's: %s", code)
	}
}

func TestWhatAConstraintReadsIsNoMoreThanItNeeds(t *testing.T) {
	const name = "object.metadata.name"
	for _, c := range []struct{ code, decisive, reported, obstacle string }{
		{rego("violation[{\"msg\": m}] { c := all[_]; c.tty; m := say(input.review.object) }\n" +
			"all[c] { c := input.review.object.spec.containers[_] }\n" +
			"say(o) = sprintf(\"%v\", [o.metadata.name])"), name + "? object.spec.containers[*].tty?", name, ""},
		{rego(`violation[{"msg": "x"}] { input.parameters.images[_] == input.review.object.spec.image }`), "object.spec.image?", "", ""},
		{rego(`violation[{"msg": "x"}] { walk(input.review.object.spec, [_, "x"]) }`), "object.spec", "", ""},
		{rego(`violation[{"msg": "x"}] { input.review.object.spec.until < time.now_ns() }`), "object.spec.until", "", "it reads the clock"},
		{rego("violation[{\"msg\": \"x\"}] { f with input.a as 1 }\nf { input.a }"), "everything", "", "template:2 uses with"},
		{validation(`"team" in object.metadata.labels`), "object.metadata.labels.team?", name, ""},
		{validation(`size(object.spec.volumes.filter(v, has(v.hostPath)).map(v, v.name + "!")) == 0`),
			"object.spec.volumes[*].hostPath?", name + " object.spec.volumes[*].name", ""},
	} {
		explained := constraint(t, policies(c.code, "", "")).Explain()
		require.Equal(t, c.decisive, strings.Join(explained.Decisive, " "), c.code)
		require.Equal(t, c.reported, strings.Join(explained.Reported, " "), c.code)
		require.Equal(t, c.obstacle != "", len(explained.Obstacles) > 0, c.code)
		require.Contains(t, fmt.Sprint(explained.Obstacles), c.obstacle)
	}
}

func TestAChangeInTheInventoryAffectsOnlyTheVerdictsThatJoinWithIt(t *testing.T) {
	const code = `violation[{"msg": name}] { data.inventory.cluster.v1.Thing[name].host == input.review.object.host }`
	c := constraint(t, policies(rego(code), "", ""))
	things := object.Resource{Kind: object.Kind{Version: "v1", Kind: "Thing"}}
	const text = "{apiVersion: v1, kind: Thing, metadata: {name: %s}, host: %s}"
	thing := func(name, host string) inventory.Change {
		return inventory.Put(things.Kind, object.Key{Name: name}, parseOne(t, fmt.Sprintf(text, name, host)), nil)
	}
	inv, _ := inventory.Inventory{}.Apply([]inventory.Change{thing("a", "one"), thing("b", "two")})
	review := policy.NewReview(parseOne(t, fmt.Sprintf(text, "c", "one")))
	review.Inventory = inv.WithIndexes(c.Joins(things))
	verdict := c.Evaluate(t.Context(), review)
	require.Equal(t, []string{"a"}, messages(verdict))

	_, affected := review.Inventory.Apply([]inventory.Change{thing("a", "three"), thing("b", "three"), thing("d", "one")})
	for i, concerns := range []bool{true, false, true} {
		paths := append(inventory.AffectedPaths(things.Kind, object.Key{Name: "abd"[i : i+1]}), affected[i]...)
		wasRead := func(p inventory.Path) bool { return slices.Contains(verdict.Dependencies.Inventory, p) }
		require.Equal(t, concerns, slices.ContainsFunc(paths, wasRead), i)
	}
}
