package analysis_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// compileRego compiles code that starts on line 2. It expands OBJ to input.review.object, and THINGS to a kind in the inventory.
func compileRego(t *testing.T, code string) *ast.Compiler {
	t.Helper()
	code = strings.NewReplacer("OBJ", "input.review.object", "THINGS", "data.inventory.cluster.v1.Thing").Replace(code)
	options := ast.ParserOptions{RegoVersion: ast.RegoV0, FutureKeywords: []string{"in", "every"}}
	compiler, err := ast.CompileModulesWithOpt(map[string]string{"t": "package t\n" + code}, ast.CompileOpts{ParserOptions: options})
	require.NoError(t, err)
	return compiler
}

// regoReads analyses the code for an audit of Pods, with the parameters {"on": true, "off": false, "names": ["a", "b"]}.
func regoReads(t *testing.T, code string) (engine.Reads, []*analysis.Join) {
	t.Helper()
	parameters := ast.MustParseTerm(`{"on": true, "off": false, "names": ["a", "b"]}`).Value
	review := ast.MustParseTerm(`{"kind": {"kind": "Pod"}, "operation": "", "userInfo": {}, "oldObject": null}`).Value.(ast.Object)
	return analysis.NewRego(compileRego(t, code), ast.MustParseRef("data.t.violation"), "id").Reads(parameters, review, true)
}

func when(body string) string { return `violation[{"msg": "x"}] { ` + body + " }\n" }

// objectPaths lists what a mask of the review selects in the object. A path that ends in ? is only tested for its type.
func objectPaths(review *fieldmask.Mask) string {
	object := review.Field(engine.FieldObject)
	if object == nil {
		return ""
	}
	if object.All {
		return "everything"
	}
	return strings.Join(slices.DeleteFunc(object.Paths(""), func(path string) bool { return path == "?" }), " ")
}

func TestRegoReadsOnlyThePathsThatDecideTheResult(t *testing.T) {
	for _, c := range []struct{ code, want string }{
		{when(`OBJ.a.b`), "a.b?"},
		{when(`not OBJ.a`), "a?"},
		{when(`OBJ.a == true`), "a?"},
		{when(`OBJ.a == "x"`), "a"},
		{when(`OBJ.a > OBJ.b`), "a b"},
		{when(`is_string(OBJ.a)`), "a?"},
		{when(`OBJ.a[_].b == 1`), "a[*].b"},
		{when(`OBJ.a[0].b == 1`), "a[*].b"},
		{when(`OBJ.a["0"].b == 1`), "a[*].b"},
		{when(`OBJ.a[OBJ.b].c`), "a[*].c? b"},
		{when(`OBJ.labels[input.parameters.names[_]]`), "labels.a? labels.b?"},
		{when(`object.get(OBJ, ["a", "b"], OBJ.c) == 1`), "a.b c"},
		{when(`object.keys(OBJ.a)["x"]`), "a[*]?"},
		{when(`"x" in OBJ.a`), "a[*]"},
		{when(`every item in OBJ.a { item.b }`), "a[*].b?"},
		{when(`array.concat(OBJ.a, OBJ.b)[_].c`), "a[*].c? b[*].c?"},
		{when(`built := {"x": OBJ.a, "y": OBJ.b}; built.x == 1`), "a b?"},
		{when(`[item | item := OBJ.a[_]; item.b][_].c`), "a[*].b? a[*].c?"},
		{when(`f(OBJ.a); f(OBJ.b)`) + `f(x) { x.c }`, "a.c? b.c?"},
		{when(`items[item]; item.c`) + "items[x] { x := OBJ.a[_] }", "a[*].c?"},
		{when(`f with input as OBJ.a`) + `f { input.b }`, "a.b?"},

		// A builtin without a special case reads all of its arguments.
		{when(`walk(OBJ.a, [_, "x"])`), "a"},
		{when(`json.marshal(OBJ) != ""`), "everything"},
		// Removing duplicates compares whole items.
		{when(`count({item | item := OBJ.a[_]}) > 1`), "a[*]"},
		// Two definitions with different results are an error.
		{when(`is_number(f(OBJ))`) + "f(o) = o.a\nf(o) = o.b", "a b"},

		// The parameters and the kind rule code out.
		{when(`input.parameters.off; OBJ.a`) + when(`input.parameters.on; OBJ.b`), "b?"},
		{when(`count(input.parameters.names) > 2; OBJ.a`), ""},
		{when(`input.review.kind.kind == "Service"; OBJ.a`) + when(`input.review.kind.kind == "Pod"; OBJ.b`), "b?"},
	} {
		reads, _ := regoReads(t, c.code)
		require.Equal(t, c.want, objectPaths(reads.Results), c.code)
		require.Empty(t, reads.Obstacles, c.code)
		require.Nil(t, reads.Inventory, c.code)
	}
}

