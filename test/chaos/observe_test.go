package chaos

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const pollInterval = 100 * time.Millisecond

// observe keeps polling the API, the statuses and the OPAs, until a promise is broken or ctx ends.
func (e *environment) observe(ctx context.Context, group *errgroup.Group) {
	repeat := func(source string, gap time.Duration, check func() error) {
		group.Go(func() error {
			for next := true; next; next = loop.Sleep(ctx, gap) {
				if err := check(); err != nil && ctx.Err() == nil {
					e.logf("BREACH in %s: %v", source, err)
					return fmt.Errorf("%s: %w", source, err)
				}
			}
			return nil
		})
	}
	for _, m := range e.coordinators {
		repeat("the findings of "+m.name, pollInterval, func() error { return e.checkFindings(m) })
		repeat("the status of "+m.name, pollInterval, func() error { return e.checkTotal(m) })
	}
	for _, o := range e.opas {
		repeat(o.name, 2*pollInterval, o.check)
		if o.name != deltaOPA {
			repeat(o.name, decisionInterval, o.checkDecision)
		}
	}
	repeat("the constraint's status", 3*pollInterval, func() error { return e.checkPublishedTotal(ctx) })
}

// mayFallShort reports whether totals may dip, which is allowed in one case only: Redis has lost the findings of a
// kind that cannot be listed, so nothing can rebuild them.
func (e *environment) mayFallShort() bool { return e.ledgerLost.Load() && e.forbidden.Load() }

func numbersOf(findings []finding.Finding) (map[string]int, error) {
	numbers := map[string]int{}
	for _, f := range findings {
		key := f.Constraint.Name + " " + f.Object.Namespace + "/" + f.Object.Name
		if _, repeated := numbers[key]; repeated {
			return nil, &violation{doubled, key + " is listed twice"}
		}
		number, err := strconv.Atoi(f.Message)
		numbers[key] = number
		if err != nil {
			return nil, &violation{invented, key + " says " + f.Message}
		}
	}
	return numbers, nil
}

func (e *environment) checkFindings(m *member) (err error) {
	var page api.Page
	violated := e.checker.check(func() *observation {
		var unanswered error
		if page, unanswered = m.url().Page(api.Filter{}, api.MaxLimit); unanswered != nil {
			return nil
		}
		r := &observation{complete: page.Complete}
		if r.numbers, err = numbersOf(page.Items); err != nil || (!page.Complete && e.mayFallShort()) {
			return nil
		}
		return r
	})
	if violated != nil {
		return fmt.Errorf("%w; its gaps were %v", violated, page.Problems)
	}
	return err
}

func (e *environment) checkTotal(m *member) error {
	status, unanswered := m.url().Status()
	if unanswered != nil || !status.Ready {
		return nil //nolint:nilerr // A member that is down breaks no promise.
	}
	total := 0
	if i := slices.IndexFunc(status.Constraints, func(c api.ConstraintTotal) bool { return c.Name == "anchors" }); i >= 0 {
		total = status.Constraints[i].Violations
	}
	if err := e.checkAnchors(total, status.Complete); err != nil {
		return fmt.Errorf("%w; its problems were %v", err, status.Problems)
	}
	return nil
}

func (e *environment) checkPublishedTotal(ctx context.Context) error {
	constraint, unanswered := e.getConstraint(ctx, finding.Constraint{Kind: "Marked", Name: "anchors"})
	if unanswered != nil {
		return nil //nolint:nilerr // Nor does an API server that is down.
	}
	total, _, _ := unstructured.NestedInt64(constraint.Object, "status", "totalViolations")
	return e.checkAnchors(int(total), false)
}

func (e *environment) checkAnchors(total int, complete bool) error {
	if total == anchors || (total < anchors && !complete && e.mayFallShort()) {
		return nil
	}
	return &violation{doubled, fmt.Sprintf("%d objects have not been touched, and have %d findings", anchors, total)}
}

func (e *environment) getConstraint(ctx context.Context, c finding.Constraint) (*unstructured.Unstructured, error) {
	resource, err := e.kube.Resource(ctx,
		parse(`{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %s, metadata: {name: %s}}`, c.Kind, c.Name))
	if err != nil {
		return nil, err
	}
	return resource.Get(ctx, c.Name, metav1.GetOptions{})
}
