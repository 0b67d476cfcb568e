package push

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// claimRetention is how long a deleted policy stays in record.Policies. A write that has timed out, or that an earlier leader has sent,
// may still arrive and bring the policy back, and only a claimed policy is ever removed.
const claimRetention = time.Hour

// policyState is what a pusher knows of the policies in its OPA.
type policyState struct {
	// owned is a copy of record.Policies.
	owned map[string]bool
	// deletedAt holds the time at which this pusher first saw the OPA without each owned policy that has been deleted.
	deletedAt map[string]time.Time
	// set was compared with the OPA at comparedAt, and complete says whether all sources had been read then.
	set        *replication.PolicySet
	comparedAt time.Time
	complete   bool
	// accepted holds the last text that the OPA took for each ID, to load again if it restarts.
	accepted map[string]string
	results  map[string]policyResult
	// absent holds the IDs of the policies of which the OPA has no version.
	absent []string
}

// policyResult is OPA's answer to a policy's current text. loadErr is nil if it took it.
type policyResult struct {
	text    string
	loadErr *replication.LoadError
}

// claimOp adds a policy to record.Policies.
func claimOp(id string) replication.Op {
	return replication.Op{Verb: replication.Create, Path: recordPath("policies", id), Value: replication.Literal(true)}
}

// pushPolicies compares the OPA's policies with ours and repairs them, after each change and every resyncInterval.
func (p *pusher) pushPolicies(ctx context.Context, content *replication.Content) error {
	state := &p.policies
	wanted := map[string]bool{}
	var claims []replication.Op
	for _, policy := range content.Policies.All {
		wanted[policy.ID] = true
		delete(state.deletedAt, policy.ID)
		if !state.owned[policy.ID] {
			claims = append(claims, claimOp(policy.ID))
		}
	}
	var unwanted []string
	for id := range state.owned {
		if !wanted[id] && content.KnownAbsent(replication.PolicySourceID(id)) {
			unwanted = append(unwanted, id)
		}
	}
	state.absent = slices.DeleteFunc(state.absent, func(id string) bool { return !wanted[id] })
	upToDate := state.set == content.Policies && state.complete == content.Complete() && p.clock.Since(state.comparedAt) < resyncInterval
	if upToDate || len(wanted)+len(unwanted) == 0 {
		return nil
	}
	// A policy is claimed before it is written, so that a later pusher can always remove it.
	// Even with no claims, the patch checks that no other pusher has taken over.
	if state.set != content.Policies {
		if err := p.patch(ctx, 0, claims...); err != nil {
			return err
		}
	}
	maps.Copy(state.owned, wanted)

	s := policySync{pusher: p, present: map[string]string{}, results: map[string]policyResult{}, renamed: map[string]bool{}}
	if err := s.run(ctx, content.Policies, unwanted); err != nil {
		return err
	}
	if err := p.release(ctx, slices.DeleteFunc(unwanted, s.isPresent)); err != nil {
		return err
	}
	state.results = s.results
	state.absent = slices.DeleteFunc(slices.Collect(maps.Keys(s.results)), s.isPresent)
	state.set, state.complete, state.comparedAt = content.Policies, content.Complete(), p.clock.Now()
	return nil
}

// release takes the deleted policies that the OPA no longer has, and removes them from record.Policies after claimRetention.
func (p *pusher) release(ctx context.Context, ids []string) error {
	state, deletedAt := &p.policies, map[string]time.Time{}
	var expired []string
	var ops []replication.Op
	for _, id := range ids {
		delete(state.accepted, id)
		if deletedAt[id] = cmp.Or(state.deletedAt[id], p.clock.Now()); p.clock.Since(deletedAt[id]) >= claimRetention {
			expired = append(expired, id)
			ops = append(ops, replication.Op{Verb: replication.Remove, Path: recordPath("policies", id)})
		}
	}
	state.deletedAt = deletedAt
	if len(ops) == 0 {
		return nil
	}
	if err := p.patch(ctx, 0, ops...); err != nil {
		return err
	}
	for _, id := range expired {
		delete(state.owned, id)
	}
	return nil
}

