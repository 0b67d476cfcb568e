package podsecurity

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Details is the details of a finding.
type Details struct {
	// Blocks is the least strict level that the namespace could not enforce because of this finding. It is empty if the check
	// fails only at the version of a warn or an audit label.
	Blocks string `json:"blocks,omitempty"`
	// Check is the library's ID for the check.
	Check string `json:"check"`
	// Version is that of the standard, as the label names it.
	Version string `json:"version"`
}

// checks runs the library's checks, and tells which of them have failed.
type checks struct {
	evaluator policy.Evaluator
	// overrides holds the baseline checks that each restricted check replaces.
	overrides map[string][]policy.CheckID
}

func newChecks(serverVersion string) (c checks, err error) {
	all := policy.DefaultChecks()
	c.overrides = map[string][]policy.CheckID{}
	for _, check := range all {
		id := string(check.ID)
		for i, versioned := range check.Versions {
			c.overrides[id] = append(c.overrides[id], versioned.OverrideCheckIDs...)
			// A result does not say which check it is from, so its reason carries the ID.
			check.Versions[i].CheckPod = func(meta *metav1.ObjectMeta, spec *corev1.PodSpec) policy.CheckResult {
				result := versioned.CheckPod(meta, spec)
				if !result.Allowed {
					result.ForbiddenReason = id + " " + result.ForbiddenReason
				}
				return result
			}
		}
	}
	// A version that cannot be parsed comes back as latest.
	newest, _ := api.ParseVersion(serverVersion)
	c.evaluator, err = policy.NewEvaluator(all, &newest)
	return c, err
}

type failure struct{ check, message string }

func (c checks) failures(level api.Level, version api.Version, pod *corev1.PodTemplateSpec) (failures []failure) {
	for _, result := range c.evaluator.EvaluatePod(api.LevelVersion{Level: level, Version: version}, &pod.ObjectMeta, &pod.Spec) {
		if !result.Allowed {
			var f failure
			f.check, result.ForbiddenReason, _ = strings.Cut(result.ForbiddenReason, " ")
			f.message = new(policy.AggregateCheckResults([]policy.CheckResult{result})).ForbiddenDetail()
			failures = append(failures, f)
		}
	}
	return failures
}

// blocks returns the least strict level that a failed check stands in the way of.
func (c checks) blocks(check string, atBaseline []failure) string {
	if slices.ContainsFunc(atBaseline, func(f failure) bool {
		return f.check == check || slices.Contains(c.overrides[check], policy.CheckID(f.check))
	}) {
		return Baseline
	}
	return Restricted
}

// Evaluate gives one violation for each failed check, with the strongest action under which it fails.
func (s *Standard) Evaluate(_ context.Context, input *engine.Input, reads *engine.Reads) (result engine.Result) {
	pod, err := podOf(input, reads)
	if err != nil {
		return engine.Result{Violations: []engine.Violation{engine.Errorf("the API server would not accept its Pod: %v", err)}}
	} else if pod == nil {
		return result
	}
	modes, enforceVersion := s.modes(input.Namespace)
	// A check that fails at several versions is reported once.
	failed := map[string]bool{}
	for _, m := range modes {
		failures := s.checks.failures(s.level, m.version, pod)
		atBaseline := failures
		if len(failures) > 0 && s.level != api.LevelBaseline {
			atBaseline = s.checks.failures(api.LevelBaseline, m.version, pod)
		}
		for _, f := range failures {
			if failed[f.check] {
				continue
			}
			failed[f.check] = true
			details := Details{Check: f.check, Version: m.version.String()}
			if m.version == enforceVersion {
				details.Blocks = s.checks.blocks(f.check, atBaseline)
			}
			encoded, _ := json.Marshal(details)
			result.Violations = append(result.Violations, engine.Violation{Message: f.message, Details: string(encoded), Action: m.action})
		}
	}
	return result
}
