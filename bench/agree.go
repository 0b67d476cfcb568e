package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	noShortcuts = "--no-shortcuts"
	// shownDifferences bounds the findings that a disagreement lists.
	shownDifferences = 10
)

var errDisagreement = errors.New("the findings disagree")

// findingKey holds the fields of a finding that both Shardkeeper and Gatekeeper report.
type findingKey struct {
	constraint      finding.Constraint
	object          finding.Object
	action, message string
}

// findingCounts counts how often each finding was made.
type findingCounts map[findingKey]int

func (c findingCounts) add(findings ...finding.Finding) {
	for _, f := range findings {
		c[findingKey{f.Constraint, f.Object, f.EnforcementAction, f.Message}]++
	}
}

func (c findingCounts) total() (n int) {
	for _, times := range c {
		n += times
	}
	return n
}

func agree(want, got findingCounts) error {
	if len(want) == 0 {
		return errors.New("the policies find nothing in this cluster, so agreement would prove nothing")
	}
	surplus := maps.Clone(got)
	for r, times := range want {
		surplus[r] -= times
	}
	var differences []string
	for r, times := range surplus {
		if times != 0 {
			differences = append(differences, fmt.Sprintf("%s on %s %s/%s, %+d: %s %q", r.constraint,
				r.object.Kind, r.object.Namespace, r.object.Name, times, r.action, r.message))
		}
	}
	if len(differences) == 0 {
		return nil
	}
	slices.Sort(differences)
	return fmt.Errorf("%w in %d places, with %d found and %d expected:\n%s", errDisagreement,
		len(differences), got.total(), want.total(), strings.Join(differences[:min(len(differences), shownDifferences)], "\n"))
}

func policyFlags(paths []string) []string {
	flags := make([]string, len(paths))
	for i, path := range paths {
		flags[i] = "--policies=" + path
	}
	return flags
}

// audit runs shardkeeper audit, and returns its findings and its CPU time.
func (b *bench) audit(ctx context.Context, policies []string, flags ...string) (findingCounts, time.Duration, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, b.shardkeeper, slices.Concat([]string{"audit", "-o", "jsonl"}, policyFlags(policies), flags)...)
	command.Stderr = &stderr
	output, err := command.Output()
	// Exit code 1 only means that there are deny violations.
	if err != nil && command.ProcessState.ExitCode() != 1 {
		return nil, 0, fmt.Errorf("audit: %w\n%s", err, &stderr)
	}
	found := findingCounts{}
	for line := range bytes.Lines(output) {
		var f finding.Finding
		if err := json.Unmarshal(line, &f); err != nil {
			return nil, 0, fmt.Errorf("audit: %w", err)
		}
		found.add(f)
	}
	return found, command.ProcessState.UserTime() + command.ProcessState.SystemTime(), nil
}

// expected returns the findings of the cluster as it was loaded. Only the small cluster is audited without shortcuts,
// which takes minutes on a larger one.
func (e *environment) expected(ctx context.Context) (_ findingCounts, err error) {
	if e.cluster.expected == nil {
		flags := []string{"--kubeconfig", e.kubeconfig()}
		if e.cluster == e.small {
			flags = append(flags, noShortcuts)
		}
		e.cluster.expected, _, err = e.audit(ctx, e.policies, flags...)
	}
	return e.cluster.expected, err
}

// agreesWith fails unless the pool serves exactly these findings.
func (p *pool) agreesWith(want findingCounts) error {
	got, err := p.findings()
	if err != nil {
		return err
	}
	return agree(want, got)
}

// agreesWithFreshAudit compares the pool with a new audit, for scenarios that have changed the cluster.
func (p *pool) agreesWithFreshAudit(ctx context.Context) error {
	want, _, err := p.env.audit(ctx, p.policies, "--kubeconfig", p.env.kubeconfig())
	if err != nil {
		return err
	}
	if err := p.awaitComplete(ctx); err != nil {
		return err
	}
	return p.agreesWith(want)
}
