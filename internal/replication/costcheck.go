package replication

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// A trial gets this much CPU time, and a second more for each of these many bytes of Rego.
const (
	baseCPULimit       = 2 * time.Second
	regoBytesPerSecond = 50 << 10
	// perModuleCPULimit replaces trialTime for each of many policies that are too costly together.
	perModuleCPULimit = 150 * time.Millisecond
)

//nolint:gochecknoinits // Any program or test that imports this package must be able to serve as its child process.
func init() { regoJob().ServeIfChild() }

// costCheckInput has the limit so that a pass under a higher one is not taken from the cache.
type costCheckInput struct {
	Texts map[string]string
	Limit time.Duration
}

// regoJob does all that this package does to policies.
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
		_ = compile(parsed, nil)
	}}
}

// removeCalls replaces calls with lists of their operands. The compiler stops early at a function that is
// not defined, and an OPA that has it from elsewhere does not.
func (m *Module) removeCalls(isUndefined func(ast.Ref) bool) {
	undefined := func(operator ast.Ref) bool {
		function := m.resolveFunction(operator)
		return function != nil && isUndefined(function)
	}
	if !slices.ContainsFunc(m.calls, isUndefined) {
		return
	}
	// The result has no type, as that of an unknown function.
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

// costChecker keeps a policy that would take very long to parse or compile out of this process, and out of OPAs.
type costChecker struct {
	runner      *subprocess.Runner
	log         *slog.Logger
	startErrors loop.ErrorTracker
}

// check returns nil if the texts are safe to compile together. It waits until a child process can be started,
// and its result means nothing once ctx has ended.
func (c *costChecker) check(ctx context.Context, texts map[string]string, limit time.Duration) *subprocess.Failure {
	input, _ := json.Marshal(costCheckInput{Texts: texts, Limit: limit})
	for {
		failure, err := c.runner.Try(ctx, input, (limit + time.Duration(len(input))*time.Second/regoBytesPerSecond).Truncate(50*time.Millisecond))
		if ctx.Err() != nil {
			return &subprocess.Failure{Message: "was interrupted"}
		}
		if c.startErrors.Set(c.log, "checking policies", err); err == nil {
			return failure
		}
		loop.Sleep(ctx, time.Second)
	}
}

func tooCostlyError(id string, failure *subprocess.Failure) *LoadError {
	return newLoadError(id, ast.NewError(crashCode, nil, "compiling it %v", failure))
}

// parse is newModule for a text that has not been tried.
func (c *costChecker) parse(ctx context.Context, id, text string) *Module {
	if failure := c.check(ctx, map[string]string{id: text}, baseCPULimit); failure != nil {
		return &Module{ID: id, Text: text, loadErr: tooCostlyError(id, failure)}
	}
	return newModule(id, text)
}

// findTooCostly returns modules that are too costly to compile beside the others, though each has passed alone.
// A set that fails only for its size has none. Only one that isNew is blamed.
func (c *costChecker) findTooCostly(ctx context.Context, all modules, isNew func(id string) bool) map[string]*LoadError {
	if len(all) < 2 || c.check(ctx, all.texts(), baseCPULimit) == nil {
		return nil
	}
	loadErrs := map[string]*LoadError{}
	needs := map[string]modules{}
	for id := range all {
		needs[id] = all.withDependencies(id)
	}
	// A module fails along with any that it needs, so the one that needs the least is the cause.
	ids := all.ids()
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(len(needs[a]), len(needs[b])) })
	for _, id := range ids {
		blamed := func(id string) bool { return loadErrs[id] != nil }
		changed := slices.DeleteFunc(append([]string{id}, needs[id].ids()...), func(id string) bool { return !isNew(id) })
		if ctx.Err() != nil || len(changed) == 0 || slices.ContainsFunc(changed, blamed) {
			continue
		}
		if failure := c.check(ctx, needs[id].texts(), perModuleCPULimit*time.Duration(len(needs[id]))); failure != nil && ctx.Err() == nil {
			loadErrs[changed[0]] = tooCostlyError(changed[0], failure)
		}
	}
	return loadErrs
}

func (ms modules) texts() map[string]string {
	texts := make(map[string]string, len(ms))
	for id, m := range ms {
		texts[id] = m.Text
	}
	return texts
}

// withDependencies returns a module with those that it may refer to, directly or not.
func (ms modules) withDependencies(id string) modules {
	needed := modules{id: ms[id]}
	for pending := []*Module{ms[id]}; len(pending) > 0; pending = pending[1:] {
		m := pending[0]
		var refs []ast.Ref
		collect := func(ref ast.Ref) bool {
			if ref.HasPrefix(ast.DefaultRootRef) {
				refs = append(refs, ref.GroundPrefix())
			}
			return false
		}
		for _, imported := range m.parsed.Imports {
			ast.WalkRefs(imported, collect)
		}
		for _, rule := range m.parsed.Rules {
			ast.WalkRefs(rule, collect)
		}
		for other := range maps.Values(ms) {
			home := other.parsed.Package.Path
			reaches := func(ref ast.Ref) bool { return ref.HasPrefix(home) || home.HasPrefix(ref) }
			if needed[other.ID] == nil && (home.Equal(m.parsed.Package.Path) || slices.ContainsFunc(refs, reaches)) {
				needed[other.ID], pending = other, append(pending, other)
			}
		}
	}
	return needed
}
