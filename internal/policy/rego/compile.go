// Package rego compiles and evaluates the Rego code of Gatekeeper templates.
//
// OPA decides every verdict. This package gives it Gatekeeper's input, and keeps templates away from files, the
// environment and, unless it is allowed, the network. A refused or runaway call is an error, never a pass.
// Callers must call Init first, limit the cost of compiling, and evaluate within limiter.Limiter.Run.
package rego

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// NetworkHint follows the compiler's error when a template calls a builtin that is turned off.
const NetworkHint = "builtins that reach the network are off; see --allow-network-builtins"

const (
	entryModule = "template"
	entryRule   = "violation"
	resultVar   = "result"
)

// Source is the source of a template's Rego engine.
type Source struct {
	Rego    string   `json:"rego"`
	Libs    []string `json:"libs"`
	Version string   `json:"version"`
	// InTarget means that the code is in the target's own rego field, which has no version.
	InTarget bool `json:"-"`
}

// Options are the settings for one template.
type Options struct {
	// ID is unique to the source and the other options. It names the template's indexes.
	ID           string
	AllowNetwork bool
	// CacheCalls shares the results of pure functions between evaluations.
	CacheCalls bool
}

// Compiler holds what all templates share. It is safe for concurrent use.
type Compiler struct {
	heap       *limiter.HeapGuard
	callRunner *subprocess.Runner
}

// NewCompiler takes the HeapGuard of the limiters under which its templates will be evaluated.
func NewCompiler(heap *limiter.HeapGuard) *Compiler {
	return &Compiler{heap: heap, callRunner: subprocess.NewRunner(callJob())}
}

// Program is a compiled template. It is safe for concurrent use.
type Program struct {
	shared   *Compiler
	compiler *ast.Compiler
	queries  ast.QueryCompiler
	// query binds resultVar to each violation.
	query    ast.Body
	analysis *analysis.Rego
	needs    engine.Needs
	calls    callCache
	// prints means that the source has print statements. withPrint compiles it again with those, the first time that it is called.
	prints    bool
	withPrint func() (*Program, error)
	inspect   func() *lint.Code
}

// Compile compiles one template apart from all others.
func (c *Compiler) Compile(source Source, options Options) (_ *Program, warnings []string, err error) {
	p, err := c.compile(source, options, false)
	if err != nil {
		if hint := versionHint(source); hint != "" {
			err = fmt.Errorf("%w (%s)", err, hint)
		}
		return nil, nil, err
	}
	p.prints = slices.ContainsFunc(p.compiler.Required.Builtins, func(b *ast.Builtin) bool { return b.Name == ast.Print.Name })
	p.withPrint = sync.OnceValues(func() (*Program, error) { return c.compile(source, options, true) })
	p.analysis = analysis.NewRego(p.compiler, violationsRef(), options.ID)
	p.inspect = sync.OnceValue(p.analysis.Inspect)
	if options.CacheCalls {
		p.calls.pure = analysis.PureCalls(p.compiler)
	}
	return p, misreadKeywords(source, p.compiler.Modules), nil
}

// Inspect returns what the code may read, whatever its parameters.
func (p *Program) Inspect() *lint.Code { return p.inspect() }

func (c *Compiler) compile(source Source, options Options, withPrint bool) (*Program, error) {
	modules, err := parseModules(source)
	if err != nil {
		return nil, err
	}
	allowed := capabilities(options.AllowNetwork)
	allowed.Builtins = append(allowed.Builtins, analysis.ExternalData())
	compiler := ast.NewCompiler().WithCapabilities(allowed).WithEnablePrintStatements(withPrint)
	compiler.Compile(modules)
	if compiler.Failed() {
		return nil, explainCompileErrors(compiler.Errors)
	}
	for _, name := range slices.Sorted(maps.Keys(compiler.Modules)) {
		if err := checkLiterals(compiler.Modules[name]); err != nil {
			return nil, err
		}
	}
	p := &Program{shared: c, compiler: compiler, queries: compiler.QueryCompiler()}
	eachViolation := ast.NewTerm(violationsRef().Append(ast.VarTerm(resultVar)))
	if p.query, err = p.queries.Compile(ast.NewBody(ast.Equality.Expr(eachViolation, ast.VarTerm("value")))); err != nil {
		return nil, fmt.Errorf("%s must be a set of objects: %w", entryRule, err)
	}
	p.needs = analysis.RegoNeeds(compiler)
	p.needs.OnlyParameters = true
	return p, nil
}

