package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

const (
	entryModule = "template"
	entryRule   = "violation"
)

type regoSource struct {
	Rego    string   `json:"rego"`
	Libs    []string `json:"libs"`
	Version string   `json:"version"`
}

func dataRef(name string) ast.Ref { return ast.DefaultRootRef.Append(ast.StringTerm(name)) }

// loadRego compiles a template alone, with its package renamed to entryModule.
func (t *template) loadRego(source regoSource, options Options) error {
	version := ast.RegoV0
	if source.Version == "v1" {
		version = ast.RegoV1
	}
	entry, err := parseModule(entryModule, source.Rego, version)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(entry.Rules, func(r *ast.Rule) bool { return r.Head.Ref()[0].Equal(ast.VarTerm(entryRule)) }) {
		return fmt.Errorf("the Rego has no rule named %s", entryRule)
	}
	entry.Package.Path = dataRef(entryModule)
	modules := map[string]*ast.Module{entryModule: entry}
	for i, text := range source.Libs {
		name := fmt.Sprintf("libs[%d]", i)
		if modules[name], err = parseModule(name, text, version); err != nil {
			return err
		}
		if path := modules[name].Package.Path; len(path) < 3 || !path.HasPrefix(dataRef("lib")) {
			return fmt.Errorf("%s: %s must lie below lib, as in package lib.name", name, modules[name].Package)
		}
	}

	compiler := ast.NewCompiler().WithCapabilities(capabilities(options.AllowNetwork))
	if compiler.Compile(modules); compiler.Failed() {
		return explainCompileErrors(compiler.Errors)
	}
	for _, name := range slices.Sorted(maps.Keys(compiler.Modules)) {
		if err := checkLiterals(compiler.Modules[name]); err != nil {
			return err
		}
	}
	queries := compiler.QueryCompiler()
	results := dataRef(entryModule).Append(ast.StringTerm(entryRule))
	query, err := queries.Compile(ast.NewBody(ast.Equality.Expr(ast.NewTerm(results.Append(ast.VarTerm(resultVar))), ast.VarTerm("value"))))
	if err != nil {
		return fmt.Errorf("%s must be a set of objects: %w", entryRule, err)
	}
	t.needs = regoNeeds(compiler)
	program := &regoProgram{
		compiler: compiler, queries: queries, query: query, analysis: analysis.NewRego(compiler, results, string(t.version)),
	}
	if t.program = program; !options.NoShortcuts {
		program.pureCalls = analysis.PureCalls(compiler)
	}
	return nil
}

// parseModule also refuses the imports and references that Gatekeeper refuses.
func parseModule(name, text string, version ast.RegoVersion) (*ast.Module, error) {
	module, err := ast.ParseModuleWithOpts(name, text, ast.ParserOptions{RegoVersion: version})
	var errs ast.Errors
	if errors.As(err, &errs) {
		return nil, explainCompileErrors(errs)
	} else if err != nil {
		return nil, err
	}
	for _, imported := range module.Imports {
		path, _ := imported.Path.Value.(ast.Ref)
		if !path.HasPrefix(dataRef("lib")) && !path.HasPrefix(ast.Ref{ast.FutureRootDocument}) {
			return nil, fmt.Errorf("%s:%d: %s is not allowed: only data.lib and future can be imported "+
				"(for Rego v1, set version: v1 in the source)", name, imported.Location.Row, imported)
		}
	}
	for _, rule := range module.Rules {
		ast.WalkTerms(rule, func(term *ast.Term) bool {
			ref, isRef := term.Value.(ast.Ref)
			if isRef && ref.HasPrefix(ast.DefaultRootRef) && !ref.HasPrefix(dataRef("lib")) && !ref.HasPrefix(dataRef("inventory")) {
				err = fmt.Errorf("%s:%d: %s is not allowed: only data.lib and data.inventory can be read", name, rule.Location.Row, ref)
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
		switch function, _ := strings.CutPrefix(err.Message, "undefined function "); {
		case reachesNetwork(function):
			message += " (" + NetworkHint + ")"
		case function == "external_data":
			message += " (external data providers are not supported)"
		}
		messages = append(messages, message)
	}
	return errors.New(strings.Join(slices.Compact(messages), "; "))
}
