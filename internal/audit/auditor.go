package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Coverage says what one audit examined, and what it could not.
type Coverage struct {
	// Objects counts the objects that were read, and Matched those that some constraint matched.
	Objects, Matched int
	Problems         []finding.Problem
}

// Emit receives the findings of one page of objects, and the coverage so far.
type Emit func(findings []finding.Finding, soFar Coverage) error

// auditor is the part of a one-off audit that does not depend on where the objects come from.
type auditor struct {
	Coverage
	set  *policy.Set
	data ReferenceData
	// sources holds the file and line of each object that was read from a file.
	sources map[*unstructured.Unstructured]finding.Source
}

// evaluatePage evaluates n objects in parallel, and adds them to the coverage. It calls get in parallel too.
func (a *auditor) evaluatePage(
	ctx context.Context, constraints []*policy.Constraint, n int, get func(i int) (*unstructured.Unstructured, error),
) ([]finding.Finding, error) {
	findings, matched, errs := make([][]finding.Finding, n), make([]bool, n), make([]error, n)
	calling := slices.DeleteFunc(slices.Clone(constraints), func(c *policy.Constraint) bool { return !callsProviders(c) })
	constraints = slices.DeleteFunc(slices.Clone(constraints), callsProviders)
	_, err := NewSemaphore().ForEach(ctx, n, 0, func(ctx context.Context, i int) {
		var o *unstructured.Unstructured
		if o, errs[i] = get(i); errs[i] == nil {
			findings[i], matched[i] = a.evaluate(ctx, constraints, o)
		}
	})
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	if err := a.evaluateWithProviders(ctx, calling, get, findings, matched); err != nil {
		return nil, err
	}
	a.Objects += n
	a.Matched += len(slices.DeleteFunc(matched, func(matched bool) bool { return !matched }))
	return slices.Concat(findings...), nil
}

func (a *auditor) evaluate(
	ctx context.Context, constraints []*policy.Constraint, o *unstructured.Unstructured,
) (findings []finding.Finding, matched bool) {
	kind, key := o.GroupVersionKind(), object.Key{Namespace: o.GetNamespace(), Name: o.GetName()}
	excluded := a.set.AuditExcluded.MatchNamespaceOf(kind.GroupKind(), key)
	subject := finding.Object{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name}
	review := a.data.Attach(policy.NewReview(o))
	for _, c := range constraints {
		if excluded && !c.Native {
			continue
		}
		verdict := c.Evaluate(ctx, review)
		matched = matched || verdict.Matched
		for _, result := range verdict.Results {
			findings = append(findings, finding.Finding{Constraint: c.Constraint, Object: subject, Result: result, Source: a.sources[o]})
		}
	}
	if len(findings) > 0 {
		namespace, now := a.set.Triage.NamespaceOf(review.Namespace), time.Now()
		for i := range findings {
			a.set.Triage.Apply(&findings[i], namespace, now)
		}
	}
	return findings, matched
}
