package rego

import (
	"bytes"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
)

// externalData returns the builtin for one evaluation, in which equal calls have equal results.
// It is not in OPA's global table, because the policies that are replicated to OPAs cannot call it.
func externalData() map[string]*topdown.Builtin {
	builtin, results := analysis.ExternalData(), map[string]*ast.Term{}
	call := func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
		id := operands[0].String()
		if result := results[id]; result != nil {
			return next(result)
		}
		var request struct {
			Provider string   `json:"provider"`
			Keys     []string `json:"keys"`
		}
		// As in Gatekeeper, a malformed argument leaves the call undefined.
		if err := ast.As(operands[0].Value, &request); err != nil {
			return err
		}
		encoded, err := externaldata.LookUp(bctx.Context, request.Provider, request.Keys)
		if err != nil {
			return refuse(builtin, "%v", err)
		}
		value, err := ast.ValueFromReader(bytes.NewReader(encoded))
		if err != nil {
			return refuse(builtin, "the answer cannot be decoded")
		}
		results[id] = ast.NewTerm(value)
		return next(results[id])
	}
	return map[string]*topdown.Builtin{builtin.Name: {Decl: builtin, Func: limitOperands(builtin, call)}}
}

// customBuiltins returns what one evaluation of the Program needs besides OPA's own.
func (p *Program) customBuiltins() map[string]*topdown.Builtin {
	if !p.needs.ExternalData {
		return nil
	}
	return externalData()
}
