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

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// The annotations that describe a policy in Gatekeeper's policy library.
const (
	titleAnnotation       = "metadata.gatekeeper.sh/title"
	descriptionAnnotation = "description"
)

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
	s := a.readSnapshot(r.Context())
	if !s.sealed {
		writeNotReady(w, s, nil)
		return
	}
	name := finding.Constraint{Kind: r.PathValue("kind"), Name: r.PathValue("name")}
	// The status lists constraints in the plan's order, so one index serves both.
	i := slices.IndexFunc(s.view.Plan.Constraints, func(c pool.Constraint) bool { return c.Constraint == name })
	if i < 0 {
		writeError(w, http.StatusNotFound, fmt.Errorf("the pool has no constraint %s", name))
		return
	}
	isOtherNote := func(p finding.Problem) bool { return !p.IsGap() && p.Subject != name.Subject() }
	detail := api.ConstraintDetail{ConstraintTotal: s.status.Constraints[i]}
	detail.Complete = s.status.Complete
	detail.Problems = slices.DeleteFunc(slices.Clone(s.status.Problems), isOtherNote)
	documents, err := a.policies.read(r.Context(), s.view.PoliciesDigest)
	if err == nil {
		addDefinition(&detail, documents)
		err = a.addCounts(r.Context(), &detail, s, s.view.Plan.Constraints[i])
	}
	if err != nil {
		writeNotReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, detail)
}

func addDefinition(detail *api.ConstraintDetail, documents []manifest.Document) {
	var own, template map[string]string
	var policyName string
	for _, d := range documents {
		switch role := policy.RoleOf(d.Object.GroupVersionKind().GroupKind()); {
		case role == policy.RoleTemplate && strings.EqualFold(d.Object.GetName(), detail.Kind):
			template = d.Object.GetAnnotations()
		case role.IsConstraint() && d.Object.GetKind() == detail.Kind && d.Object.GetName() == detail.Name:
			own = d.Object.GetAnnotations()
			detail.Origin = d.Location()
			detail.Spec, _ = json.Marshal(d.Object.Object["spec"])
			policyName = vap.PolicyName(d.Object)
		}
	}
	for _, d := range documents {
		if d.Object.GetName() == policyName && policy.RoleOf(d.Object.GroupVersionKind().GroupKind()) == policy.RoleAdmissionPolicy {
			template = d.Object.GetAnnotations()
			detail.PolicySpec, _ = json.Marshal(d.Object.Object["spec"])
		}
	}
	detail.Title = cmp.Or(own[titleAnnotation], template[titleAnnotation])
	detail.Description = cmp.Or(own[descriptionAnnotation], template[descriptionAnnotation])
}

func (a *API) addCounts(ctx context.Context, detail *api.ConstraintDetail, s snapshot, c pool.Constraint) error {
	kinds := slices.Collect(maps.Keys(search.AuditedKinds(s.view.Plan)))
	posted, err := a.config.Ledger.Costs(ctx, s.view.Incarnation)
	if err == nil {
		detail.Failing, err = a.config.Ledger.CountViolatingObjects(ctx, s.view.Incarnation, c.Key, kinds)
	}
	if sum, known := sumCosts(posted, c.Key); known && !c.Blocked {
		detail.Cost = &sum
		if s.changes.costsAreCurrent(c.Key, time.Now()) {
			detail.Passing = &sum.Passing
		}
	}
	return err
}

// sumCosts adds up what the workers have posted. The sum is known only if every worker has reported on the constraint.
func sumCosts(posted []string, key string) (sum pool.Cost, known bool) {
	for _, text := range posted {
		var costs pool.Costs
		err := json.Unmarshal([]byte(text), &costs)
		cost, reported := costs[key]
		if err != nil || !reported {
			return sum, false
		}
		sum = sum.Add(cost)
	}
	return sum, len(posted) > 0
}
