package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// CompileLimit is the CPU time for compiling one template, or for checking and analysing one constraint.
const CompileLimit = 5 * time.Second

// Trials holds the results of trying templates and constraints in a child process.
// A nil Failure is a pass.
type Trials map[subprocess.Key]*subprocess.Failure

// Passed returns the passes alone.
func (t Trials) Passed() Trials {
	passed := maps.Clone(t)
	maps.DeleteFunc(passed, func(_ subprocess.Key, failure *subprocess.Failure) bool { return failure != nil })
	return passed
}

// trialInput is a template or a constraint. The input for a constraint is two lines: its template's, and its own.
type trialInput struct {
	Object  *unstructured.Unstructured
	Options Options
}

// compileJob does in a child all that Compile does with users' code.
func compileJob() subprocess.Job {
	var lastLine []byte
	var last *template
	var compiler Compiler
	return subprocess.Job{Name: "templates", Run: func(input []byte) {
		templateLine, constraintLine, isConstraint := bytes.Cut(input, []byte("\n"))
		if !bytes.Equal(templateLine, lastLine) {
			in := decodeTrialInput(templateLine)
			lastLine, last = templateLine, compileTemplate(in.Object, "", in.Options)
		}
		if isConstraint {
			in := decodeTrialInput(constraintLine)
			new(Set).addConstraint(manifest.Document{Object: in.Object}, last, nil, &compiler, in.Options)
		}
	}}
}

// decodeTrialInput panics on an error, so that what was not tried never passes.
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

// TrialOptions says how a Compiler tries new code.
type TrialOptions struct {
	// Known holds results that are taken on trust, such as the leader's.
	Known Trials
	// CPULimit is CompileLimit if it is zero. What passes a lower one is unfinished, and a gap for now.
	CPULimit time.Duration
}

// trialResults holds what trying some documents has shown.
type trialResults struct {
	all Trials
	// failed says why a template or a constraint must not be loaded.
	failed        map[*unstructured.Unstructured]error
	pendingTrials [][]byte
}

// try takes each template and then its constraints, since the child keeps the template that it compiled last.
func (c *Compiler) try(ctx context.Context, byRole map[Role][]manifest.Document, options Options, trialOptions TrialOptions) (trialResults, error) {
	results := trialResults{all: Trials{}, failed: map[*unstructured.Unstructured]error{}}
	runner, limit := c.shared().compiles, CompileLimit
	if trialOptions.CPULimit > 0 {
		limit = trialOptions.CPULimit
	}
	passes := func(document manifest.Document, input []byte, work string) (_ bool, err error) {
		key := runner.Key(input)
		failure, known := trialOptions.Known[key]
		if !known {
			if failure, err = runner.Try(ctx, input, limit); err != nil {
				return false, err
			}
		}
		switch results.all[key] = failure; {
		case failure == nil:
		case failure.CPULimit > 0 && failure.CPULimit < CompileLimit:
			results.failed[document.Object] = fmt.Errorf("%s it is slow, and has not finished yet", work)
			results.pendingTrials = append(results.pendingTrials, input)
		default:
			results.failed[document.Object] = fmt.Errorf("%s it %w", work, failure)
		}
		return failure == nil, nil
	}

	constraints := map[string][]manifest.Document{}
	for _, document := range byRole[RoleConstraint] {
		name := strings.ToLower(document.Object.GetKind())
		constraints[name] = append(constraints[name], document)
	}
	for _, document := range byRole[RoleTemplate] {
		line := encodeTrialInput(document, options)
		if passed, err := passes(document, line, "compiling"); err != nil {
			return results, err
		} else if !passed {
			continue
		}
		for _, constraint := range constraints[document.Object.GetName()] {
			input := bytes.Join([][]byte{line, encodeTrialInput(constraint, options)}, []byte("\n"))
			if _, err := passes(constraint, input, "analysing"); err != nil {
				return results, err
			}
		}
	}
	return results, nil
}

// HasPendingTrials reports whether something is a gap only because it was tried with less than CompileLimit.
func (s *Set) HasPendingTrials() bool { return len(s.pendingTrials) > 0 }

// FinishPendingTrial tries the first of what is Unfinished in a Set with the full limit. Later Sets have the result.
func (c *Compiler) FinishPendingTrial(ctx context.Context, set *Set) error {
	_, err := c.shared().compiles.Try(ctx, set.pendingTrials[0], CompileLimit)
	return err
}

// failedTemplate stands for one that is not compiled here.
func failedTemplate(source *unstructured.Unstructured, version object.Digest, err error) *template {
	kind, _, _ := unstructured.NestedString(source.Object, "spec", "crd", "spec", "names", "kind")
	return &template{kind: kind, version: version, err: err, failedTrial: true}
}
