package policy

import (
	"fmt"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// sourceFile is where a policy object is written. It has no Object, so that a Set does not keep the documents alive.
type sourceFile struct {
	manifest.Document
	subject finding.Subject
}

func sourceFileOf(document manifest.Document) sourceFile {
	subject := SubjectOf(document)
	document.Object = nil
	return sourceFile{Document: document, subject: subject}
}

// writtenTemplate is a template with its place in a file. A compiled one is shared by Sets, in which that place may differ.
type writtenTemplate struct {
	*template
	file sourceFile
}

// inspect returns nothing for a template that is broken, or whose analysis crashes.
func (t *template) inspect() (code *lint.Code) {
	code = &lint.Code{}
	defer func() { _ = recover() }()
	if t.err == nil {
		code = t.program.Inspect()
	}
	return code
}

// addTemplateProblems adds a template's error and warnings, at the lines of its file.
func (s *Set) addTemplateProblems(t writtenTemplate) {
	s.templates = append(s.templates, t)
	if t.err != nil {
		s.Problems = append(s.Problems, finding.Gap(finding.PolicyInvalid, t.file.subject, "%s", located(t.file.Document, t.err.Error())))
	}
	for _, warning := range t.warnings {
		s.warn(t.file.subject, located(t.file.Document, warning))
	}
}

func (s *Set) warn(subject finding.Subject, message string) {
	s.Problems = append(s.Problems, finding.Note(finding.PolicyWarning, subject, "%s", message))
}

// Lint adds a note for each mistake that package lint finds. It is apart from Compile, because workers have no use for notes.
// It must be called at most once, before the Set is shared. custom may be nil.
func (s *Set) Lint(custom lint.SchemaSource) {
	defer func() {
		if cause := recover(); cause != nil {
			s.warn(finding.Component("policies"), fmt.Sprint("notes on mistakes may be missing, because their check crashed: ", cause))
		}
	}()
	checker, templates := lint.NewChecker(custom), map[string]*template{}
	for _, t := range s.templates {
		if t.err != nil {
			continue
		}
		templates[strings.ToLower(t.kind)] = t.template
		for _, note := range checker.Template(t.inspect(), t.parameters.declared) {
			s.warn(t.file.subject, located(t.file.Document, note))
		}
	}
	for _, c := range s.Usable() {
		var inCode []string
		if binding, isBinding := c.policy.(*vap.Binding); isBinding {
			inCode = binding.Lint(checker)
		} else if t := templates[strings.ToLower(c.Kind)]; t != nil && !c.Native {
			inCode = checker.Kinds(t.inspect(), c.kinds)
			for _, note := range checker.Parameters(t.inspect(), t.parameters.declared, c.parameters) {
				s.warn(c.Subject(), locationPrefix(c.file.Document)+withFileLines(c.codeFile.Document, note))
			}
		}
		for _, note := range inCode {
			s.warn(c.Subject(), located(c.codeFile.Document, note))
		}
	}
}
