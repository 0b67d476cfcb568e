package push

import (
	"context"
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// remove deletes a policy. Where a new one is waiting for its default rules to go, as after
// a rename, it first loads that, so that no decision is made with neither.
func (r *repair) remove(ctx context.Context, id string, set *replication.PolicySet) error {
	removals := []string{id}
	for _, policy := range set.All {
		if r.present[id] == "" || r.present[policy.ID] != "" || policy.Served == nil || r.renamed[id] {
			continue
		}
		rename := set.PlanRename(id, r.present[id], policy.Served)
		if rename == nil {
			continue
		}
		r.renamed[id] = true
		if err := r.rename(ctx, rename, policy.Served); err != nil {
			return err
		}
		for _, m := range slices.Backward(rename.Copies) {
			removals = append(removals, m.ID)
		}
	}
	for _, id := range removals {
		if _, err := r.send(ctx, http.MethodDelete, id, ""); err != nil {
			return err
		}
	}
	return nil
}

// rename stops at OPA's first refusal. It claims the copies, so that a later repair removes any that are left.
func (r *repair) rename(ctx context.Context, rename *replication.Rename, next *replication.Module) error {
	var claims []replication.Op
	for _, m := range rename.Copies {
		claims = append(claims, claim(m.ID))
	}
	if err := r.patch(ctx, claims, 0); err != nil {
		return err
	}
	for _, m := range rename.Copies {
		r.policies.owned[m.ID] = true
	}
	for _, m := range slices.Concat(rename.Copies, []*replication.Module{rename.Interim, next}) {
		if fault, err := r.put(ctx, m); fault != nil || err != nil {
			return err
		}
	}
	return nil
}
