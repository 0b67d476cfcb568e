package audit

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
)

// maxProviderGaps bounds the gaps that failed calls give one constraint. A template can compute any number of Providers' names.
const maxProviderGaps = 5

func callsProviders(c *policy.Constraint) bool { return c.Needs.ExternalData }

// providerEvaluation is the evaluation of one object of a page under a constraint that calls external_data.
type providerEvaluation struct {
	index      int
	constraint *policy.Constraint
	session    *externaldata.Session

	findings []finding.Finding
	matched  bool
	err      error
}

// evaluateWithProviders adds to a page's findings and matched, which have an item for each object. It attempts every
// evaluation before it waits for any answer, so that their calls share requests.
func (a *auditor) evaluateWithProviders(
	ctx context.Context, constraints []*policy.Constraint, get func(i int) (*unstructured.Unstructured, error),
	findings [][]finding.Finding, matched []bool,
) error {
	var unfinished []*providerEvaluation
	answered := make(chan struct{}, len(findings)*len(constraints))
	notify := func() {
		select {
		case answered <- struct{}{}:
		default:
		}
	}
	for _, c := range constraints {
		for i := range findings {
			e := &providerEvaluation{index: i, constraint: c, session: c.NewSession(notify)}
			defer e.session.Close()
			unfinished = append(unfinished, e)
		}
	}
	for len(unfinished) > 0 {
		_, err := NewSemaphore().ForEach(ctx, len(unfinished), 0, func(ctx context.Context, i int) {
			e := unfinished[i]
			var o *unstructured.Unstructured
			if o, e.err = get(e.index); e.err == nil {
				e.findings, e.matched = a.evaluate(e.session.Attempt(ctx), []*policy.Constraint{e.constraint}, o)
			}
		})
		unfinished = slices.DeleteFunc(unfinished, func(e *providerEvaluation) bool {
			err = errors.Join(err, e.err)
			outcome := e.session.Outcome()
			if outcome.WaitsFor == "" {
				findings[e.index], matched[e.index] = append(findings[e.index], e.findings...), matched[e.index] || e.matched
				a.addProviderGap(e.constraint, outcome.Failure)
			}
			return outcome.WaitsFor == ""
		})
		for i := 0; i < len(unfinished) && err == nil; i++ {
			select {
			case <-answered:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *auditor) addProviderGap(c *policy.Constraint, failure externaldata.Failure) {
	if failure == (externaldata.Failure{}) {
		return
	}
	gap, earlier := c.ProviderGap(failure), 0
	for _, problem := range a.Problems {
		if problem.Subject == gap.Subject && problem.Code == gap.Code {
			earlier++
		}
	}
	if earlier < maxProviderGaps && !slices.Contains(a.Problems, gap) {
		a.Problems = append(a.Problems, gap)
	}
}

// forConstraints returns a Lister that finishes a list before it passes on any page, if a constraint calls providers.
// Otherwise the list could expire while a page waits for a slow one, and every constraint would miss the rest.
func (list Lister) forConstraints(constraints []*policy.Constraint) Lister {
	if !slices.ContainsFunc(constraints, callsProviders) {
		return list
	}
	return func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		objects, listErr := list.all(ctx, resource)
		for chunk := range slices.Chunk(objects, filePageSize) {
			if err := page(chunk); err != nil {
				return err
			}
		}
		return listErr
	}
}
