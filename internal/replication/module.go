package replication

import (
	"errors"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/format"
)

// Module is the text of one policy, and what can be learnt from it without the other policies.
type Module struct {
	ID, Text string
	// Version is the version of Rego that it parses as. v1 is tried first.
	Version ast.RegoVersion
	// Package is its path under data.
	Package []string

	// parsed is nil when loadErr is set.
	parsed  *ast.Module
	loadErr *LoadError
	// defines and calls hold the full names of functions.
	defines, calls []ast.Ref
	// rulePaths holds the path of each rule under data.
	rulePaths [][]string
}

func newModule(id, text string) *Module {
	var best *LoadError
	for _, version := range []ast.RegoVersion{ast.RegoV1, ast.RegoV0} {
		parsed, err := parse(id, text, version)
		// The v1 parser lets deprecated builtins through, but only v0 compiles them.
		strict := ast.RegoCheckOptions{NoDeprecatedBuiltins: true}
		if err == nil && version == ast.RegoV1 && len(ast.CheckRegoV1WithOptions(parsed, strict)) > 0 {
			err = errors.New("it calls a builtin that Rego v1 has dropped")
		}
		if err == nil {
			m := &Module{ID: id, Text: text, Version: version, parsed: parsed}
			m.analyse()
			return m
		}
		loadErr := newLoadError(id, err)
		if loadErr.CrashesOPA() {
			return &Module{ID: id, Text: text, loadErr: loadErr}
		}
		// The parser that got further is more likely the one that the author meant.
		if best == nil || loadErr.Line > best.Line {
			best = loadErr
		}
	}
	return &Module{ID: id, Text: text, loadErr: best}
}

func parse(id, text string, version ast.RegoVersion) (parsed *ast.Module, err error) {
	defer onPanic(func(crash *ast.Error) { parsed, err = nil, crash })
	if parsed, err = ast.ParseModuleWithOpts(id, text, ast.ParserOptions{RegoVersion: version, ProcessAnnotation: true}); err != nil {
		return nil, err
	}
	for _, rule := range parsed.Rules {
		// OPA's parser accepts f(1).x as a rule's name, and its compiler then panics.
		if _, isName := rule.Head.Ref()[0].Value.(ast.Var); !isName {
			return nil, ast.NewError(crashCode, rule.Location, "a rule must start with a name, not %v", rule.Head.Ref()[0])
		}
	}
	return parsed, nil
}

// onPanic is deferred around calls of OPA's library, which panics on some malformed Rego.
func onPanic(report func(*ast.Error)) {
	if cause := recover(); cause != nil {
		report(ast.NewError(crashCode, nil, "the compiler crashed: %v", cause))
	}
}

func (m *Module) analyse() {
	pkg := m.parsed.Package.Path
	m.Package = dataPathOf(pkg)
	addCall := func(operator ast.Ref) {
		if function := m.resolveFunction(operator); function != nil {
			m.calls = append(m.calls, function)
		}
	}
	for _, rule := range m.parsed.Rules {
		name := pkg.Extend(rule.Head.Ref())
		m.rulePaths = append(m.rulePaths, dataPathOf(name.StringPrefix()))
		if len(rule.Head.Args) > 0 {
			m.defines = append(m.defines, name)
		}
		ast.NewGenericVisitor(func(node any) bool {
			if expr, ok := node.(*ast.Expr); ok && expr.IsCall() {
				addCall(expr.Operator())
			} else if call, ok := node.(ast.Call); ok {
				addCall(call.Operator())
			}
			return false
		}).Walk(rule)
	}
}

// dataPathOf returns the steps of a reference that follow data. One that is not a string constant is empty.
func dataPathOf(ref ast.Ref) (steps []string) {
	for _, step := range ref[1:] {
		name, _ := step.Value.(ast.String)
		steps = append(steps, string(name))
	}
	return steps
}

// resolveFunction returns the full name of the function that an operator calls, or nil for a builtin.
func (m *Module) resolveFunction(operator ast.Ref) ast.Ref {
	name, isVar := operator[0].Value.(ast.Var)
	if !isVar {
		return nil
	}
	if operator.HasPrefix(ast.DefaultRootRef) {
		return operator
	}
	for _, imported := range m.parsed.Imports {
		if path, ok := imported.Path.Value.(ast.Ref); ok && path.HasPrefix(ast.DefaultRootRef) && imported.Name() == name {
			return path.Concat(operator[1:])
		}
	}
	if ast.BuiltinMap[operator.String()] != nil {
		return nil
	}
	return m.parsed.Package.Path.Extend(operator)
}

// dataRefs returns the references to data in the module's imports and rules.
func (m *Module) dataRefs() (refs []ast.Ref) {
	collect := func(ref ast.Ref) bool {
		if ref.HasPrefix(ast.DefaultRootRef) {
			refs = append(refs, ref)
		}
		return false
	}
	for _, imported := range m.parsed.Imports {
		ast.WalkRefs(imported, collect)
	}
	for _, rule := range m.parsed.Rules {
		ast.WalkRefs(rule, collect)
	}
	return refs
}

// Portable returns the module in Rego that both a v0 and a v1 OPA accept, or "" if it cannot be written so.
func (m *Module) Portable() (portable string) {
	if m.parsed == nil {
		return ""
	}
	defer onPanic(func(*ast.Error) { portable = "" })
	text, err := format.SourceWithOpts(m.ID, []byte(m.Text), format.Opts{
		RegoVersion: ast.RegoV0CompatV1, ParserOptions: &ast.ParserOptions{RegoVersion: m.Version},
	})
	if err != nil {
		return ""
	}
	// The formatter writes a control character in a rule's name with an escape that Rego lacks.
	if _, err := parse(m.ID, string(text), ast.RegoV0); err != nil {
		return ""
	}
	return string(text)
}

func (m *Module) definesFunction(function ast.Ref) bool {
	return slices.ContainsFunc(m.defines, func(defined ast.Ref) bool { return defined.Equal(function) })
}

// packageContains reports whether a name lies in the module's package, or below it.
func (m *Module) packageContains(name ast.Ref) bool { return name.HasPrefix(m.parsed.Package.Path) }
