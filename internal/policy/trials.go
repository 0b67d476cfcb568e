package policy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// compileLimit is the CPU time for compiling one template, or for checking and analysing one constraint.
const compileLimit = 5 * time.Second

// Trials holds the results of compiling templates and constraints in a child process, which shows
// whether they are safe to compile in this one. A nil Failure is a pass.
type Trials map[subprocess.Key]*subprocess.Failure

// Passed returns the trials that have passed.
func (t Trials) Passed() Trials {
	passed := maps.Clone(t)
	maps.DeleteFunc(passed, func(_ subprocess.Key, failure *subprocess.Failure) bool { return failure != nil })
	return passed
}

// trialInput is one line of input to compileJob. A template's input is one line; a constraint's is its template's line and its own.
type trialInput struct {
	Object  *unstructured.Unstructured
	Options Options
}

// compileJob does in a child process all that Compile and Set.Lint do with the code of a template, a constraint or an admission policy.
func compileJob() subprocess.Job {
	var lastLine []byte
	var last *template
	var compiler Compiler
	return subprocess.Job{Name: "templates", Run: func(input []byte) {
		templateLine, constraintLine, isConstraint := bytes.Cut(input, []byte("\n"))
		if !bytes.Equal(templateLine, lastLine) {
			in := decodeTrialInput(templateLine)
			if RoleOf(in.Object.GroupVersionKind().GroupKind()) == RoleAdmissionPolicy {
				_, _ = compileAdmissionPolicy(in.Object)
				return
			}
			lastLine, last = templateLine, compiler.compileTemplate(in.Object, "", in.Options)
			last.inspect()
		}
		if isConstraint {
			in := decodeTrialInput(constraintLine)
			compiler.addConstraint(&Set{}, manifest.Document{Object: in.Object}, writtenTemplate{template: last}, nil, in.Options)
		}
	}}
}

// decodeTrialInput panics on an error, so that an input which was not tried never passes.
func decodeTrialInput(line []byte) (in trialInput) {
	if err := json.Unmarshal(line, &in); err != nil {
		panic(err)
	}
	return in
}

func encodeTrialInput(document manifest.Document, options Options) []byte {
	// The object came from JSON, and so encodes without error.
	line, _ := json.Marshal(trialInput{Object: specOnly(document.Object), Options: options})
	return line
}

// TrialOptions controls how a Compiler tries new code.
type TrialOptions struct {
	// Known holds results that are trusted without a new trial, such as the leader's.
	Known Trials
	// CPULimit lowers compileLimit, unless it is zero. A trial that exceeds it is pending, and a gap for now.
	CPULimit time.Duration
}

// trialErrors holds the templates and constraints that must not be loaded in this process, and why.
type trialErrors map[*unstructured.Unstructured]error

// runTrials tries each template and then its constraints, since the child keeps the template that it compiled last.
func (s *Set) runTrials(
	ctx context.Context, runner *subprocess.Runner, byRole map[Role][]manifest.Document, options Options, trial TrialOptions,
) (trialErrors, error) {
	failed := trialErrors{}
	try := func(document manifest.Document, input []byte, work string) (err error) {
		key := runner.Key(input)
		failure, known := trial.Known[key]
		if !known {
			if failure, err = runner.Try(ctx, input, cmp.Or(trial.CPULimit, compileLimit)); err != nil {
				return err
			}
		}
		s.Trials[key] = failure
		switch {
		case failure == nil:
		case failure.CPULimit > 0 && failure.CPULimit < compileLimit:
			failed[document.Object] = fmt.Errorf("%s it is slow, and has not finished yet", work)
			s.pendingTrials = append(s.pendingTrials, input)
		default:
			failed[document.Object] = fmt.Errorf("%s it %w", work, failure)
		}
		return nil
	}

	constraints := map[string][]manifest.Document{}
	for _, document := range byRole[RoleConstraint] {
		name := strings.ToLower(document.Object.GetKind())
		constraints[name] = append(constraints[name], document)
	}
	for _, document := range byRole[RoleTemplate] {
		line := encodeTrialInput(document, options)
		if err := try(document, line, "compiling"); err != nil {
			return nil, err
		}
		if failed[document.Object] != nil {
			continue
		}
		for _, constraint := range constraints[document.Object.GetName()] {
			if err := try(constraint, slices.Concat(line, []byte("\n"), encodeTrialInput(constraint, options)), "analysing"); err != nil {
				return nil, err
			}
		}
	}
	for _, document := range byRole[RoleAdmissionPolicy] {
		if err := try(document, encodeTrialInput(document, options), "compiling"); err != nil {
			return nil, err
		}
	}
	return failed, nil
}

// HasPendingTrials reports whether a policy is a gap only because it has exceeded TrialOptions.CPULimit.
func (s *Set) HasPendingTrials() bool { return len(s.pendingTrials) > 0 }

// FinishPendingTrial repeats the first pending trial of a Set with the full limit. Later Sets use the result.
func (c *Compiler) FinishPendingTrial(ctx context.Context, set *Set) error {
	_, err := c.sharedState().trials.Try(ctx, set.pendingTrials[0], compileLimit)
	return err
}
