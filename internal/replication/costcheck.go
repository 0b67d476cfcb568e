package replication

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

const (
	// A check gets baseCPULimit, and a second more for each regoBytesPerSecond of Rego.
	baseCPULimit       = 2 * time.Second
	regoBytesPerSecond = 50 << 10
	// perModuleCPULimit replaces baseCPULimit in the search for the policy that makes a set too costly.
	perModuleCPULimit = 150 * time.Millisecond
)

//nolint:gochecknoinits // Any program or test that imports this package must be able to serve as its child process.
func init() { regoJob().ServeIfChild() }

// TryFunc checks that policies can be compiled within a limit, as subprocess.Runner.Try does.
type TryFunc func(ctx context.Context, input []byte, cpuLimit time.Duration) (*subprocess.Failure, error)

func tryInChild() TryFunc { return subprocess.NewRunner(regoJob()).Try }

type costCheckInput struct {
	Texts map[string]string
	// Limit is here only to be part of the runner's cache key, so that a pass under a higher limit is not reused.
	Limit time.Duration
}

// regoJob parses, formats and compiles policies: all the costly things that this package will then do to them.
func regoJob() subprocess.Job {
	return subprocess.Job{Name: "replica-rego", Run: func(input []byte) {
		var in costCheckInput
		_ = json.Unmarshal(input, &in)
		parsed := modules{}
		for id, text := range in.Texts {
			if m := newModule(id, text); m.parsed != nil {
				parsed[id] = m
			}
		}
		for _, m := range parsed {
			if len(in.Texts) == 1 {
				m.Portable()
			}
			m.removeCalls(func(function ast.Ref) bool { return !parsed.defineFunction(function) })
		}
		_ = parsed.compile(nil)
	}}
}

// removeCalls replaces calls of undefined functions with expressions that have the same operands. The compiler
// would stop early at such a call, and so hide the cost to an OPA that has the function from elsewhere.
func (m *Module) removeCalls(isUndefined func(ast.Ref) bool) {
	undefined := func(operator ast.Ref) bool {
		function := m.resolveFunction(operator)
		return function != nil && isUndefined(function)
	}
	if !slices.ContainsFunc(m.calls, isUndefined) {
		return
	}
	// The type of object.get's result is unknown, like that of the function's.
	replacement := func(operands []*ast.Term) *ast.Term {
		return ast.ObjectGet.Call(ast.NewTerm(ast.InputRootRef), ast.ArrayTerm(operands...), ast.NullTerm())
	}
	ast.NewGenericVisitor(func(node any) bool {
		if expr, ok := node.(*ast.Expr); ok && expr.IsCall() && undefined(expr.Operator()) {
			expr.Terms = replacement(expr.Operands())
		} else if term, ok := node.(*ast.Term); ok {
			if call, ok := term.Value.(ast.Call); ok && undefined(call.Operator()) {
				term.Value = replacement(call[1:]).Value
			}
		}
		return false
	}).Walk(m.parsed)
}

// costChecker tries policies in a child process first. That keeps one that would take very long to parse
// or compile out of this process, and out of OPAs.
type costChecker struct {
	try         TryFunc
	log         *slog.Logger
	startErrors loop.ErrorTracker
}

// check returns nil if the texts are safe to compile together. It retries until a child process can be
// started, and its result means nothing once ctx has ended.
func (c *costChecker) check(ctx context.Context, texts map[string]string, limit time.Duration) *subprocess.Failure {
	if c.try == nil {
		return nil
	}
	input, _ := json.Marshal(costCheckInput{Texts: texts, Limit: limit})
	limit = (limit + time.Duration(len(input))*time.Second/regoBytesPerSecond).Truncate(50 * time.Millisecond)
	for {
		failure, err := c.try(ctx, input, limit)
		if ctx.Err() != nil {
			return &subprocess.Failure{Message: "was interrupted"}
		}
		c.startErrors.Set(c.log, "checking policies", err)
		if err == nil {
			return failure
		}
		loop.Sleep(ctx, time.Second)
	}
}

func tooCostlyError(id string, failure *subprocess.Failure) *LoadError {
	return newLoadError(id, ast.NewError(crashCode, nil, "compiling it %v", failure))
}

// parse is newModule for a text that has not been checked yet.
func (c *costChecker) parse(ctx context.Context, id, text string) *Module {
	if failure := c.check(ctx, map[string]string{id: text}, baseCPULimit); failure != nil {
		return &Module{ID: id, Text: text, loadErr: tooCostlyError(id, failure)}
	}
	return newModule(id, text)
}

// findTooCostly returns errors for the changed modules that are too costly to compile with their dependencies,
// though each has passed alone. It returns none for a set that is costly only because it is large.
func (c *costChecker) findTooCostly(ctx context.Context, all modules, changed func(id string) bool) map[string]*LoadError {
	if len(all) < 2 || c.check(ctx, all.texts(), baseCPULimit) == nil {
		return nil
	}
	needs := map[string]modules{}
	for id := range all {
		needs[id] = all.withDependencies(id)
	}
	// A module fails along with any that it depends on, so the one with the fewest dependencies is the cause.
	ids := all.ids()
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(len(needs[a]), len(needs[b])) })
	loadErrs := map[string]*LoadError{}
	blamed := func(id string) bool { return loadErrs[id] != nil }
	for _, id := range ids {
		suspects := slices.DeleteFunc(append([]string{id}, needs[id].ids()...), func(id string) bool { return !changed(id) })
		if ctx.Err() != nil || len(suspects) == 0 || slices.ContainsFunc(suspects, blamed) {
			continue
		}
		if failure := c.check(ctx, needs[id].texts(), perModuleCPULimit*time.Duration(len(needs[id]))); failure != nil {
			loadErrs[suspects[0]] = tooCostlyError(suspects[0], failure)
		}
	}
	return loadErrs
}