func violationsRef() ast.Ref { return dataRef(entryModule).Append(ast.StringTerm(entryRule)) }

func dataRef(name string) ast.Ref { return ast.DefaultRootRef.Append(ast.StringTerm(name)) }

// parseModules renames the template's own package to entryModule.
func parseModules(source Source) (map[string]*ast.Module, error) {
	version := ast.RegoV0
	if source.Version == "v1" {
		version = ast.RegoV1
	}
	entry, err := parseModule(entryModule, source.Rego, version)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(entry.Rules, func(r *ast.Rule) bool { return r.Head.Ref()[0].Equal(ast.VarTerm(entryRule)) }) {
		return nil, fmt.Errorf("the Rego has no rule named %s", entryRule)
	}
	entry.Package.Path = dataRef(entryModule)
	modules := map[string]*ast.Module{entryModule: entry}
	for i, text := range source.Libs {
		name := fmt.Sprintf("libs[%d]", i)
		if modules[name], err = parseModule(name, text, version); err != nil {
			return nil, err
		}
		if path := modules[name].Package.Path; len(path) < 3 || !path.HasPrefix(dataRef("lib")) {
			return nil, fmt.Errorf("%s: %s must lie below lib, as in package lib.name", name, modules[name].Package)
		}
	}
	return modules, nil
}

// parseModule also refuses the imports and references that Gatekeeper refuses.
func parseModule(name, text string, version ast.RegoVersion) (*ast.Module, error) {
	module, err := ast.ParseModuleWithOpts(name, text, ast.ParserOptions{RegoVersion: version})
	if errs, ok := errors.AsType[ast.Errors](err); ok {
		return nil, explainCompileErrors(errs)
	} else if err != nil {
		return nil, err
	}
	for _, imported := range module.Imports {
		path, _ := imported.Path.Value.(ast.Ref)
		if !path.HasPrefix(dataRef("lib")) && !path.HasPrefix(ast.Ref{ast.FutureRootDocument}) {
			return nil, fmt.Errorf("%s:%d: %s is not allowed: only data.lib and future can be imported",
				name, imported.Location.Row, imported)
		}
	}
	for _, rule := range module.Rules {
		ast.WalkTerms(rule, func(term *ast.Term) bool {
			ref, isRef := term.Value.(ast.Ref)
			if isRef && ref.HasPrefix(ast.DefaultRootRef) && !ref.HasPrefix(dataRef("lib")) && !ref.HasPrefix(dataRef("inventory")) {
				err = fmt.Errorf("%s:%d: %s is not allowed: only data.lib and data.inventory can be read", name,
					cmp.Or(term.Location, rule.Location).Row, ref)
			}
			return err != nil
		})
	}
	return module, err
}

// explainCompileErrors puts OPA's errors on one line, without source excerpts.
func explainCompileErrors(errs ast.Errors) error {
	var messages []string
	for _, err := range errs {
		message := err.Code + ": " + err.Message
		if err.Location != nil {
			message = fmt.Sprintf("%s:%d: %s", err.Location.File, err.Location.Row, message)
		}
		if reachesNetwork(strings.TrimPrefix(err.Message, "undefined function ")) {
			message += " (" + NetworkHint + ")"
		}
		messages = append(messages, message)
	}
	return errors.New(strings.Join(slices.Compact(messages), "; "))
}
