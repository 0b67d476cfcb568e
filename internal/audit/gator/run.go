package gator

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
)

// CaseResult is the result of one case, or of a test whose cases did not run.
type CaseResult struct {
	Test, Case string
	Skipped    bool
	Err        error
	// Output is what the policy has printed, and the errors that it has met. It is set if the case fails, or with Runner.Verbose.
	Output []string
}

// Name joins the test and the case.
func (r CaseResult) Name() string { return strings.TrimSuffix(r.Test+"/"+r.Case, "/") }

// Selector picks tests and cases by name.
type Selector struct {
	test, testCase *regexp.Regexp
	// either means that one pattern was given, which a test or a case may match.
	either bool
}

// ParseSelector takes a regular expression, or two as TEST//CASE.
func ParseSelector(text string) (Selector, error) {
	test, testCase, both := strings.Cut(text, "//")
	if !both {
		testCase = test
	}
	s := Selector{either: !both}
	var testErr, caseErr error
	s.test, testErr = regexp.Compile(test)
	s.testCase, caseErr = regexp.Compile(testCase)
	if testErr != nil {
		return s, testErr
	}
	return s, caseErr
}

func (s Selector) selects(test, testCase scalar) bool {
	matchesTest, matchesCase := s.test.MatchString(string(test)), s.testCase.MatchString(string(testCase))
	return (matchesTest && matchesCase) || (s.either && (matchesTest || matchesCase))
}

// Runner runs suites. It is not safe for concurrent use.
type Runner struct {
	Options  policy.Options
	Selector Selector
	// Compiler may be nil. Runners that share one also share its child process for trying templates.
	Compiler *policy.Compiler
	Verbose  bool
	// Notes collects the notes on the policies that have been compiled, perhaps with repeats.
	Notes []finding.Problem
}

// Run returns the result of each selected case.
func (r *Runner) Run(ctx context.Context, suite Suite) []CaseResult {
	if r.Compiler == nil {
		r.Compiler = &policy.Compiler{}
	}
	var results []CaseResult
	for _, test := range suite.spec.Tests {
		cases := slices.DeleteFunc(slices.Clone(test.Cases), func(c caseSpec) bool { return !r.Selector.selects(test.Name, c.Name) })
		if len(cases) == 0 && !r.Selector.selects(test.Name, "") {
			continue
		}
		ofTest := CaseResult{Test: string(test.Name), Skipped: suite.spec.Skip || test.Skip}
		var constraints []*policy.Constraint
		if !ofTest.Skipped {
			constraints, ofTest.Err = r.load(ctx, suite, test)
		}
		if ofTest.Skipped || ofTest.Err != nil || test.Invalid || len(cases) == 0 {
			results = append(results, ofTest)
			continue
		}
		for _, c := range cases {
			result := CaseResult{Test: ofTest.Test, Case: string(c.Name), Skipped: c.Skip}
			if !c.Skip {
				limiter.Supervise(ctx, func(ctx context.Context) { result.Output, result.Err = r.runCase(ctx, suite, constraints, c) })
			}
			results = append(results, result)
		}
	}
	return results
}

// load compiles a test's template and constraint. It returns no constraint if none of its scoped actions is for gator.
func (r *Runner) load(ctx context.Context, suite Suite, test testSpec) ([]*policy.Constraint, error) {
	template, templateErr := suite.readPolicy("template", test.Template, policy.RoleTemplate)
	constraint, constraintErr := suite.readPolicy("constraint", test.Constraint, policy.RoleConstraint)
	if err := errors.Join(templateErr, constraintErr); err != nil {
		return nil, err
	}
	documents := []manifest.Document{template, constraint}
	if test.Expansion != "" {
		expansions, err := suite.readExpansions(test.Expansion)
		if err != nil {
			return nil, err
		}
		documents = append(documents, expansions...)
	}
	options := r.Options
	options.EnforcementPoint = policy.GatorPoint
	set, err := r.Compiler.Compile(ctx, documents, options)
	if err != nil {
		return nil, err
	}
	invalid := len(set.Constraints) > 0 && set.Constraints[0].Err != nil && !errors.Is(set.Constraints[0].Err, policy.ErrBrokenTemplate)
	if i := slices.IndexFunc(set.Problems, finding.Problem.IsGap); i >= 0 && (!test.Invalid || !invalid) {
		return nil, fmt.Errorf("%s: %s", set.Problems[i].Subject, set.Problems[i].Message)
	}
	if test.Invalid && !invalid {
		return nil, fmt.Errorf("%s: the constraint is valid, but the test expects it not to be", constraint.Location())
	}
	// The other notes so far are about what an audit would do, and a suite can give a policy more, such as an operation.
	set.Problems = slices.DeleteFunc(set.Problems,
		func(p finding.Problem) bool { return p.IsGap() || p.Subject.Type != finding.SubjectTemplate })
	set.Lint(nil)
	r.Notes = append(r.Notes, set.Problems...)
	return set.Constraints, nil
}

func (r *Runner) runCase(ctx context.Context, suite Suite, constraints []*policy.Constraint, c caseSpec) (output []string, _ error) {
	if len(c.Assertions) == 0 {
		return nil, errors.New("the case has no assertions")
	}
	review, err := suite.readReview(constraints, c)
	if err != nil {
		return nil, err
	}
	var results []finding.Result
	for _, constraint := range constraints {
		results = append(results, constraint.Evaluate(ctx, review).Results...)
	}
	errs := []error{ctx.Err()}
	for _, a := range c.Assertions {
		errs = append(errs, a.check(results))
	}
	if err = errors.Join(errs...); err != nil || r.Verbose {
		for _, constraint := range constraints {
			output = append(output, constraint.Output(ctx, review)...)
		}
	}
	return output, err
}

// readReview returns a case's object with its inventory.
func (s Suite) readReview(constraints []*policy.Constraint, c caseSpec) (*policy.Review, error) {
	document, err := s.readOne("object", c.Object)
	if err != nil {
		return nil, err
	}
	review := policy.NewReview(document.Object)
	if kind := document.Object.GroupVersionKind(); kind.Group == "admission.k8s.io" && kind.Kind == "AdmissionReview" {
		if review, err = policy.NewAdmissionReview(document.Object); err != nil {
			return nil, fmt.Errorf("%s: %w", document.Location(), err)
		}
	}
	var inventory []*unstructured.Unstructured
	for _, path := range c.Inventory {
		content := manifest.ReadFile(s.resolve(path))
		if err := content.Err(); err != nil {
			return nil, fmt.Errorf("inventory: %w", err)
		}
		inventory = append(inventory, content.Objects()...)
	}
	audit.NewReferenceData(inventory, constraints, nil).Attach(review).HideNamespace = true
	return review, nil
}
