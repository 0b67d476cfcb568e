package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// The annotations with which Gatekeeper's library explains a policy.
const (
	titleAnnotation       = "metadata.gatekeeper.sh/title"
	descriptionAnnotation = "description"
)

// ConstraintDetail is the answer of ConstraintsPath.
type ConstraintDetail struct {
	ConstraintTotal
	finding.Coverage
	// Title and Description are the constraint's annotations, or else its template's.
	Title       string `json:"title"`
	Description string `json:"description"`
	// Origin is a file and a line, or a resource of the cluster.
	Origin string          `json:"origin"`
	Spec   json.RawMessage `json:"spec"`
	// Failing and Passing count objects. Passing and Cost are nil unless every worker has told its part,
	// and Passing also while that may be from an earlier plan.
	Failing int        `json:"failing"`
	Passing *int       `json:"passing"`
	Cost    *pool.Cost `json:"cost"`
}

// policyCache holds the pool's policies, decoded once for each version.
type policyCache struct {
	observer *pool.Observer

	mu        sync.Mutex
	digest    string
	documents []manifest.Document
}

func (c *policyCache) read(ctx context.Context, digest string) ([]manifest.Document, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if digest == c.digest {
		return c.documents, nil
	}
	view, err := c.observer.Read(ctx)
	if err != nil {
		return nil, err
	}
	policies, err := view.DecodePolicies()
	if err == nil {
		c.digest, c.documents = view.PoliciesDigest, policies.Documents
	}
	return policies.Documents, err
}

func (a *API) serveConstraint(w http.ResponseWriter, r *http.Request) {
	s, name := a.readSnapshot(r.Context()), finding.Constraint{Kind: r.PathValue("kind"), Name: r.PathValue("name")}
	if !s.sealed {
		notReady(w, s, nil)
		return
	}
	// The status has them in the plan's order.
	i := slices.IndexFunc(s.view.Plan.Constraints, func(c pool.Constraint) bool { return c.Constraint == name })
	if i < 0 {
		fail(w, http.StatusNotFound, fmt.Errorf("the pool has no constraint %s", name))
		return
	}
	profile := ConstraintDetail{ConstraintTotal: s.status.Constraints[i]}
	profile.Coverage = coverageOf(slices.DeleteFunc(slices.Clone(s.status.Problems), func(p finding.Problem) bool {
		return !p.IsGap() && p.Subject != name.Subject()
	}))
	documents, err := a.policies.read(r.Context(), s.view.PoliciesDigest)
	if err == nil {
		profile.describe(documents)
		err = a.countObjects(r.Context(), &profile, s, s.view.Plan.Constraints[i])
	}
	if err != nil {
		notReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, profile)
}

func (p *ConstraintDetail) describe(documents []manifest.Document) {
	var own, template map[string]string
	for _, d := range documents {
		switch role := policy.RoleOf(d.Object.GroupVersionKind().GroupKind()); {
		case role == policy.RoleTemplate && strings.EqualFold(d.Object.GetName(), p.Kind):
			template = d.Object.GetAnnotations()
		case role == policy.RoleConstraint && d.Object.GetKind() == p.Kind && d.Object.GetName() == p.Name:
			own, p.Origin = d.Object.GetAnnotations(), d.Location()
			p.Spec, _ = json.Marshal(d.Object.Object["spec"])
		}
	}
	p.Title = cmp.Or(own[titleAnnotation], template[titleAnnotation])
	p.Description = cmp.Or(own[descriptionAnnotation], template[descriptionAnnotation])
}

func (a *API) countObjects(ctx context.Context, p *ConstraintDetail, s snapshot, c pool.Constraint) error {
	kinds := slices.Collect(maps.Keys(selectedKinds(s.view.Plan, Filter{})))
	posted, err := a.ledger.Costs(ctx, s.view.Incarnation)
	if err == nil {
		p.Failing, err = a.ledger.CountViolatingObjects(ctx, s.view.Incarnation, c.Key, kinds)
	}
	if sum, known := sumCosts(posted, c.Key); known && !c.Blocked {
		p.Cost = &sum
		if s.changes.costsAreCurrent(c.Key, time.Now()) && sum.Passing+sum.Failing == sum.Matched {
			p.Passing = &sum.Passing
		}
	}
	return err
}

func sumCosts(posted []string, key string) (sum pool.Cost, known bool) {
	for _, text := range posted {
		var costs pool.Costs
		err := json.Unmarshal([]byte(text), &costs)
		cost, told := costs[key]
		if err != nil || !told {
			return sum, false
		}
		sum = sum.Add(cost)
	}
	return sum, len(posted) > 0
}