// policySync is one comparison and repair of an OPA's policies.
type policySync struct {
	*pusher
	// present holds the texts in the OPA, by ID.
	present map[string]string
	results map[string]policyResult
	// renamed holds the old IDs of the renames that were tried. Repeating one would count as progress for ever.
	renamed map[string]bool
	// progress means that a write has changed the OPA, so what it rejected earlier may pass now.
	progress bool
}

func (s *policySync) isPresent(id string) bool { return s.present[id] != "" }

func (s *policySync) run(ctx context.Context, set *replication.PolicySet, unwanted []string) error {
	type listed struct {
		ID  string `json:"id"`
		Raw string `json:"raw"`
	}
	found, err := get[[]listed](ctx, s.client, "/policies")
	if err != nil {
		return err
	}
	for _, policy := range found {
		s.present[policy.ID] = policy.Raw
	}
	// An empty OPA would accept a broken version of a function, and then reject its callers. So the
	// versions that are known to compile together go first.
	for s.progress = true; s.progress; {
		s.progress = false
		for _, policy := range set.All {
			if s.isPresent(policy.ID) || policy.Served == nil {
				continue
			}
			if _, err := s.put(ctx, policy.Served); err != nil {
				return err
			}
		}
	}
	for s.progress = true; s.progress; {
		s.progress = false
		for _, policy := range set.All {
			if err := s.load(ctx, policy); err != nil {
				return err
			}
		}
		for _, id := range unwanted {
			if err := s.remove(ctx, id, set); err != nil {
				return err
			}
		}
	}
	return nil
}

// load tries the current version, even if our compiler rejects it, since the OPA may have what it needs.
// If that fails and the OPA has no version, it tries the earlier ones.
func (s *policySync) load(ctx context.Context, policy replication.Policy) (err error) {
	if policy.Current != nil {
		loadErr := policy.LoadError
		if !loadErr.CrashesOPA() {
			loadErr, err = s.put(ctx, policy.Current)
		}
		s.results[policy.ID] = policyResult{text: policy.Current.Text, loadErr: loadErr}
		if err != nil || loadErr == nil {
			return err
		}
	}
	if earlier := s.policies.accepted[policy.ID]; !s.isPresent(policy.ID) && earlier != "" {
		_, err = s.send(ctx, http.MethodPut, policy.ID, earlier)
	}
	if err == nil && !s.isPresent(policy.ID) && policy.SelfContained != nil && policy.SelfContained != policy.Current {
		_, err = s.put(ctx, policy.SelfContained)
	}
	return err
}

// put sends a module as it is written. If OPA cannot parse that, it sends the Portable form.
func (s *policySync) put(ctx context.Context, module *replication.Module) (*replication.LoadError, error) {
	if held := s.present[module.ID]; held != "" && (held == module.Text || held == module.Portable()) {
		s.policies.accepted[module.ID] = held
		return nil, nil
	}
	loadErr, err := s.send(ctx, http.MethodPut, module.ID, module.Text)
	if !loadErr.HasCode("rego_parse_error") {
		return loadErr, err
	}
	portable := module.Portable()
	if portable == "" {
		return loadErr, nil
	}
	if loadErr, err = s.send(ctx, http.MethodPut, module.ID, portable); loadErr != nil {
		loadErr.Message += "; lines are those of the policy as converted to this OPA's version of Rego"
	}
	return loadErr, err
}

// send puts or deletes a policy. A LoadError means that OPA rejected that, and an error that the request failed.
func (s *policySync) send(ctx context.Context, method, id, text string) (*replication.LoadError, error) {
	if method == http.MethodDelete && !s.isPresent(id) {
		return nil, nil
	}
	_, err := s.client.do(ctx, request{method: method, path: "/policies/" + id, body: []byte(text)})
	if rejected := apiErrorWith(http.StatusBadRequest, err); rejected != nil {
		return rejected.ForPolicy(id), nil
	}
	alreadyDeleted := method == http.MethodDelete && apiErrorWith(http.StatusNotFound, err) != nil
	if err != nil && !alreadyDeleted {
		return nil, err
	}
	s.progress = s.progress || s.present[id] != text
	s.present[id] = text
	if text != "" {
		s.policies.accepted[id] = text
	}
	return nil, nil
}