func TestARegoPassDoesNotDependOnWhatOnlyMessagesShow(t *testing.T) {
	for _, c := range []struct{ code, passing, results string }{
		{`violation[{"msg": sprintf("%v", [OBJ.name])}] { OBJ.bad }`, "bad? name?", "bad? name"},
		{`violation[{"msg": "x", "details": OBJ.spec}] { OBJ.bad }`, "bad? spec?", "bad? spec"},
		{`violation[{"msg": m}] { m := sprintf("%v", [OBJ.name]); m != "ok" }`, "name", "name"},
	} {
		reads, _ := regoReads(t, c.code)
		require.Equal(t, c.passing, objectPaths(reads.Passing), c.code)
		require.Equal(t, c.results, objectPaths(reads.Results), c.code)
	}
}

func TestStringsThatPassTheSameTestsShareAPass(t *testing.T) {
	long := strings.Repeat("x", 300)
	for _, c := range []struct {
		body string
		// alike must have one key, and differs another.
		alike   [2]any
		differs any
	}{
		{`startswith(OBJ.a, input.parameters.names[_])`, [2]any{"a1", "a2"}, "b1"},
		{`not endswith(OBJ.a, "1")`, [2]any{"a1", "b1"}, "a2"},
		{`contains(OBJ.a, "*")`, [2]any{"a", "b"}, "*"},
		{`OBJ.a == "x"`, [2]any{"a", "b"}, "x"},
		{`OBJ.a in input.parameters.names`, [2]any{"c", "d"}, "a"},
		{`regex.match("^v[0-9]+$", OBJ.a)`, [2]any{"v1", "v22"}, "v"},
		{`strings.any_prefix_match(OBJ.a, input.parameters.names)`, [2]any{"a1", "b2"}, "c"},
		{`strings.any_prefix_match(OBJ.a, "a")`, [2]any{[]any{"a"}, []any{"a"}}, []any{"b"}},

		// These depend on the whole string.
		{`startswith("abc", OBJ.a)`, [2]any{"a", "a"}, "ab"},
		{`startswith(OBJ.a, "a"); count(OBJ.a) > 1`, [2]any{"a1", "a1"}, "a2"},
		{`startswith(sprintf("%v", [OBJ.a]), "a")`, [2]any{"a1", "a1"}, "a2"},
		{`OBJ.a == 1`, [2]any{int64(1), int64(1)}, int64(2)},
		// Testing these would be work that no limit covers.
		{`regex.match("(a|b){200}", OBJ.a)`, [2]any{"c", "c"}, "d"},
		{`startswith(OBJ.a, "x")`, [2]any{long, long}, long + "x"},
	} {
		reads, _ := regoReads(t, when(c.body))
		key := func(a any) string {
			return string(reads.Passing.Field(engine.FieldObject).AppendKey(nil, map[string]any{"a": a}))
		}
		require.Equal(t, key(c.alike[0]), key(c.alike[1]), c.body)
		require.NotEqual(t, key(c.alike[0]), key(c.differs), c.body)
		require.True(t, reads.Results.Covers(reads.Passing), c.body)
	}
}

