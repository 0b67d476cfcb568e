package rego

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

const (
	// A call of sprintf with at most this many verbs, or a shift of at most this many bits, needs no trial.
	safeVerbs = 16
	safeShift = 1 << 16
)

// riskyCalls lists the builtins that can overflow the stack, or take unbounded time or memory in one step, even on
// small operands. Each has a test for the operands that make it risky. Most parse and run a language of their own.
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

// callJob makes one call of a builtin in a child process, and discards the result.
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

// callRunnerKey is the context key of the *subprocess.Runner for callJob.
type callRunnerKey struct{}

// tryInChildFirst returns a guard that makes a risky call only after it has succeeded in a child process.
func tryInChildFirst(isRisky func([]*ast.Term) bool) guard {
	return func(builtin *ast.Builtin, call topdown.BuiltinFunc) topdown.BuiltinFunc {
		tryAndCall := limitOperands(builtin, func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
			if err := tryCall(bctx.Context, builtinCall{Name: builtin.Name, Operands: operands[:builtin.Decl.Arity()]}); err != nil {
				limiter.FromContext(bctx.Context).Stop(err)
				return topdown.Halt{Err: err}
			}
			return call(bctx, operands, next)
		})
		return func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
			// Only templates have a runner. The one other Rego that we evaluate, a discovery bundle, has a process of its own.
			if isRisky(operands) && bctx.Context.Value(callRunnerKey{}) != nil {
				return tryAndCall(bctx, operands, next)
			}
			return call(bctx, operands, next)
		}
	}
}

func tryCall(ctx context.Context, call builtinCall) error {
	input, err := json.Marshal(call)
	if err != nil {
		return fmt.Errorf("the evaluation was stopped: the operands of %s cannot be checked: %w", call.Name, err)
	}
	return limiter.FromContext(ctx).TryInChild(ctx, ctx.Value(callRunnerKey{}).(*subprocess.Runner), input, "its call of "+call.Name)
}
