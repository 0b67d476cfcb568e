package replication

import (
	"fmt"
	"testing"

	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/stretchr/testify/require"
)

func systemModules(texts []string) (all []*Module) {
	for i, text := range texts {
		all = append(all, newModule(fmt.Sprint("ns/cm/", i), "# é\npackage  system # comment\n"+text))
	}
	return all
}

// The oracle is OPA's evaluation of the modules as they were written.
func TestAMovedSystemPackageGivesTheSameDefaultDecision(t *testing.T) {
	decide := func(all []*Module) string {
		options := []func(*rego.Rego){rego.Query("data.system.main"), rego.Input(map[string]string{"uid": "u"})}
		for _, m := range all {
			parsed, err := parse(m.ID, m.Text, m.Version)
			require.NoError(t, err)
			options = append(options, rego.ParsedModule(parsed))
		}
		results, err := rego.New(options...).Eval(t.Context())
		require.NoError(t, err)
		return fmt.Sprint(results[0].Expressions[0].Value)
	}
	for _, texts := range [][]string{
		{`main := {"kind": "K", "response": response}`, `response := {"uid": f(input.uid)}`, "f(x) := x"},
		{"default main = {`allowed`: true}\nmain = r { input.uid; r := {`status`: 1} }"},
		{"main := review\nreview := {`a`: 1} if input.other else := {`b`: 2, `count`: 3}"},
		{"main.response.allowed := true\nmain.kind := data.system.main.response"},
	} {
		all := systemModules(texts)
		served, excluded := View{}.BundleModules(all)
		require.Empty(t, excluded, texts)
		require.Equal(t, decide(all), decide(served))
		for _, m := range served {
			require.Len(t, m.Package, 2)
		}
	}
}

func TestASystemPackageThatCannotMoveNeedsToBeOwned(t *testing.T) {
	for want, texts := range map[string][]string{
		"define main as an object": {"main := true"},
		"keys are plain names":     {"main := {`a-b`: 1}"},
		"written out":              {"main := object.union({`a`: 1}, input)"},
		"to package system.health": {"main := {`a`: 1}", "health.ready := true"},
		"reading data.system.x":    {"main := {`a`: data.system.x}", "x := 1"},
	} {
		all := systemModules(texts)
		served, excluded := View{}.BundleModules(all)
		require.Empty(t, served)
		require.Contains(t, excluded["ns/cm/0"], want)
		served, _ = View{BundleOptions: BundleOptions{OwnedPackages: []string{"system"}}}.BundleModules(all)
		require.Equal(t, all, served)
	}
}
