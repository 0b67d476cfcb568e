package push

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// loaded is what a pusher knows of the policies in its OPA.
type loaded struct {
	// owned is the record's.
	owned map[string]bool
	// set is what was last compared with the OPA, at a time.
	set        *replication.PolicySet
	comparedAt time.Time
	whole      bool
	// accepted holds the last text that the OPA took for each ID. It outlives a restart of the OPA.
	accepted map[string]string
	// verdicts holds OPA's word on each current text: nil if it took it.
	verdicts map[string]verdict
	// absent holds the IDs of the policies of which the OPA has no version.
	absent []string
}

type verdict struct {
	text  string
	fault *replication.Fault
}

func (l *loaded) adopt(owned map[string]bool) { l.owned, l.set = owned, nil }

func claim(id string) replication.Op {
	return replication.Op{Verb: replication.Create, Path: recordPath("policies", id), Value: replication.Literal(true)}
}

// pushPolicies compares and repairs, since a policy's PUT cannot be fenced.
func (p *pusher) pushPolicies(ctx context.Context, content *replication.Content) error {
	l := &p.policies
	wanted := map[string]bool{}
	var claims []replication.Op
	for _, policy := range content.Policies.All {
		if wanted[policy.ID] = true; !l.owned[policy.ID] {
			claims = append(claims, claim(policy.ID))
		}
	}
	var unwanted []string
	for id := range l.owned {
		if !wanted[id] && content.Knows(replication.PolicySourceID(id)) {
			unwanted = append(unwanted, id)
		}
	}
	l.absent = slices.DeleteFunc(l.absent, func(id string) bool { return !wanted[id] })
	if len(wanted)+len(unwanted) == 0 || (l.set == content.Policies && l.whole == content.Whole() && time.Since(l.comparedAt) < repairInterval) {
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

	r := repair{pusher: p, present: map[string]string{}, verdicts: map[string]verdict{}, renamed: map[string]bool{}}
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
	l.absent = slices.DeleteFunc(slices.Collect(maps.Keys(r.verdicts)), func(id string) bool { return r.present[id] != "" })
	l.set, l.whole, l.comparedAt, l.verdicts = content.Policies, content.Whole(), time.Now(), r.verdicts
	return nil
}

// repair is one comparison of the policies with the OPA's.
type repair struct {
	*pusher
	// present holds the texts in the OPA, by ID.
	present  map[string]string
	verdicts map[string]verdict
	// renamed holds the old IDs of the renames that were tried. A second try would count as progress for ever.
	renamed map[string]bool
	// progress means that the OPA has changed, so that what it refused may pass now.
	progress bool
}

func (r *repair) run(ctx context.Context, set *replication.PolicySet, unwanted []string) error {
	type listed struct {
		ID  string `json:"id"`
		Raw string `json:"raw"`
	}
	found, err := get[[]listed](ctx, r.client, "/policies")
	if err != nil {
		return err
	}
	for i := 0; found != nil && i < len(*found); i++ {
		r.present[(*found)[i].ID] = (*found)[i].Raw
	}
	// An empty OPA would take a broken provider, and then refuse its callers. So the
	// versions that are known to go together come first.
	for r.progress = true; r.progress; {
		r.progress = false
		for _, policy := range set.All {
			if r.present[policy.ID] != "" || policy.Served == nil {
				continue
			}
			if _, err := r.put(ctx, policy.Served); err != nil {
				return err
			}
		}
	}
	for r.progress = true; r.progress; {
		r.progress = false
		for _, policy := range set.All {
			if err := r.load(ctx, policy); err != nil {
				return err
			}
		}
		for _, id := range unwanted {
			if err := r.remove(ctx, id, set); err != nil {
				return err
			}
		}
	}
	return nil
}

// load tries the current version. Failing that, it makes sure that some good one serves.
func (r *repair) load(ctx context.Context, policy replication.Policy) error {
	if policy.Current != nil {
		fault, err := r.putCurrent(ctx, policy)
		if r.verdicts[policy.ID] = (verdict{text: policy.Current.Text, fault: fault}); err != nil || fault == nil {
			return err
		}
	}
	var err error
	if earlier := r.policies.accepted[policy.ID]; r.present[policy.ID] == "" && earlier != "" {
		_, err = r.send(ctx, http.MethodPut, policy.ID, earlier)
	}
	if err == nil && r.present[policy.ID] == "" && policy.Cautious != nil && policy.Cautious != policy.Current {
		_, err = r.put(ctx, policy.Cautious)
	}
	return err
}

// putCurrent leaves the verdict to OPA, unless asking would crash it.
func (r *repair) putCurrent(ctx context.Context, policy replication.Policy) (*replication.Fault, error) {
	if policy.Fault.CrashesOPA() {
		return policy.Fault, nil
	}
	return r.put(ctx, policy.Current)
}

// put sends a module as it is, and if OPA cannot parse that, in the Rego that all can.
func (r *repair) put(ctx context.Context, module *replication.Module) (*replication.Fault, error) {
	if held := r.present[module.ID]; held != "" && (held == module.Text || held == module.Portable()) {
		r.policies.accepted[module.ID] = held
		return nil, nil
	}
	fault, err := r.send(ctx, http.MethodPut, module.ID, module.Text)
	if fault == nil || !slices.ContainsFunc(fault.Errors, func(c replication.Cause) bool { return c.Code == "rego_parse_error" }) {
		return fault, err
	}
	portable := module.Portable()
	if portable == "" {
		return fault, nil
	}
	if fault, err = r.send(ctx, http.MethodPut, module.ID, portable); fault != nil {
		fault.Message += "; lines are those of the policy as converted to this OPA's version of Rego"
	}
	return fault, err
}

// send returns OPA's refusal apart from a failure to ask.
func (r *repair) send(ctx context.Context, method, id, text string) (*replication.Fault, error) {
	if method == http.MethodDelete && r.present[id] == "" {
		return nil, nil
	}
	_, err := r.client.do(ctx, request{method: method, path: "/policies/" + id, body: []byte(text)})
	if fault, refused := answered(err, http.StatusBadRequest); refused {
		return fault.Located(id), nil
	}
	if _, absent := answered(err, http.StatusNotFound); err != nil && (!absent || method != http.MethodDelete) {
		return nil, err
	}
	r.progress = r.progress || r.present[id] != text
	if r.present[id] = text; text != "" {
		r.policies.accepted[id] = text
	}
	return nil, nil
}
