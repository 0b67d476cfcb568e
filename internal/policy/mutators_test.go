package policy_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	toPods     = `applyTo: [{groups: [""], versions: [v1], kinds: [Pod]}], `
	toJobs     = `applyTo: [{groups: [batch], versions: [v1], kinds: [Job]}], `
	toServices = `applyTo: [{groups: [""], versions: [v1], kinds: [Service]}], `
	showSpec   = `violation[{"msg": json.marshal(input.review.object.spec)}] { true }`
)

func mutator(kind, name, spec string) string {
	return fmt.Sprintf("\n---\n{apiVersion: mutations.gatekeeper.sh/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
}

func assign(name, more, location, value string) string {
	return mutator("Assign", name, fmt.Sprintf("%slocation: %q, parameters: {assign: {value: %s}}", more, location, value))
}

func label(name, match string) string {
	return mutator("AssignMetadata", name, "match: {"+match+"}, location: metadata.labels."+name+", parameters: {assign: {value: x}}")
}

func workloadExpanders() string {
	return expander("pods", "apps/Deployment", "spec.template", "/Pod", "") +
		expander("jobs", "batch/CronJob", "spec.jobTemplate", "batch/Job", "") +
		expander("job-pods", "batch/Job", "spec.template", "/Pod", "")
}

// onKind is a constraint that shows the spec of each object of a kind, and the templates that generate Jobs and Pods.
func onKind(kind string) string {
	return policies(rego(showSpec), "", "match: {kinds: [{kinds: ["+kind+"]}]}") + workloadExpanders()
}

func withPodSpec(spec string) string {
	return strings.Replace(deployment, "spec: {}", "spec: "+spec, 1)
}

func TestMutatorsChangeGeneratedObjects(t *testing.T) {
	tested := func(location, value, subPath, condition string) string {
		return mutator("Assign", "a", fmt.Sprintf(
			"%slocation: %q, parameters: {assign: {value: %s}, pathTests: [{subPath: %q, condition: %s}]}",
			toPods, location, value, subPath, condition))
	}
	image := func(parts string) string {
		return mutator("AssignImage", "i", toPods+`location: "spec.c[name: *].image", parameters: {`+parts+"}")
	}
	set := func(name, parameters string) string {
		return mutator("ModifySet", name, toPods+"location: spec.args, parameters: {"+parameters+"}")
	}
	const two = "{c: [{name: a, x: 1}, {name: b}]}"
	for _, c := range []struct{ mutators, before, after string }{
		{assign("a", toPods, "spec.a.b", "1"), "{}", `{"a":{"b":1}}`},
		{assign("a", toPods, `spec . 'a.b' . "c\"d"`, "1"), "{}", `{"a.b":{"c\"d":1}}`},
		{assign("a", toPods, "spec.c[name: *].x", "2"), two, `{"c":[{"name":"a","x":2},{"name":"b","x":2}]}`},
		{assign("a", toPods, "spec.c[name: *].x", "2"), "{}", `{}`},
		{assign("a", toPods, "spec.c[name: z].x", "2"), "{}", `{"c":[{"name":"z","x":2}]}`},
		{assign("a", toPods, "spec.c[name: a]", "{name: a}"), two, `{"c":[{"name":"a"},{"name":"b"}]}`},
		{assign("a", toPods, "spec.p[port: 80].x", "2"), `{p: [{port: 80}, {port: "80"}]}`, `{"p":[{"port":80,"x":2},{"port":"80"}]}`},
		{tested("spec.c[name: *].x", "2", "spec.c[name: *].x", "MustNotExist"), two, `{"c":[{"name":"a","x":1},{"name":"b","x":2}]}`},
		{tested("spec.c[name: z].x", "2", "spec.c[name: z]", "MustExist"), "{}", `{}`},
		{mutator("Assign", "a", toPods+"location: spec.x, parameters: {assign: {fromMetadata: {field: name}}}"), "{}", `{"x":"web-pod"}`},
		{image("assignDomain: r.io, assignTag: ':2'"), "{c: [{image: 'a/b:1'}, {image: 'localhost:5/c@sha256:0'}]}",
			`{"c":[{"image":"r.io/a/b:2"},{"image":"r.io/c:2"}]}`},
		{image("assignPath: new"), "{c: [{image: 'r.io/a/b:1'}]}", `{"c":[{"image":"r.io/new:1"}]}`},
		{set("s", "values: {fromList: [b, c]}"), "{args: [a, b]}", `{"args":["a","b","c"]}`},
		{set("s", "operation: prune, values: {fromList: [b, 1]}"), "{args: [b, a, b, 1]}", `{"args":["a"]}`},
		{set("s", "operation: prune, values: {fromList: [b]}"), "{}", `{}`},

		// They run by kind and name, until nothing changes.
		{assign("b", toPods, "spec.x", "2") + assign("a", toPods, "spec.x", "1"), "{}", `{"x":2}`},
		{label("late", "") + assign("a", toPods+"match: {labelSelector: {matchLabels: {late: x}}}, ", "spec.x", "1"), "{}", `{"x":1}`},
		{label("app", "") + assign("a", toPods+"match: {labelSelector: {matchLabels: {app: x}}}, ", "spec.x", "1"), "{}", `{}`},
		{assign("a", toPods, "spec.c[name: *].s", "{}") + assign("b", toPods, "spec.c[name: a].s.x", "1"), "{c: [{name: a}, {name: b}]}",
			`{"c":[{"name":"a","s":{"x":1}},{"name":"b","s":{"x":1}}]}`},

		{assign("a", toPods+"match: {namespaceSelector: {matchLabels: {tier: gold}}}, ", "spec.x", "1"), "{}", `{"x":1}`},
		{assign("a", toPods+"match: {namespaceSelector: {matchLabels: {tier: tin}}}, ", "spec.x", "1"), "{}", `{}`},
		{assign("a", toPods+"match: {source: Original}, ", "spec.x", "1"), "{}", `{}`},
		{assign("a", strings.Replace(toPods, "}]", ", operations: [CREATE]}]", 1), "spec.x", "1"), "{}", `{}`},
		{assign("a", `applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}], `, "spec.template.spec.x", "1"), "{}", `{}`},
	} {
		compiled := compile(t, onKind("Pod")+c.mutators)
		require.Empty(t, compiled.Problems, c.mutators)
		got := evaluate(t, compiled.Constraints[0], withPodSpec(c.before))
		require.Equal(t, []string{"[Implied by pods] " + c.after}, messages(got), c.mutators)
		require.Equal(t, strings.Contains(c.mutators, "namespaceSelector"), got.Dependencies.Namespace, c.mutators)
		require.Equal(t, got.Dependencies.Namespace, compiled.Constraints[0].Needs.Namespace, c.mutators)
		require.Equal(t, []string{`{"size":1e+06}`}, messages(evaluate(t, compiled.Constraints[0], pod)), "a stored Pod is never mutated")
	}
}

func TestAGeneratedObjectIsMutatedBeforeItIsExpanded(t *testing.T) {
	c := constraint(t, onKind("Pod")+assign("a", toJobs+"match: {namespaceSelector: {}}, ", "spec.template.spec.x", "1"))
	verdict := evaluate(t, c, cronJob)
	require.Equal(t, []string{`[Implied by job-pods] {"x":1}`}, messages(verdict))
	require.True(t, verdict.Dependencies.Namespace)
	require.False(t, evaluate(t, c, deployment).Dependencies.Namespace)
}

func TestAnAssignedNumberIsAnIntegerInCEL(t *testing.T) {
	code := cel(`validations: [{expression: "object.spec.user + 1 != 1001", message: added}]`)
	c := constraint(t, policies(code, "", "match: {source: Generated}")+workloadExpanders()+assign("a", toPods, "spec.user", "1000"))
	require.Equal(t, []string{"[Implied by pods] added"}, messages(evaluate(t, c, deployment)))
}

func TestAMutationThatFailsIsAnErrorFinding(t *testing.T) {
	repository := mutator("AssignImage", "i", toPods+"location: spec.image, parameters: {assignPath: c}")
	var doubling string
	for depth := range 40 {
		doubling += assign(fmt.Sprintf("a%02d", depth), toPods, "spec"+strings.Repeat(".c[k: a]", depth)+".c[k: *].c", "[{k: a}, {k: b}]")
	}
	for _, c := range []struct{ mutators, object, want string }{
		{assign("a", toPods, "spec.x.z", "1"), withPodSpec("{x: secret}"), "Assign/a cannot be applied: spec.x is not a map"},
		{assign("a", toPods, "spec.x[name: *].z", "1"), withPodSpec("{x: null}"), "Assign/a cannot be applied: spec.x is not a list"},
		{mutator("ModifySet", "s", toPods+"location: spec.args, parameters: {}"), withPodSpec("{args: x}"),
			"ModifySet/s cannot be applied: spec.args is not a list"},
		{label("a", "namespaceSelector: {}"), strings.Replace(deployment, "shop", "gone", 1),
			"AssignMetadata/a has a namespaceSelector, and the Namespace gone is missing"},
		{repository, withPodSpec("{image: 7}"), "AssignImage/i cannot be applied: spec.image is not a string"},
		// The first round makes it c:1/z, whose domain is c:1.
		{repository, withPodSpec("{image: 'a/b:1/z'}"), "the mutators do not converge: it still changes after 2 rounds"},
		{doubling, withPodSpec("{c: [{k: a}, {k: b}]}"),
			"the mutators have reached the limit of 1000000 values visited or copied, at Assign/a00"},
	} {
		compiled := compile(t, onKind("Pod")+c.mutators)
		require.Empty(t, compiled.Problems, c.want)
		require.Equal(t, []string{"error: [Implied by pods] no Pod could be generated: " + c.want},
			messages(evaluate(t, compiled.Constraints[0], c.object)))
		require.False(t, evaluate(t, constraint(t, onKind("Job")+c.mutators), c.object).Matched, c.want)
	}
}

func TestAMutatorThatIsNotAppliedIsAGap(t *testing.T) {
	many := "[" + strings.Repeat("a, ", 2000) + "a]"
	billions := fmt.Sprintf("applyTo: [{groups: %s, versions: %[1]s, kinds: %[1]s}], ", many)
	external := func(more, location string) string {
		return mutator("Assign", "e", more+"location: "+location+", parameters: {assign: {externalData: {provider: p}}}")
	}
	tests := func(list string) string {
		return mutator("Assign", "a", toPods+"location: spec.x, parameters: {assign: {value: 1}, pathTests: ["+list+"]}")
	}
	podsAndServices := `applyTo: [{groups: [""], versions: [v1], kinds: [Pod, Service]}], `
	for _, c := range []struct{ mutators, want string }{
		{assign("a", toPods, "spec.x[", "1"),
			"Assign/a: in.yaml:13: not applied: spec.location: expected a dot or [KEY: VALUE] at position 7"},
		{assign("a", toPods, "metadata.labels.x", "x"), "only AssignMetadata may change"},
		{assign("a", toPods, "spec.c[name: a].name", "x"), "cannot be changed"},
		{assign("a", toPods, "spec.c[name: a]", "{name: b}"), `must be a map whose name is "a"`},
		{assign("a", toPods, "spec.x", "null"), "exactly one of"},
		{assign("a", toPods, "kind", "Job"), "changes the kind"},
		{assign("a", "", "spec.x", "1"), "spec.applyTo is missing"},
		{assign("a", toPods+"mtach: {}, ", "spec.x", "1"), `unknown field "mtach"`},
		{tests("{subPath: status, condition: MustExist}"), "not a prefix"},
		{tests("{subPath: spec, condition: MustExist}, {subPath: spec, condition: MustNotExist}"), "both"},
		{mutator("AssignMetadata", "m", "location: metadata.name, parameters: {assign: {value: x}}"), "must be metadata.labels.NAME"},
		{mutator("AssignImage", "i", toPods+"location: spec.x, parameters: {assignPath: r.io/a}"), "belongs in assignDomain"},
		{mutator("Replace", "a", toPods+"location: spec.x, parameters: {}"), `kind is "Replace"`},
		{external(toPods, "spec.x"), "externalData is not supported"},
		{assign("a", toPods, "spec.c.x", "1") + assign("b", toPods, "spec.c[name: a].x", "1"),
			"it conflicts with Assign/b: they take spec.c to be a map and a list with keys"},
		{assign("a", toPods, "spec.c[id: *].x", "1") + assign("b", toPods, "spec.c[name: a].x", "1"), "key of spec.c to be id and name"},
		{assign("a", podsAndServices, "spec.c.x", "1") + external(toServices, "spec.c"), "it conflicts with Assign/e"},

		{assign("a", billions, "spec.x", "1"), ""},
		{assign("a", toServices, "spec.x[", "1"), ""},
		{external(toPods+"match: {source: Original}, ", "spec.x"), ""},
		{assign("a", toServices, "spec.c.x", "1") + assign("b", toServices, "spec.c[name: a].x", "1"), ""},
	} {
		compiled := compile(t, onKind("Pod")+c.mutators)
		require.Equal(t, c.want != "", finding.HasGap(compiled.Problems), c.mutators)
		require.Contains(t, fmt.Sprint(compiled.Constraints[0].ExpansionGaps), c.want)
		require.Equal(t, []string{"[Implied by pods] {}"}, messages(evaluate(t, compiled.Constraints[0], deployment)), c.want)
		require.Empty(t, compile(t, policies(rego(always), "", "")+c.mutators).Problems, "nothing is generated")
	}
}

func TestAMutatorChangesOnlyTheConstraintsThatItCanAffect(t *testing.T) {
	compiler := base.Fork()
	load := func(kind, mutators string) *policy.Constraint {
		return compileWith(t, compiler, onKind(kind)+mutators).Constraints[0]
	}
	one, two := assign("a", toPods, "spec.x", "1"), assign("a", toPods, "spec.x", "2")
	require.NotEqual(t, load("Pod", "").Version, load("Pod", one).Version)
	require.NotEqual(t, load("Pod", one).Version, load("Pod", two).Version)
	require.NotEqual(t, load("Pod", "").Version, load("Pod", assign("a", toJobs, "spec.x", "1")).Version)
	require.Equal(t, load("Job", "").Version, load("Job", one).Version)
	require.Equal(t, load("Pod", one+assign("s", toServices, "spec.x", "1")).Version,
		load("Pod", assign("s", toServices, "spec.x", "2")+one).Version)

	for i, c := range []struct {
		mutators, want string
		evaluations    int
	}{{one, `{"x":1}`, 1}, {two, `{"x":2}`, 1}, {one + label("unread", ""), `{"x":1}`, 0}} {
		verdict := evaluate(t, load("Pod", c.mutators), deployment)
		require.Equal(t, []string{"[Implied by pods] " + c.want}, messages(verdict), i)
		require.Equal(t, c.evaluations, verdict.Evaluations, i)
	}
}

func TestAnEditThatBreaksAMutatorLeavesItsLastValidVersion(t *testing.T) {
	var documents []manifest.Document
	for _, c := range []struct{ mutator, want, gap string }{
		{assign("a", toPods, "spec.x", "1"), `{"x":1}`, ""},
		{assign("a", toServices, "spec.x[", "2"), `{"x":1}`, "its last valid version is applied instead: spec.location"},
		{assign("a", "", "spec.x", "3"), `{"x":1}`, "its last valid version is applied instead: spec.applyTo"},
		{"", `{}`, ""},
		{assign("a", "", "spec.x", "3"), `{}`, "not applied: spec.applyTo"},
	} {
		documents = policy.WithLastValidMutators(parse(t, onKind("Pod")+c.mutator), documents)
		set, err := base.Fork().Compile(t.Context(), documents, policy.DefaultOptions())
		require.NoError(t, err)
		require.Equal(t, []string{"[Implied by pods] " + c.want}, messages(evaluate(t, set.Constraints[0], deployment)), c)
		require.Equal(t, c.gap != "", finding.HasGap(set.Problems), c)
		require.Contains(t, fmt.Sprint(set.Constraints[0].ExpansionGaps), c.gap)
	}
}

func TestUnreadMutatorsAreAGapOnceObjectsAreGenerated(t *testing.T) {
	kind := object.Kind{Group: "mutations.gatekeeper.sh", Version: "v1", Kind: "Assign"}
	unread := policy.UnreadMutators(kind, "", errors.New("forbidden"))
	for _, expand := range []bool{false, true} {
		options := policy.DefaultOptions()
		options.ExpandWorkloads = expand
		set, err := base.Fork().Compile(t.Context(), append(parse(t, policies(rego(always), "", "")), unread), options)
		require.NoError(t, err)
		require.Equal(t, expand, slices.ContainsFunc(set.Constraints[0].ExpansionGaps, func(gap finding.Problem) bool {
			return gap.Message == "mutators may be missing: forbidden"
		}))
	}
}
