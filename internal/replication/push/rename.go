package push

import (
	"context"
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// remove deletes a policy. If a new policy cannot load because it has the same default rules, as after a
// key is renamed, remove loads that first, so that no decision is made with neither.
func (s *policySync) remove(ctx context.Context, id string, set *replication.PolicySet) error {
	removals := []string{id}
	for _, policy := range set.All {
		if !s.isPresent(id) || s.isPresent(policy.ID) || policy.Served == nil || s.renamed[id] {
			continue
		}
		plan := set.PlanRename(id, s.present[id], policy.Served)
		if plan == nil {
			continue
		}
		s.renamed[id] = true
		if err := s.rename(ctx, plan, policy.Served); err != nil {
			return err
		}
		for _, m := range slices.Backward(plan.Copies) {
			removals = append(removals, m.ID)
		}
	}
	for _, id := range removals {
		if _, err := s.send(ctx, http.MethodDelete, id, ""); err != nil {
			return err
		}
	}
	return nil
}

// rename stops at the first policy that OPA rejects. It claims the copies, so that a later sync removes any that are left.
func (s *policySync) rename(ctx context.Context, plan *replication.RenamePlan, next *replication.Module) error {
	var claims []replication.Op
	for _, m := range plan.Copies {
		claims = append(claims, claimOp(m.ID))
	}
	if err := s.patch(ctx, 0, claims...); err != nil {
		return err
	}
	for _, m := range plan.Copies {
		s.policies.owned[m.ID] = true
	}
	for _, m := range slices.Concat(plan.Copies, []*replication.Module{plan.Interim, next}) {
		if loadErr, err := s.put(ctx, m); loadErr != nil || err != nil {
			return err
		}
	}
	return nil
}
