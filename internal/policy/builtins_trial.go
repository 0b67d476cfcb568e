package policy

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

const (
	// A call of sprintf with at most this many verbs, or a shift of at most this many bits, is small enough.
	safeVerbs = 16
	safeShift = 1 << 16
)

// riskyCalls names the builtins that can overflow the stack, or take any time or memory in one
// step, on small operands. Most of them parse and run a language of their own.
func riskyCalls() map[*ast.Builtin]func(operands []*ast.Term) bool {
	text := func(term *ast.Term) string {
		value, _ := term.Value.(ast.String)
		return string(value)
	}
	always := func([]*ast.Term) bool { return true }
	hasAliases := func(operands []*ast.Term) bool {
		return strings.Contains(text(operands[0]), "&") && strings.Contains(text(operands[0]), "*")
	}
	widthOrIndex := regexp.MustCompile(`\d{4}|\*|\[\d+\]`)
	return map[*ast.Builtin]func([]*ast.Term) bool{
		ast.RegoParseModule: always, ast.RenderTemplate: always, ast.GlobsMatch: always, ast.ReachablePathsBuiltin: always,
		ast.GraphQLParse: always, ast.GraphQLParseAndVerify: always, ast.GraphQLParseQuery: always,
		ast.GraphQLParseSchema: always, ast.GraphQLIsValid: always, ast.GraphQLSchemaIsValid: always,
		ast.YAMLUnmarshal: hasAliases, ast.YAMLIsValid: hasAliases,
		ast.JSONSchemaVerify: func(operands []*ast.Term) bool { return followsReference(decodeSchema(operands[0].Value)) },
		ast.JSONMatchSchema:  func(operands []*ast.Term) bool { return followsReference(decodeSchema(operands[1].Value)) },
		ast.BitsShiftLeft: func(operands []*ast.Term) bool {
			return operands[1].Value.Compare(ast.InternedTerm(safeShift).Value) > 0
		},
		ast.Sprintf: func(operands []*ast.Term) bool {
			return strings.Count(text(operands[0]), "%") > safeVerbs && widthOrIndex.MatchString(text(operands[0]))
		},
	}
}

// builtinCall is the input of callJob.
type builtinCall struct {
	Name     string
	Operands []*ast.Term
}

// callJob must be served before guardBuiltins has run, so that it calls OPA's own builtins.
func callJob() subprocess.Job {
	return subprocess.Job{Name: "builtins", Run: func(input []byte) {
		var call builtinCall
		if err := json.Unmarshal(input, &call); err != nil {
			panic(err)
		}
		bctx := topdown.BuiltinContext{Context: context.Background(), Capabilities: &ast.Capabilities{AllowNet: noHosts()}}
		_ = topdown.GetBuiltin(call.Name)(bctx, call.Operands, func(*ast.Term) error { return nil })
	}}
}

// tryFirst returns a guard that makes each risky call in a child process first.
func tryFirst(isRisky func([]*ast.Term) bool) func(*ast.Builtin, topdown.BuiltinFunc) topdown.BuiltinFunc {
	return func(builtin *ast.Builtin, call topdown.BuiltinFunc) topdown.BuiltinFunc {
		tried := limitOperands(builtin, func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
			e := evaluationOf(bctx.Context)
			if err := e.tryCall(bctx.Context, builtinCall{Name: builtin.Name, Operands: operands[:builtin.Decl.Arity()]}); err != nil {
				e.stop(err)
				return topdown.Halt{Err: err}
			}
			return call(bctx, operands, next)
		})
		return func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
			// A discovery bundle of --opa-config is no evaluation of ours, and has a process of its own.
			if isRisky(operands) && bctx.Context.Value(evaluationKey{}) != nil {
				return tried(bctx, operands, next)
			}
			return call(bctx, operands, next)
		}
	}
}

func (e *evaluation) tryCall(ctx context.Context, call builtinCall) error {
	input, err := json.Marshal(call)
	if err != nil {
		return fmt.Errorf("the evaluation was stopped: the operands of %s cannot be checked: %w", call.Name, err)
	}
	switch failure, err := e.calls.Try(ctx, input, e.limit); {
	case err != nil:
		return errNoChild
	case failure == nil:
		return nil
	case failure.CPULimit > 0:
		return errTooLong
	default:
		return fmt.Errorf("the evaluation was stopped: its call of %s %w", call.Name, failure)
	}
}