func TestOnlyCallsThatCanNeitherHoldNorFailAreLeftOut(t *testing.T) {
	for code, want := range map[string]int{
		when(`not f(OBJ)`) + `f(o) { o.a == input.parameters.none[_] }`:               1,
		when(`not f(input.review)`) + `f(r) { r.operation == "UPDATE" }`:              1,
		when(`not f(OBJ)`) + `f(o) { o.a == input.parameters.names[_] }`:              0,
		when(`f(OBJ) == false`) + `f(o) = input.parameters.off`:                       0,
		when(`g("a"); g("b")`) + "g(x) { not f(x) }\nf(x) { x == \"b\" }":             0,
		when(`not f(OBJ)`) + "f(o) { g(o); input.parameters.off }\ng(o) = o.a[_]":     0,
		when(`not f(OBJ)`) + `f(o) { json.verify_schema(o.a); input.parameters.off }`: 0,
	} {
		reads, _ := regoReads(t, code)
		require.Len(t, reads.FalseCalls, want, code)
	}
}

func TestRegoThatCannotBeFollowedReadsEverything(t *testing.T) {
	chain := func(levels int, step string) string {
		code := when(fmt.Sprintf("f%d(OBJ) == 1", levels)) + "f0(x) = x\n"
		for i := range levels {
			code += fmt.Sprintf("f%d(x) = y { %s }\n", i+1, strings.ReplaceAll(step, "NEXT", fmt.Sprint("f", i)))
		}
		return code
	}
	for _, c := range []struct{ code, why string }{
		{when(`f with input.a as 1`) + "f { input.a }", "t:2 uses with on something other than the whole input"},
		{when(`f with data.inventory as {}`) + "f { THINGS }", "t:2 uses with"},
		{"import future.keywords.not\n" + when(`not OBJ.a`), "t:3 is a kind of expression that is not followed"},
		{chain(20, `y := NEXT({"a": x, "b": x})`), "it builds a value that is too large to follow"},
		{chain(12, strings.Repeat("x; ", 100)+`NEXT(x); y := NEXT(x)`), "the code is too long to follow"},
	} {
		reads, joins := regoReads(t, c.code)
		require.True(t, reads.Results.All && reads.Passing.All && reads.Inventory.All, c.code)
		require.Contains(t, fmt.Sprint(reads.Obstacles), c.why)
		require.Empty(t, joins)
	}
}

func TestRegoThatNeedsAnAdmissionRequestIsLocated(t *testing.T) {
	for code, want := range map[string]string{
		when(`input.review.operation == "CREATE"`):                   "t:2",
		when(`old`) + `old { input.review.oldObject.a }`:             "t:3",
		when(`not startswith(input.review.userInfo.username, "me")`): "t:2",
		when(`input.review.operation != "DELETE"`):                   "",
		when(`input.parameters.off`):                                 "",
	} {
		reads, _ := regoReads(t, code)
		require.Equal(t, want, reads.NeedsAdmission, code)
	}
}

func TestAFilteredScanOfTheInventoryIsAJoin(t *testing.T) {
	const equal, step, subset = analysis.Equal, analysis.Step, analysis.Subset
	for _, c := range []struct {
		code    string
		columns []analysis.Match
	}{
		{when(`THINGS[_].host == OBJ.host`), []analysis.Match{equal}},
		{when(`other := THINGS[_]; other.enabled; OBJ.host == other.host`), []analysis.Match{equal}},
		{when(`other := THINGS[_]; lower(other.host) == lower(OBJ.host); other.port == OBJ.port`), []analysis.Match{equal, equal}},
		{when(`count([name | THINGS[name].host == OBJ.host]) > 1`), []analysis.Match{equal}},
		{when(`ns := OBJ.ns; other := data.inventory.namespace[ns].v1.Thing[_]; other.host == OBJ.host`), []analysis.Match{step, equal}},
		{when(`other := THINGS[_]; a := {x | x := other.tags[_]}; b := {x | x := OBJ.tags[_]}; count(a - b) == 0`),
			[]analysis.Match{subset}},
	} {
		reads, joins := regoReads(t, c.code)
		require.Empty(t, reads.Obstacles, c.code)
		require.Len(t, joins, 1, c.code)
		var columns []analysis.Match
		for _, column := range joins[0].Columns {
			columns = append(columns, column.Match)
		}
		require.Equal(t, c.columns, columns, c.code)
		require.NotContains(t, joins[0].Keys.String(), "input", c.code)
		require.NotContains(t, joins[0].Probes.String(), "data.inventory", c.code)
	}
}

