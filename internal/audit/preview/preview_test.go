package preview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const onThings = "match: {kinds: [{kinds: [Thing]}]}"

// forbid returns a policy that Things with one value violate.
func forbid(kind string, value int) string {
	return audittest.Policy(kind, `violation[{"msg": "forbidden"}] { input.review.object.value == input.parameters.value }`,
		fmt.Sprintf("%s, parameters: {value: %d}", onThings, value))
}

// testPool is a pool with a real ledger and one worker. Its Things are a/zero, a/one, b/one and b/own, with those values.
type testPool struct {
	t          *testing.T
	dispatcher *Dispatcher
	session    *ledger.Session
	plan       pool.Plan
	set        *policy.Set
	// unlistable is a kind whose lists fail.
	unlistable string
	// leaves makes the worker leave the pool instead of running a job.
	leaves bool
}

func newTestPool(t *testing.T, compiler *policy.Compiler, policies string) *testPool {
	l := ledger.NewEmbedded()
	t.Cleanup(l.Close)
	p := &testPool{t: t, set: audittest.Compile(t, compiler, policies, false)}
	p.dispatcher = &Dispatcher{
		Ledger: l, Compiler: compiler, Own: []finding.Object{{Kind: "Thing", Namespace: "b", Name: "own"}},
		Discover: func(context.Context) (object.Catalog, error) {
			return object.Catalog{Resources: []object.Resource{audittest.Things(), object.Namespaces()}}, nil
		},
	}
	state, err := l.Read(t.Context(), ledger.State{}, ledger.ReadOptions{})
	require.NoError(t, err)
	term, err := l.BeginTerm(t.Context(), state, "leader")
	require.NoError(t, err)
	p.session, err = l.Join(t.Context(), state.Incarnation, "worker", 0)
	require.NoError(t, err)
	p.plan = pool.Plan{
		Incarnation: state.Incarnation, EverSealed: true, Shards: []pool.Shard{{Owner: "worker", Epoch: "epoch"}},
		Streams: []pool.Stream{{Resource: audittest.Things(), Audited: true, Epoch: "epoch"}},
	}
	publication, err := p.plan.Publication()
	require.NoError(t, err)
	publication.PoliciesDigest = "digest"
	publication.Policies, err = json.Marshal(pool.Policies{Documents: audittest.Documents(t, policies), Options: policy.DefaultOptions()})
	require.NoError(t, err)
	require.NoError(t, term.Publish(t.Context(), publication))
	return p
}

func (p *testPool) list(_ context.Context, resource object.Resource, mask *fieldmask.Mask, page func([]object.Raw) error) error {
	if resource.Kind.Kind == p.unlistable {
		return errors.New("forbidden")
	}
	objects := []object.Raw{
		audittest.Thing("a", "zero", 0), audittest.Thing("a", "one", 1), audittest.Thing("b", "one", 1), audittest.Thing("b", "own", 1),
	}
	for i, raw := range objects {
		if mask != nil {
			objects[i] = object.NewRaw(raw.Key, mask.AppendPruned(nil, raw.Body))
		}
	}
	return page(objects)
}

// work runs the first job that appears.
func (p *testPool) work(ctx context.Context) error {
	l := p.dispatcher.Ledger
	for loop.Sleep(ctx, 5*time.Millisecond) {
		state, err := l.Read(context.WithoutCancel(ctx), ledger.State{}, ledger.ReadOptions{})
		if err != nil {
			return err
		}
		for _, id := range state.Previews {
			ctx := context.WithoutCancel(ctx)
			if p.leaves {
				return p.session.Leave(ctx)
			}
			encoded, _, err := p.session.PreviewRequest(ctx, id)
			if err != nil {
				return err
			}
			runner := Runner{Worker: "worker", Ledger: l, Incarnation: state.Incarnation, Compiler: p.dispatcher.Compiler, List: p.list}
			result, err := runner.Run(ctx, encoded)
			return errors.Join(err, p.session.SetPreviewResult(ctx, id, result))
		}
	}
	return nil
}

