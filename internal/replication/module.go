package replication

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/format"
)

// Module is the text of one policy, and what can be read from it alone.
type Module struct {
	ID, Text string
	// Version is the Rego that it parses as, with v1 tried first.
	Version ast.RegoVersion
	// Package is its path under data.
	Package []string

	// parsed is nil when fault is not.
	parsed  *ast.Module
	loadErr *LoadError
	// defines and calls hold the full names of functions.
	defines []ast.Ref
	calls   []ast.Ref
	// rulePaths holds the place of each rule under data.
	rulePaths [][]string
}

var errDeprecated = errors.New("it calls a builtin that Rego v1 has dropped")

func newModule(id, text string) *Module {
	m := &Module{ID: id, Text: text}
	for _, version := range []ast.RegoVersion{ast.RegoV1, ast.RegoV0} {
		parsed, err := parse(id, m.Text, version)
		// Parsing lets deprecated builtins through, which only v0 compiles.
		if err == nil && (version == ast.RegoV0 || len(ast.CheckRegoV1WithOptions(parsed, ast.RegoCheckOptions{NoDeprecatedBuiltins: true})) == 0) {
			m.parsed, m.Version, m.loadErr = parsed, version, nil
			m.analyse()
			break
		}
		loadErr := newLoadError(id, cmp.Or(err, errDeprecated))
		if loadErr.CrashesOPA() {
			m.loadErr = loadErr
			break
		}
		// The parser that got further is more likely the one that the author meant.
		if m.loadErr == nil || loadErr.Line > m.loadErr.Line {
			m.loadErr = loadErr
		}
	}
	return m
}

func parse(id, text string, version ast.RegoVersion) (parsed *ast.Module, err error) {
	defer onPanic(func(crash *ast.Error) { parsed, err = nil, crash })
	if parsed, err = ast.ParseModuleWithOpts(id, text, ast.ParserOptions{RegoVersion: version, ProcessAnnotation: true}); err != nil {
		return nil, err
	}
	for _, rule := range parsed.Rules {
		// OPA's parser takes f(1).x for a rule's name, and its compiler then panics.
		if _, isName := rule.Head.Ref()[0].Value.(ast.Var); !isName {
			return nil, ast.NewError(crashCode, rule.Location, "a rule must start with a name, not %v", rule.Head.Ref()[0])
		}
	}
	return parsed, nil
}

// crashCode marks the causes for which OPA panics or hangs instead of giving an error.
const crashCode = "rego_compiler_crash"

// CrashesOPA reports whether the policy must not be pushed: an OPA that panics or hangs over
// one keeps its store locked, and takes no write again. f may be nil.
func (e *LoadError) CrashesOPA() bool {
	return e != nil && slices.ContainsFunc(e.Errors, func(c ErrorDetail) bool { return c.Code == crashCode })
}

// onPanic is deferred around OPA's library, which some malformed Rego makes panic.
func onPanic(report func(*ast.Error)) {
	if cause := recover(); cause != nil {
		report(ast.NewError(crashCode, nil, "the compiler crashed: %v", cause))
	}
}

func newLoadError(id string, err error) *LoadError {
	loadErr := &LoadError{Key: id[strings.LastIndex(id, "/")+1:], Code: InvalidParameter, Message: "error(s) occurred while compiling module(s)"}
	causes, several := errors.AsType[ast.Errors](err)
	if single, ok := errors.AsType[*ast.Error](err); !several && ok {
		causes = ast.Errors{single}
	} else if !several {
		loadErr.Message = err.Error()
	}
	for _, err := range causes {
		cause := ErrorDetail{Code: err.Code, Message: err.Message}
		if at := err.Location; at != nil {
			cause.Location.File, cause.Location.Row, cause.Location.Col = at.File, at.Row, at.Col
		}
		loadErr.Errors = append(loadErr.Errors, cause)
	}
	return loadErr.ForPolicy(id)
}

// ForPolicy returns the Fault with its key, and the line of its first error in that policy.
func (e LoadError) ForPolicy(id string) *LoadError {
	e.Key = id[strings.LastIndex(id, "/")+1:]
	if i := slices.IndexFunc(e.Errors, func(c ErrorDetail) bool { return c.Location.File == id }); i >= 0 {
		e.Line = e.Errors[i].Location.Row
	}
	return &e
}

func dataPathOf(ref ast.Ref) (steps []string) {
	for _, step := range ref[1:] {
		name, _ := step.Value.(ast.String)
		steps = append(steps, string(name))
	}
	return steps
}

// resolveFunction returns the full name of what an operator calls, or nil for a builtin.
func (m *Module) resolveFunction(operator ast.Ref) ast.Ref {
	name, isVar := operator[0].Value.(ast.Var)
	if !isVar {
		return nil
	} else if operator.HasPrefix(ast.DefaultRootRef) {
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

func (m *Module) analyse() {
	home := m.parsed.Package.Path
	m.Package = dataPathOf(home)
	called := func(operator ast.Ref) {
		if function := m.resolveFunction(operator); function != nil {
			m.calls = append(m.calls, function)
		}
	}
	for _, rule := range m.parsed.Rules {
		m.rulePaths = append(m.rulePaths, dataPathOf(home.Extend(rule.Head.Ref()).StringPrefix()))
		if len(rule.Head.Args) > 0 {
			m.defines = append(m.defines, home.Extend(rule.Head.Ref()))
		}
		ast.NewGenericVisitor(func(node any) bool {
			if expr, ok := node.(*ast.Expr); ok && expr.IsCall() {
				called(expr.Operator())
			} else if call, ok := node.(ast.Call); ok {
				called(call.Operator())
			}
			return false
		}).Walk(rule)
	}
}

// Portable returns the module in Rego that both a v0 and a v1 OPA accept, or nothing
// if it cannot be written so.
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
