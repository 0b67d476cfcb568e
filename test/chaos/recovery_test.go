package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// await is testbed.Until with slower polling, which leaves more CPU to the pool.
func await(ctx context.Context, check func() error) error {
	return testbed.Until(ctx, func() error {
		err := check()
		if err != nil {
			loop.Sleep(ctx, pollInterval)
		}
		return err
	})
}

func compare[T any](subject string, want, got T, options ...cmp.Option) error {
	if diff := cmp.Diff(want, got, append(options, cmpopts.EquateEmpty())...); diff != "" {
		return &violation{diverged, fmt.Sprintf("%s (-want +got):\n%s", subject, diff[:min(len(diff), 3000)])}
	}
	return nil
}

// awaitRecovery waits until every answer is complete, and shows the latest versions.
func (e *environment) awaitRecovery(ctx context.Context) error {
	for _, m := range e.members() {
		if err := m.health(); err != nil {
			return err
		}
	}
	err := await(ctx, func() error {
		for _, m := range e.coordinators {
			findings, err := completeFindings(m)
			if err != nil {
				return err
			}
			numbers, err := numbersOf(findings)
			if err = errors.Join(err, compare("the findings of "+m.name, e.workload.findings.latest(), numbers)); err != nil {
				return err
			}
		}
		for _, o := range e.opas {
			content, err := o.content()
			if err = errors.Join(err, compare(o.name, o.latest(), content)); err != nil {
				return err
			}
		}
		return e.checkPublishedTotalIsComplete(ctx)
	})
	e.ledgerLost.Store(false)
	e.forbidden.Store(false)
	return err
}

func (e *environment) checkPublishedTotalIsComplete(ctx context.Context) error {
	total, _, err := e.published(ctx, finding.Constraint{Kind: "Marked", Name: "anchors"})
	return errors.Join(err, compare("the total in the status of anchors", anchors, total))
}

func completeFindings(m *member) ([]finding.Finding, error) {
	page, err := m.url().Page(api.Filter{}, api.MaxLimit)
	if err == nil && !page.Complete {
		err = &violation{diverged, fmt.Sprintf("%s is not complete: %v", m.name, page.Problems)}
	}
	return page.Items, err
}

// published returns a constraint's total, and its violations as "NAMESPACE/NAME MESSAGE".
func (e *environment) published(ctx context.Context, c finding.Constraint) (total int, violations []string, err error) {
	constraint, err := e.getConstraint(ctx, c)
	if err != nil {
		return 0, nil, err
	}
	var decoded struct {
		Status struct {
			TotalViolations *int
			Violations      []struct{ Namespace, Name, Message string }
		}
	}
	encoded, _ := constraint.MarshalJSON()
	if err := json.Unmarshal(encoded, &decoded); err != nil || decoded.Status.TotalViolations == nil {
		return 0, nil, errors.Join(err, fmt.Errorf("%s has no total", c))
	}
	for _, v := range decoded.Status.Violations {
		violations = append(violations, v.Namespace+"/"+v.Name+" "+v.Message)
	}
	return *decoded.Status.TotalViolations, violations, nil
}

// compareWithFreshReads does not use the history. The API and each status must equal a new audit with
// --no-shortcuts, and each OPA must equal a new list.
func (e *environment) compareWithFreshReads(ctx context.Context) error {
	want, err := e.freshAudit(ctx)
	if err != nil {
		return err
	}
	return await(ctx, func() error {
		for _, m := range e.coordinators {
			got, err := completeFindings(m)
			status, statusErr := m.url().Status()
			slices.SortFunc(got, finding.Compare)
			err = errors.Join(err, statusErr, compare("the findings of "+m.name, want, got, cmpopts.IgnoreTypes(time.Time{})),
				compare("the total of "+m.name, new(len(want)), status.Violations), e.compareStatuses(ctx, status.Constraints, want))
			if err != nil {
				return err
			}
		}
		return e.compareOPAs(ctx)
	})
}

func (e *environment) freshAudit(ctx context.Context) ([]finding.Finding, error) {
	var stderr bytes.Buffer
	audit := exec.CommandContext(ctx, e.program, "audit", "--no-shortcuts", "-o", "jsonl", "--kubeconfig", e.kube.Kubeconfig(testbed.Admin))
	audit.Stderr = &stderr
	output, err := audit.Output()
	if audit.ProcessState.ExitCode() != 1 {
		return nil, fmt.Errorf("the fresh audit has found no violation, or has a gap (%w):\n%s", err, &stderr)
	}
	var findings []finding.Finding
	for line := range bytes.Lines(output) {
		var f finding.Finding
		if err := json.Unmarshal(line, &f); err != nil {
			return nil, err
		}
		findings = append(findings, f)
	}
	slices.SortFunc(findings, finding.Compare)
	return findings, nil
}

func (e *environment) compareStatuses(ctx context.Context, constraints []api.ConstraintTotal, findings []finding.Finding) error {
	const violationsLimit = 20
	for _, c := range constraints {
		var want []string
		for _, f := range findings {
			if f.Constraint == c.Constraint {
				want = append(want, f.Object.Namespace+"/"+f.Object.Name+" "+f.Message)
			}
		}
		total, got, err := e.published(ctx, c.Constraint)
		unexpected := slices.DeleteFunc(slices.Clone(got), func(violation string) bool { return slices.Contains(want, violation) })
		err = errors.Join(err, compare("the totals of "+c.String(), []int{len(want), len(want), min(len(want), violationsLimit)},
			[]int{c.Violations, total, len(got)}),
			compare("the violations in the status of "+c.String(), nil, unexpected))
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *environment) compareOPAs(ctx context.Context) error {
	listed := map[string]any{}
	for plural, sample := range map[string]*unstructured.Unstructured{
		"configmaps": configMap("a", "a"), "ingresses": ingress("a", "a", "a"), "namespaces": namespace("a"),
	} {
		sample.SetNamespace("")
		resource, err := e.kube.Resource(ctx, sample)
		if err != nil {
			return err
		}
		list, err := resource.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			path := slices.DeleteFunc([]string{plural, item.GetNamespace(), item.GetName()}, func(step string) bool { return step == "" })
			if err := unstructured.SetNestedField(listed, item.Object, path...); err != nil {
				return err
			}
		}
	}
	// The round trip turns integers into float64, as in OPA's decoded answer.
	var want any
	encoded, _ := json.Marshal(listed)
	errs := []error{json.Unmarshal(encoded, &want)}
	for _, o := range e.opas {
		var got any
		errs = append(errs, o.Do(http.MethodGet, "/data/kubernetes", "", &got))
		errs = append(errs, compare(o.name, want, got))
	}
	return errors.Join(errs...)
}