func TestAnyOtherReadOfTheInventoryPreventsJoins(t *testing.T) {
	const noTest, joinable = "scans the inventory with no equality or subset test", `THINGS[_].host == OBJ.host`
	for _, c := range []struct{ code, why string }{
		{when(`THINGS[_].host != OBJ.host`), noTest},
		{when(`other := THINGS[_]; not other.host == OBJ.host`), noTest},
		{when(`f(OBJ)`) + `f(o) { THINGS[_].host == o.host }`, noTest},
		{when(joinable) + when(`THINGS[_].enabled`), "t:3 " + noTest},
		{when(joinable+`; f with input as 1`) + "f { input }", noTest},
		{when(joinable+`; f(OBJ.a, "low")`) + `f(x) = "high" { x } else = "low"`, noTest},
		{when(joinable) + when(`THINGS.one.enabled`), "t:3 also reads the inventory directly"},
		{when(`other := THINGS[_]; f(other, OBJ); other.host == OBJ.host`) + "f(x, _) = x.a\nf(_, y) = y.a", "could conflict"},
	} {
		reads, joins := regoReads(t, c.code)
		require.Empty(t, joins, c.code)
		require.Contains(t, fmt.Sprint(reads.Obstacles), c.why, c.code)
	}

	reads, joins := regoReads(t, when(`THINGS[OBJ.name].enabled`))
	require.Empty(t, joins)
	require.Empty(t, reads.Obstacles, "a lookup by name needs no index")
	require.Equal(t, []string{"cluster.v1.Thing[*].enabled?"}, reads.Inventory.Paths(""))
}

func TestOnlyFunctionsOfTheirArgumentsArePure(t *testing.T) {
	for code, pure := range map[string]bool{
		`f(x) = upper(x)`:                                     true,
		"f(x) = g(x)\ng(x) = units[x]\nunits = {}":            true,
		`f(x) = OBJ[x]`:                                       false,
		`f(x) = y { i := input; y := i[x] }`:                  false,
		"f(x) = g(x)\ng(x) = size\nsize = OBJ.size":           false,
		`f(x) = 0 { x } else = OBJ.size`:                      false,
		"f(x) = 1 { x }\nf(x) = OBJ.a { not x }":              false,
		`f(x) = THINGS[x]`:                                    false,
		`f(x) = time.now_ns()`:                                false,
		`f(x) = crypto.x509.parse_and_verify_certificates(x)`: false,
		"f(x) = g\ng = 1\nh { f(1) with g as 2 }":             false,
		"f(x) = upper(x)\nh { f(\"a\", \"A\") }":              false,
	} {
		found := false
		for _, rule := range analysis.PureCalls(compileRego(t, when(`f("a")`)+code)) {
			found = found || rule.Head.Name == "f"
		}
		require.Equal(t, pure, found, code)
	}
}

func TestRegoNeeds(t *testing.T) {
	type patterns = []inventory.KindPattern
	things := inventory.KindPattern{Scope: "cluster", APIVersion: "v1", Kind: "Thing"}
	for _, c := range []struct {
		code string
		want engine.Needs
	}{
		{when(`f(input.review)`) + `f(r) { r.object }`, engine.Needs{}},
		{when(`f(input.review)`) + `f(r) { r.namespaceObject }`, engine.Needs{Namespace: true, MentionsNamespace: true}},
		{when(`json.marshal(input)`), engine.Needs{Namespace: true}},
		{when(`OBJ.namespaceObject`), engine.Needs{}},
		{when(`input.review.kind.group`), engine.Needs{DependsOnKind: true}},
		{when(`rand.intn("a", 2)`), engine.Needs{Nondeterministic: true}},
		{when(`THINGS.a; THINGS[_]`), engine.Needs{Inventory: patterns{things}}},
		{when(`data.inventory.namespace.shop[_].Pod`), engine.Needs{Inventory: patterns{{Scope: "namespace", Kind: "Pod"}}}},
		{when(`THINGS; data.inventory[_]`), engine.Needs{Inventory: patterns{{}, things}}},
	} {
		require.Equal(t, c.want, analysis.RegoNeeds(compileRego(t, c.code)), c.code)
	}
}
