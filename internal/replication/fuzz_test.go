package replication

import (
	"encoding/json"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/stretchr/testify/require"
)

func FuzzAConfigMapsKeyIsUsableOrHasAnError(f *testing.F) {
	for _, seed := range []string{
		"package a.b\nimport data.lib.x as y\nf(x) := y.g(x)\nallow if f(1) with input as {}\np[\"q\"].r contains 1",
		"package a\nimport future.keywords.in\ndeny[m] { m := data.lib.f(input) } else = 1", `{"a": [1e400, "\ud800"]}`, "a: &a [1]\nb: *a",
		"package A A(0).A contains 0", "package A A[\"\x18\"]contains 0",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if value, loadErr := parseValue("key", text); loadErr == nil {
			require.True(t, json.Valid(value))
		} else {
			require.NotEmpty(t, loadErr.Message)
		}
		module := newModule("opa/policy/key", text)
		if module.loadErr != nil {
			require.NotEmpty(t, module.loadErr.Message)
			return
		}
		require.NotEmpty(t, module.Package)
		for _, err := range (modules{module.ID: module}).compile(noData) {
			require.NotEmpty(t, err.Message)
			require.NotEqual(t, crashCode, err.Code, "parse must refuse this, with its line")
		}
		if portable := module.Portable(); portable != "" {
			for _, version := range []ast.RegoVersion{ast.RegoV0, ast.RegoV1} {
				_, err := ast.ParseModuleWithOpts("key", portable, ast.ParserOptions{RegoVersion: version})
				require.NoError(t, err, "as Rego %v", version)
			}
		}
	})
}

func FuzzAReplicationFileIsAcceptedOrNamedInTheError(f *testing.F) {
	f.Add("resources:\n- {resource: v1/pods, labelSelector: 'a in (b)', keep: ['spec[\"a.b\"]']}\n" +
		"bundles:\n- {name: b, resources: [{resource: pods}]}")
	f.Fuzz(func(t *testing.T, text string) {
		var settings Settings
		if err := settings.AddFile("in.yaml", []byte(text)); err != nil {
			require.ErrorContains(t, err, "in.yaml")
		} else if settings.Validate(false) == nil {
			require.NotEmpty(t, settings.AllViews())
		}
	})
}
