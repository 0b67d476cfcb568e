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

	"github.com/shardkeeper/shardkeeper/internal/api/server"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const readingGap = 100 * time.Millisecond

// observe reads all that the pool shows, again and again, until a promise breaks or ctx ends.
func (s *stage) observe(ctx context.Context, group *errgroup.Group) {
	repeat := func(source string, gap time.Duration, check func() error) {
		group.Go(func() error {
			for next := true; next; next = loop.Sleep(ctx, gap) {
				if err := check(); err != nil && ctx.Err() == nil {
					s.note("BREACH in %s: %v", source, err)
					return fmt.Errorf("%s: %w", source, err)
				}
			}
			return nil
		})
	}
	for _, m := range s.coordinators {
		repeat("the findings of "+m.name, readingGap, func() error { return s.checkFindings(m) })
		repeat("the status of "+m.name, readingGap, func() error { return s.checkTotal(m) })
	}
	for _, o := range s.opas {
		repeat(o.name, 2*readingGap, o.check)
		if o.name != deltaOPA {
			repeat(o.name, decisionGap, o.checkDecision)
		}
	}
	repeat("the constraint's status", 3*readingGap, func() error { return s.checkPublishedTotal(ctx) })
}

// mayFallShort is the one exception to "no dips": the findings on a kind that cannot be
// listed go with the ledger, and there is nothing to rebuild them from.
func (s *stage) mayFallShort() bool { return s.ledgerLost.Load() && s.forbidden.Load() }

func numbersOf(findings []finding.Finding) (map[string]int, error) {
	numbers := map[string]int{}
	for _, f := range findings {
		key := f.Constraint.Name + " " + f.Object.Namespace + "/" + f.Object.Name
		if _, repeated := numbers[key]; repeated {
			return nil, &breach{doubled, key + " is listed twice"}
		}
		number, err := strconv.Atoi(f.Message)
		if numbers[key] = number; err != nil {
			return nil, &breach{invented, key + " says " + f.Message}
		}
	}
	return numbers, nil
}

func (s *stage) checkFindings(m *member) (err error) {
	var page server.Page
	breached := s.witness.check(func() *reading {
		var unanswered error
		if page, unanswered = m.url().Page(server.Filter{}, server.MaxLimit); unanswered != nil {
			return nil
		}
		r := &reading{complete: page.Complete}
		if r.numbers, err = numbersOf(page.Items); err != nil || (!page.Complete && s.mayFallShort()) {
			return nil
		}
		return r
	})
	if breached != nil {
		return fmt.Errorf("%w; its gaps were %v", breached, page.Problems)
	}
	return err
}

func (s *stage) checkTotal(m *member) error {
	status, unanswered := m.url().Status()
	if unanswered != nil || !status.Ready {
		return nil //nolint:nilerr // A member that is down breaks no promise.
	}
	total := 0
	if i := slices.IndexFunc(status.Constraints, func(c server.ConstraintTotal) bool { return c.Name == "anchors" }); i >= 0 {
		total = status.Constraints[i].Violations
	}
	if err := s.checkAnchors(total, status.Complete); err != nil {
		return fmt.Errorf("%w; its problems were %v", err, status.Problems)
	}
	return nil
}

func (s *stage) checkPublishedTotal(ctx context.Context) error {
	constraint, unanswered := s.getConstraint(ctx, finding.Constraint{Kind: "Marked", Name: "anchors"})
	if unanswered != nil {
		return nil //nolint:nilerr // Nor does an API server that is down.
	}
	total, _, _ := unstructured.NestedInt64(constraint.Object, "status", "totalViolations")
	return s.checkAnchors(int(total), false)
}

func (s *stage) checkAnchors(total int, complete bool) error {
	if total == anchors || (total < anchors && !complete && s.mayFallShort()) {
		return nil
	}
	return &breach{doubled, fmt.Sprintf("%d objects have not been touched, and have %d findings", anchors, total)}
}

func (s *stage) getConstraint(ctx context.Context, c finding.Constraint) (*unstructured.Unstructured, error) {
	resource, err := s.kube.Resource(ctx, parse(`{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %s, metadata: {name: %s}}`, c.Kind, c.Name))
	if err != nil {
		return nil, err
	}
	return resource.Get(ctx, c.Name, metav1.GetOptions{})
}
