package analysis

import (
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"
)

const externalDataName = "external_data"

// ExternalData declares Gatekeeper's builtin for asking a Provider.
func ExternalData() *ast.Builtin {
	return &ast.Builtin{Name: externalDataName, Decl: types.NewFunction(types.Args(types.A), types.A), Nondeterministic: true}
}

func isExternalData(function ast.Ref) bool {
	return len(function) == 1 && function[0].Value == ast.Var(externalDataName)
}

// builtinOf returns nil for a function that is no builtin.
func builtinOf(function ast.Ref) *ast.Builtin {
	if isExternalData(function) {
		return ExternalData()
	}
	return ast.BuiltinMap[function.String()]
}
