// Package audittest builds small policies and objects for the tests of packages that audit.
package audittest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Things is a made-up namespaced resource.
func Things() object.Resource {
	kind := object.Kind{Version: "v1", Kind: "Thing"}
	return object.Resource{Kind: kind, Plural: "things", Namespaced: true, Preferred: true, Watchable: true}
}

// Thing returns an object of Things, whose one field is value.
func Thing(namespace, name string, value int) object.Raw {
	const format = `{"apiVersion":"v1","kind":"Thing","metadata":{"namespace":%q,"name":%q},"value":%d}`
	return object.NewRaw(object.Key{Namespace: namespace, Name: name}, fmt.Appendf(nil, format, namespace, name, value))
}

// Policy returns the YAML of a Rego template, and of a constraint whose name is the kind in lower case.
func Policy(kind, rego, spec string) string {
	return fmt.Sprintf(`
{apiVersion: templates.gatekeeper.sh/v1beta1, kind: ConstraintTemplate, metadata: {name: %[1]s},
 spec: {crd: {spec: {names: {kind: %[2]s}}}, targets: [{target: admission.k8s.gatekeeper.sh, rego: %[3]q}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %[2]s, metadata: {name: %[1]s}, spec: {%[4]s}}
---`, strings.ToLower(kind), kind, "package test\n"+rego, spec)
}

// Documents parses YAML.
func Documents(t *testing.T, text string) []manifest.Document {
	content := manifest.Read("test", strings.NewReader("---"+text))
	require.NoError(t, content.Err())
	return content.Documents
}

// Compile compiles YAML. With noShortcuts, the Set is the oracle for the one without.
func Compile(t *testing.T, compiler *policy.Compiler, text string, noShortcuts bool) *policy.Set {
	options := policy.DefaultOptions()
	options.NoShortcuts = noShortcuts
	set, err := compiler.Compile(t.Context(), Documents(t, text), options)
	require.NoError(t, err)
	return set
}