func (p *testPool) preview(proposed string, limit int, deleted ...string) Result {
	ctx, stop := context.WithCancel(p.t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	working.Go(func() { assert.NoError(p.t, p.work(ctx)) })
	proposal := Proposal{Documents: audittest.Documents(p.t, proposed)}
	for _, text := range deleted {
		reference, err := ParseReference(text)
		require.NoError(p.t, err)
		proposal.Delete = append(proposal.Delete, reference)
	}
	require.NoError(p.t, proposal.Validate())
	result, err := p.dispatcher.Preview(ctx, Request{Proposal: proposal, Limit: limit, Timeout: MaxTimeout})
	require.NoError(p.t, err)
	return result
}

// summary lists the affected constraints, the added (+), removed (-), exempted (=) and exempt (~) findings, and the problems.
// It leaves out the gap for the leader, which sends no heartbeats here.
func summary(r Result) string {
	var words []string
	for _, c := range r.Constraints {
		words = append(words, c.Name)
	}
	for i, findings := range [][]finding.Finding{r.Added, r.Removed, r.Exempted, r.Exempt} {
		for _, found := range findings {
			words = append(words, fmt.Sprintf("%c%s/%s", "+-=~"[i], found.Object.Namespace, found.Object.Name))
		}
	}
	for _, problem := range r.Problems {
		if problem.Code != finding.NoLeader {
			words = append(words, fmt.Sprintf("%s:%s(%s)", problem.Severity, problem.Code, problem.Subject))
		}
	}
	return strings.Join(words, " ")
}

func TestPreview(t *testing.T) {
	var compiler policy.Compiler
	current := forbid("Edited", 0) + forbid("Other", 1)
	selecting := strings.Replace(forbid("Edited", 0), "match: {", "match: {namespaceSelector: {matchLabels: {a: b}}, ", 1)
	const config = `
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config},
 spec: {match: [{excludedNamespaces: [b], processes: [audit]}]}}`
	for name, c := range map[string]struct {
		proposed, unlistable, want string
		leaves                     bool
	}{
		"an edit in a whole folder": {proposed: forbid("Edited", 1) + forbid("Other", 1), want: "edited +a/one +b/one -a/zero"},
		"a new constraint":          {proposed: forbid("New", 0), want: "new +a/zero"},
		"no change":                 {proposed: current, want: "note:NoMatch(preview)"},
		"a Config affects all":      {proposed: config, want: "edited other -b/one"},
		"a kind that cannot be listed": {
			proposed: forbid("Edited", 1), unlistable: "Thing", want: "edited gap:ReadFailed(things)",
		},
		"an input that cannot be listed removes nothing": {
			proposed: selecting, unlistable: "Namespace", want: "edited gap:NotEvaluated(Edited/edited) gap:ReadFailed(namespaces)",
		},
		"a broken template removes nothing": {
			proposed: audittest.Policy("Edited", "broken {", onThings),
			want:     "edited gap:PolicyInvalid(ConstraintTemplate/edited) gap:PolicyInvalid(Edited/edited)",
		},
		"a worker that leaves": {proposed: forbid("Edited", 1), leaves: true, want: "edited gap:WorkerFailed(worker worker)"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newTestPool(t, &compiler, current)
			p.unlistable, p.leaves = c.unlistable, c.leaves
			require.Equal(t, c.want, summary(p.preview(c.proposed, DefaultLimit)))
		})
	}
}

func TestDeletionsAndExemptions(t *testing.T) {
	exemption := func(name, namespace string) string {
		return fmt.Sprintf(`
---
{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: %s},
 spec: {constraints: [{kind: Other}], match: {namespaces: [%s]}, reason: later, expiresAt: "2100-01-01T00:00:00Z"}}`, name, namespace)
	}
	const admission = `
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: positive},
 spec: {matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [things]}]},
  validations: [{expression: "object.value > 0"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: bound},
 spec: {policyName: positive, validationActions: [Deny]}}`
	var compiler policy.Compiler
	current := forbid("Edited", 0) + forbid("Other", 1) + exemption("team", "b") + admission
	for _, c := range []struct{ proposed, deleted, want string }{
		{"", "Edited/edited", "edited -a/zero"},
		{"", "constrainttemplate.templates.gatekeeper.sh/edited", "edited -a/zero"},
		{"", "ValidatingAdmissionPolicy/positive", "bound -a/zero"},
		{"", "ValidatingAdmissionPolicyBinding/bound", "bound -a/zero note:PolicyIgnored(ValidatingAdmissionPolicy/positive)"},
		{"", "Other/other", "other -a/one ~b/one"},
		{"", "Exemption/team", "other +b/one"},
		{"", "Editted/edited", "gap:NotFound(Editted/edited) note:NoMatch(preview)"},
		{forbid("New", 0), "Edited/edited", "edited new +a/zero -a/zero"},
		{exemption("team", "a"), "", "other +b/one =a/one"},
		{exemption("more", "a"), "", "other =a/one"},
		{exemption("team", "b"), "", "note:NoMatch(preview)"},
	} {
		result := newTestPool(t, &compiler, current).preview(c.proposed, DefaultLimit, strings.Fields(c.deleted)...)
		got := slices.DeleteFunc(strings.Fields(summary(result)), func(word string) bool { return word == "note:NoMatch(Exemption/team)" })
		require.Equal(t, c.want, strings.Join(got, " "), c)
		require.Equal(t, len(result.Added), result.Totals.Added, c)
		require.False(t, result.Truncated, c)
	}
}

