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

func (a *API) serveConstraint(w http.ResponseWriter, r *http.Request) {
	s := a.readStatus(r.Context())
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
	if err := a.describe(r.Context(), &detail, s, s.view.Plan.Constraints[i]); err != nil {
		writeNotReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, detail)
}

func (a *API) describe(ctx context.Context, detail *api.ConstraintDetail, s snapshot, c pool.Constraint) error {
	policies, err := a.config.Policies.Policies(ctx, s.view)
	if err != nil {
		return err
	}
	addDefinition(detail, policies.Documents)
	triage, err := a.config.Policies.Triage(ctx, s.view)
	if err != nil {
		return err
	}
	if detail.Guidance = triage.Guidance[c.Constraint]; s.viewer == nil {
		return a.addCounts(ctx, detail, s, c)
	}
	// A match and parameters may name other teams' namespaces, and the workers count the whole cluster.
	detail.Origin, detail.Spec, detail.PolicySpec = "", nil, nil
	found, err := a.search(ctx, api.Filter{Constraints: []string{c.String()}})
	if found.Matches != nil && err == nil {
		detail.Failing = found.CountObjects()
	}
	return err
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
