package analysis_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/cel"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// celCode is a template with one validation, and at most one of everything else. The variable's name is v.
type celCode struct{ validation, message, condition, variable string }

// celReads goes through package cel, since the analysis needs the syntax trees of the API server's compiler.
// The parameters are {"on": true, "off": false, "names": ["a", "b"]}.
func celReads(t *testing.T, code celCode) engine.Reads {
	t.Helper()
	type fields = map[string]any
	given := fields{"failurePolicy": "Fail", "validations": []fields{{"expression": code.validation, "messageExpression": code.message}}}
	if code.condition != "" {
		given["matchCondition"] = []fields{{"name": "c", "expression": code.condition}}
	}
	if code.variable != "" {
		given["variables"] = []fields{{"name": "v", "expression": code.variable}}
	}
	var source cel.Source
	_, err := strict.Decode(given, &source)
	require.NoError(t, err)
	program, warnings, err := cel.Compile("Rule", source)
	require.NoError(t, err)
	require.Empty(t, warnings)
	parameters := fields{"on": true, "off": false, "names": []any{"a", "b"}}
	evaluator, err := program.Bind(&unstructured.Unstructured{Object: fields{"spec": fields{"parameters": parameters}}})
	require.NoError(t, err)
	reads := evaluator.Reads(object.Kind{})
	require.Nil(t, reads.Inventory)
	return reads
}

func TestCELReadsOnlyThePathsThatDecideTheResult(t *testing.T) {
	for validation, want := range map[string]string{
		`has(object.a.b)`:                            "a.b?",
		`variables.anyObject.a == true`:              "a?",
		`object.a == "x" || object.b > 1`:            "a b",
		`object["a"][object.b].c == null`:            "a[*].c? b",
		`object.?a.?b.orValue("") == "x"`:            "a.b",
		`object.a.all(x, has(x.b))`:                  "a[*].b?",
		`object.a.map(x, x.b).exists(y, y.c == "x")`: "a[*].b.c",
		`(object.a ? object.b : object.c).d == 1`:    "a? b.d c.d",
		`{"x": object.a, "y": object.b}.x == 1`:      "a b?",
		`object.a.startsWith("x")`:                   "a",
		`object == dyn({})`:                          "everything",

		// The parameters rule code out.
		`variables.params.names.all(name, name in object.labels)`: "labels.a? labels.b?",
		`!has(variables.params.absent) || has(object.a)`:          "",
		`variables.params.on ? has(object.a) : has(object.b)`:     "a?",
		// A field selection can end in an error, and CEL then evaluates the right side too.
		`variables.params.off && has(object.a)`: "a?",
	} {
		reads := celReads(t, celCode{validation: validation})
		require.Equal(t, want, objectPaths(reads.Results), validation)
		require.Empty(t, reads.Obstacles, validation)
	}
}

func TestACELPassDoesNotDependOnWhatOnlyFailuresRead(t *testing.T) {
	for _, c := range []struct {
		code             celCode
		passing, results string
	}{
		{celCode{validation: `has(object.a)`, message: `string(object.name)`}, "a?", "a? name"},
		{celCode{validation: `has(object.a)`, condition: `object.b == "x"`}, "a? b", "a? b"},
		{celCode{validation: `size(variables.v) == 0`, variable: `object.a.filter(x, has(x.b)).map(x, x.c + "!")`},
			"a[*].b?", "a[*].b? a[*].c"},
		{celCode{validation: `size(variables.v) == 1`, variable: `object.a.filter(x, has(x.b)).map(x, x.c + "!")`},
			"a[*].b? a[*].c", "a[*].b? a[*].c"},
	} {
		reads := celReads(t, c.code)
		require.Equal(t, c.passing, objectPaths(reads.Passing), c.code)
		require.Equal(t, c.results, objectPaths(reads.Results), c.code)
	}
}

func TestCELReadsTheRequestAndTheWholeNamespace(t *testing.T) {
	reads := celReads(t, celCode{validation: `request.name != "" && has(namespaceObject.metadata.labels)`})
	require.Equal(t, []string{"name", "namespaceObject"}, reads.Results.Paths(""))
}

func TestCELThatCannotBeFollowedReadsEverything(t *testing.T) {
	reads := celReads(t, celCode{validation: `dyn(variables).anyObject.a == 1`})
	require.True(t, reads.Results.All && reads.Passing.All)
	require.Contains(t, fmt.Sprint(reads.Obstacles), "it uses variables other than by name")
}

func TestCELThatNeedsAnAdmissionRequestIsLocated(t *testing.T) {
	for code, want := range map[celCode]string{
		{validation: `oldObject == null || oldObject.a == object.a`}:      "validations[0]",
		{validation: `false`, condition: `request.operation == "UPDATE"`}: "matchCondition[0]",
		{validation: `request.operation == "UPDATE" || has(object.a)`}:    "",
	} {
		require.Equal(t, want, celReads(t, code).NeedsAdmission, code)
	}
}