func TestCountsIncludeFindingsBeyondTheLimit(t *testing.T) {
	rated := strings.ReplaceAll(forbid("Edited", 1), "name: edited", "name: edited, annotations: {shardkeeper.io/severity: high}")
	result := newTestPool(t, &policy.Compiler{}, forbid("Edited", 0)).preview(rated, 1)
	require.Equal(t, finding.High, result.Added[0].Severity)
	require.Equal(t, map[string]Counts{"high": {Added: 2, AddedDeny: 2}, finding.None: {Removed: 1}}, result.Severities)
	require.Equal(t, "edited +a/one -a/zero", summary(result))
	require.True(t, result.Truncated)
	require.Equal(t, Counts{Added: 2, AddedDeny: 2, Removed: 1}, result.Totals)
	require.Equal(t, []Namespace{
		{"a", Counts{Added: 1, AddedDeny: 1, Removed: 1}}, {"b", Counts{Added: 1, AddedDeny: 1}},
	}, result.Namespaces)
	require.Equal(t, []WorkerShare{{Worker: "worker", Objects: 3}}, result.Shares)
}

func TestTheRepairOfABrokenConstraintIsComparedWithItsStoredFindings(t *testing.T) {
	p := newTestPool(t, &policy.Compiler{}, audittest.Policy("Edited", "broken {", onThings))
	record := finding.Record{Constraint: p.set.Constraints[0].Key, Digest: "digest"}
	record.Results = []finding.Result{{EnforcementAction: "deny", Message: "forbidden", Details: json.RawMessage("{}")}}
	require.NoError(t, p.session.Commit(t.Context(), p.plan.Claim(p.plan.Slices()[0]), []ledger.Write{
		{Key: object.Key{Namespace: "a", Name: "zero"}, Records: []finding.Record{record}},
		{Key: object.Key{Namespace: "a", Name: "one"}, Records: []finding.Record{record}},
	}))
	require.Equal(t, "edited +b/one -a/zero", summary(p.preview(forbid("Edited", 1), DefaultLimit)))
}

func TestAJobThatCannotBeReadIsAGap(t *testing.T) {
	encoded, err := Runner{Worker: "worker"}.Run(t.Context(), []byte("{"))
	require.NoError(t, err)
	require.True(t, finding.HasGap(decodeWorkerResult("worker", string(encoded)).Problems))
	require.True(t, finding.HasGap(decodeWorkerResult("worker", "{").Problems))
}

func TestValidate(t *testing.T) {
	for want, documents := range map[string][]manifest.Document{
		"no policy to preview":     nil,
		"more than the limit":      make([]manifest.Document, MaxDocuments+1),
		"documents[0]: object is":  make([]manifest.Document, 1),
		"Pod of v1 is no policy":   audittest.Documents(t, "\n{apiVersion: v1, kind: Pod, metadata: {name: a}}"),
		"metadata.name is missing": audittest.Documents(t, "\n{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: A}"),
	} {
		require.ErrorContains(t, Proposal{Documents: documents}.Validate(), want)
	}
	require.ErrorContains(t, Proposal{Delete: []Reference{{Kind: "A"}}}.Validate(), "delete[0]: it needs a kind and a name")
	both := Proposal{Documents: audittest.Documents(t, forbid("A", 0)), Delete: []Reference{{Kind: "a", Name: "a"}}}
	require.ErrorContains(t, both.Validate(), "both among the proposed objects and to be deleted")
}
