package push

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// policyState is what a pusher knows of the policies in its OPA.
type policyState struct {
	// owned is the record's.
	owned map[string]bool
	// set is what was last compared with the OPA, at a time.
	set        *replication.PolicySet
	comparedAt time.Time
	complete   bool
	// accepted holds the last text that the OPA took for each ID. It outlives a restart of the OPA.
	accepted map[string]string
	// results holds OPA's word on each current text: nil if it took it.
	results map[string]policyResult
	// absent holds the IDs of the policies of which the OPA has no version.
	absent []string
}

type policyResult struct {
	text    string
	loadErr *replication.LoadError
}

func (s *policyState) reset(owned map[string]bool) { s.owned, s.set = owned, nil }

func claimOp(id string) replication.Op {
	return replication.Op{Verb: replication.Create, Path: recordPath("policies", id), Value: replication.Literal(true)}
}

// pushPolicies compares and repairs, since a policy's PUT cannot be fenced.
func (p *pusher) pushPolicies(ctx context.Context, content *replication.Content) error {
	l := &p.policies
	wanted := map[string]bool{}
	var claims []replication.Op
	for _, policy := range content.Policies.All {
		if wanted[policy.ID] = true; !l.owned[policy.ID] {
			claims = append(claims, claimOp(policy.ID))
		}
	}
	var unwanted []string
	for id := range l.owned {
		if !wanted[id] && content.KnownAbsent(replication.PolicySourceID(id)) {
			unwanted = append(unwanted, id)
		}
	}
	l.absent = slices.DeleteFunc(l.absent, func(id string) bool { return !wanted[id] })
	if len(wanted)+len(unwanted) == 0 || (l.set == content.Policies && l.complete == content.Complete() && time.Since(l.comparedAt) < resyncInterval) {
		return nil
	}
	// A policy is claimed before it is written, so that none is ever left without an
	// owner. With no claims, this still shows that the OPA is ours to write to.
	if l.set != content.Policies {
		if err := p.patch(ctx, claims, 0); err != nil {
			return err
		}
	}
	for id := range wanted {
		l.owned[id] = true
	}

	r := policySync{pusher: p, present: map[string]string{}, results: map[string]policyResult{}, renamed: map[string]bool{}}
	if err := r.run(ctx, content.Policies, unwanted); err != nil {
		return err
	}
	var releases []replication.Op
	unwanted = slices.DeleteFunc(unwanted, func(id string) bool { return r.present[id] != "" })
	for _, id := range unwanted {
		releases = append(releases, replication.Op{Verb: replication.Remove, Path: recordPath("policies", id)})
	}
	if len(releases) > 0 {
		if err := p.patch(ctx, releases, 0); err != nil {
			return err
		}
	}
	for _, id := range unwanted {
		delete(l.owned, id)
		delete(l.accepted, id)
	}
	l.absent = slices.DeleteFunc(slices.Collect(maps.Keys(r.results)), func(id string) bool { return r.present[id] != "" })
	l.set, l.complete, l.comparedAt, l.results = content.Policies, content.Complete(), time.Now(), r.results
	return nil
}

// policySync is one comparison of the policies with the OPA's.
type policySync struct {
	*pusher
	// present holds the texts in the OPA, by ID.
	present map[string]string
	results map[string]policyResult
	// renamed holds the old IDs of the renames that were tried. A second try would count as progress for ever.
	renamed map[string]bool
	// progress means that the OPA has changed, so that what it refused may pass now.
	progress bool
}

func (s *policySync) run(ctx context.Context, set *replication.PolicySet, unwanted []string) error {
	type listed struct {
		ID  string `json:"id"`
		Raw string `json:"raw"`
	}
	found, err := get[[]listed](ctx, s.client, "/policies")
	if err != nil {
		return err
	}
	for i := 0; found != nil && i < len(*found); i++ {
		s.present[(*found)[i].ID] = (*found)[i].Raw
	}
	// An empty OPA would take a broken provider, and then refuse its callers. So the
	// versions that are known to go together come first.
	for s.progress = true; s.progress; {
		s.progress = false
		for _, policy := range set.All {
			if s.present[policy.ID] != "" || policy.Served == nil {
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

// load tries the current version. Failing that, it makes sure that some good one serves.
func (s *policySync) load(ctx context.Context, policy replication.Policy) error {
	if policy.Current != nil {
		loadErr, err := s.putCurrent(ctx, policy)
		if s.results[policy.ID] = (policyResult{text: policy.Current.Text, loadErr: loadErr}); err != nil || loadErr == nil {
			return err
		}
	}
	var err error
	if earlier := s.policies.accepted[policy.ID]; s.present[policy.ID] == "" && earlier != "" {
		_, err = s.send(ctx, http.MethodPut, policy.ID, earlier)
	}
	if err == nil && s.present[policy.ID] == "" && policy.SelfContained != nil && policy.SelfContained != policy.Current {
		_, err = s.put(ctx, policy.SelfContained)
	}
	return err
}

// putCurrent leaves the verdict to OPA, unless asking would crash it.
func (s *policySync) putCurrent(ctx context.Context, policy replication.Policy) (*replication.LoadError, error) {
	if policy.LoadError.CrashesOPA() {
		return policy.LoadError, nil
	}
	return s.put(ctx, policy.Current)
}

// put sends a module as it is, and if OPA cannot parse that, in the Rego that all can.
func (s *policySync) put(ctx context.Context, module *replication.Module) (*replication.LoadError, error) {
	if held := s.present[module.ID]; held != "" && (held == module.Text || held == module.Portable()) {
		s.policies.accepted[module.ID] = held
		return nil, nil
	}
	loadErr, err := s.send(ctx, http.MethodPut, module.ID, module.Text)
	if loadErr == nil || !slices.ContainsFunc(loadErr.Errors, func(c replication.ErrorDetail) bool { return c.Code == "rego_parse_error" }) {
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

// send returns OPA's refusal apart from a failure to ask.
func (s *policySync) send(ctx context.Context, method, id, text string) (*replication.LoadError, error) {
	if method == http.MethodDelete && s.present[id] == "" {
		return nil, nil
	}
	_, err := s.client.do(ctx, request{method: method, path: "/policies/" + id, body: []byte(text)})
	if loadErr, refused := asAPIError(err, http.StatusBadRequest); refused {
		return loadErr.ForPolicy(id), nil
	}
	if _, absent := asAPIError(err, http.StatusNotFound); err != nil && (!absent || method != http.MethodDelete) {
		return nil, err
	}
	s.progress = s.progress || s.present[id] != text
	if s.present[id] = text; text != "" {
		s.policies.accepted[id] = text
	}
	return nil, nil
}
