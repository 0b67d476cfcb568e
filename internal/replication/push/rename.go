package push

import (
	"context"
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// remove deletes a policy. Where a new one is waiting for its default rules to go, as after
// a rename, it first loads that, so that no decision is made with neither.
func (s *policySync) remove(ctx context.Context, id string, set *replication.PolicySet) error {
	removals := []string{id}
	for _, policy := range set.All {
		if s.present[id] == "" || s.present[policy.ID] != "" || policy.Served == nil || s.renamed[id] {
			continue
		}
		rename := set.PlanRename(id, s.present[id], policy.Served)
		if rename == nil {
			continue
		}
		s.renamed[id] = true
		if err := s.rename(ctx, rename, policy.Served); err != nil {
			return err
		}
		for _, m := range slices.Backward(rename.Copies) {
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

// rename stops at OPA's first refusal. It claims the copies, so that a later repair removes any that are left.
func (s *policySync) rename(ctx context.Context, rename *replication.RenamePlan, next *replication.Module) error {
	var claims []replication.Op
	for _, m := range rename.Copies {
		claims = append(claims, claimOp(m.ID))
	}
	if err := s.patch(ctx, claims, 0); err != nil {
		return err
	}
	for _, m := range rename.Copies {
		s.policies.owned[m.ID] = true
	}
	for _, m := range slices.Concat(rename.Copies, []*replication.Module{rename.Interim, next}) {
		if loadErr, err := s.put(ctx, m); loadErr != nil || err != nil {
			return err
		}
	}
	return nil
}
