package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// fixture is an API on a ledger in which the test is the leader and the worker.
type fixture struct {
	t       testing.TB
	api     *API
	mux     *http.ServeMux
	term    *ledger.Term
	session *ledger.Session
	plan    pool.Plan
	// policies is the encoded pool.Policies, or nil.
	policies []byte
	// model holds what has been committed, by constraint and object.
	model map[string][]finding.Finding
}

func newFixture(t testing.TB, l *ledger.Ledger) *fixture {
	t.Cleanup(l.Close)
	l.SetHistoryBytes(8 << 20)
	f := &fixture{t: t, mux: http.NewServeMux()}
	namespaces := func(context.Context) (map[object.Key]object.Raw, error) {
		all := map[object.Key]object.Raw{}
		for name, team := range teams() {
			key := object.Key{Name: name}
			all[key] = object.NewRaw(key, fmt.Appendf(nil, `{"metadata":{"labels":{"team":%q}}}`, team))
		}
		return all, nil
	}
	policies := pool.NewPolicyCache(l, namespaces)
	f.api = New(Config{
		Policies: policies, Indexer: search.NewIndexer(l, policies),
		Ledger: l, Namespaces: namespaces, Log: slog.New(slog.DiscardHandler),
		LocalStatus: func() ([]pool.OPAStatus, []finding.Problem) { return nil, nil },
	})
	f.api.Register(f.mux, auth.NewGuard(nil, nil))
	f.begin()
	return f
}

// openRedis returns a ledger in a real Redis.
func openRedis(t testing.TB) (*ledger.Ledger, *testbed.Redis) {
	redis, err := testbed.For(t).StartRedis(t.Context())
	require.NoError(t, err)
	l, err := ledger.Open(ledger.Options{URL: redis.URL(), Pool: "test"})
	require.NoError(t, err)
	return l, redis
}

// newRandomFixture is for tests with many rounds. They use a real Redis, since the embedded ledger interprets Lua in Go,
// which is slow under the race detector. With -short they use the embedded ledger, for a tenth of the rounds.
func newRandomFixture(t *testing.T, fullRounds int) (f *fixture, rounds int) {
	if testing.Short() {
		return newFixture(t, ledger.NewEmbedded()), fullRounds / 10
	}
	l, _ := openRedis(t)
	return newFixture(t, l), fullRounds
}

// teams maps each Namespace to the value of its label "team".
func teams() map[string]string {
	return map[string]string{"a": "red", "a-b": "blue", "ab": "red", "shop": "green"}
}

func (f *fixture) state() ledger.State {
	state, err := f.api.config.Ledger.Read(f.t.Context(), ledger.State{}, ledger.ReadOptions{})
	require.NoError(f.t, err)
	return state
}

// begin starts a first audit, on an empty ledger.
func (f *fixture) begin() {
	state := f.state()
	var err error
	f.term, err = f.api.config.Ledger.BeginTerm(f.t.Context(), state, "leader")
	require.NoError(f.t, err)
	f.session, err = f.api.config.Ledger.Join(f.t.Context(), state.Incarnation, "worker", 0)
	require.NoError(f.t, err)
	f.model = map[string][]finding.Finding{}
	f.plan = pool.Plan{Incarnation: state.Incarnation, Shards: []pool.Shard{{Owner: "worker", Epoch: "epoch"}}}
	for _, kind := range []string{"Pod", "Service", "Namespace"} {
		resource := object.GuessResource(object.Kind{Version: "v1", Kind: kind})
		f.plan.Streams = append(f.plan.Streams, pool.Stream{Resource: resource, Audited: true, Epoch: ledger.NewToken()})
	}
	names := []finding.Constraint{{Kind: "Labels", Name: "owner"}, {Kind: "Labels", Name: "team"}, {Kind: "Images", Name: "owner"}}
	for i, name := range names {
		f.plan.Constraints = append(f.plan.Constraints, pool.Constraint{Constraint: name, Key: fmt.Sprint("key", i)})
	}
	f.publish()
}

func (f *fixture) publish() {
	publication, err := f.plan.Publication()
	require.NoError(f.t, err)
	publication.Replaces = f.state().Revision
	if f.policies != nil {
		publication.Policies, publication.PoliciesDigest = f.policies, string(object.Sum(f.policies))
	}
	require.NoError(f.t, f.term.Publish(f.t.Context(), publication))
}

func (f *fixture) finishFirstAudit() {
	f.plan.EverSealed = true
	f.publish()
}

func recordOf(c pool.Constraint, results []finding.Result) finding.Record {
	record := finding.Record{Constraint: c.Key, Results: results}
	if len(results) > 0 {
		record.Digest = string(object.Sum(fmt.Append(nil, results)))
	}
	return record
}

// commit replaces a constraint's findings on an object.
func (f *fixture) commit(stream *pool.Stream, key object.Key, c pool.Constraint, results ...finding.Result) {
	write := ledger.Write{Key: key, Records: []finding.Record{recordOf(c, results)}}
	require.NoError(f.t, f.session.Commit(f.t.Context(), f.plan.Claim(f.plan.Reader(stream)), []ledger.Write{write}))
	subject := finding.Object{Version: stream.Version, Kind: stream.Kind.Kind, Namespace: key.Namespace, Name: key.Name}
	id := fmt.Sprint(c.Key, subject)
	f.model[id] = nil
	for _, result := range results {
		f.model[id] = append(f.model[id], finding.Finding{Constraint: c.Constraint, Object: subject, Result: result})
	}
}

// commitPod commits findings of the first constraint on a Pod.
func (f *fixture) commitPod(name string, messages ...string) {
	var results []finding.Result
	for _, message := range messages {
		results = append(results, finding.Result{EnforcementAction: finding.Deny, Message: message, Details: json.RawMessage(`{}`)})
	}
	f.commit(&f.plan.Streams[0], object.Key{Namespace: "shop", Name: name}, f.plan.Constraints[0], results...)
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (f *fixture) commitRandom(random *rand.Rand) {
	results := make([]finding.Result, random.IntN(4))
	metadata := finding.NewMetadata(pick(random, nil, map[string]string{"app": "x"}, map[string]string{"app": "y"}),
		rarely(random, "own, inc"))
	for i := range results {
		results[i] = finding.Result{
			EnforcementAction: pick(random, finding.Actions()...),
			Message:           pick(random, "lacks a Label", "ÜBER <b>limit</b>", "two\nlines"),
			Details:           json.RawMessage(pick(random, `{}`, `{"n":1}`)),
			Workload:          pick(random, finding.Workload{}, finding.Workload{Kind: "Deployment", Name: "web"}),
			Error:             random.IntN(4) == 0,
			Metadata:          metadata,
		}
		if results[i].EnforcementAction == finding.Scoped {
			results[i].EnforcementActions = pick(random, []string{finding.Deny}, []string{finding.Deny, finding.Warn})
		}
	}
	key := object.Key{Namespace: pick(random, "", "a", "a-b", "ab"), Name: pick(random, "cart", "Cart:0", "x")}
	stream := &f.plan.Streams[random.IntN(len(f.plan.Streams))]
	if stream.Kind == object.NamespaceKind() {
		key = object.Key{Name: cmp.Or(key.Namespace, "shop")}
	}
	f.commit(stream, key, pick(random, f.plan.Constraints...), results...)
}

// someOf returns no value two times in three, and otherwise one or two.
func someOf(random *rand.Rand, from ...string) []string {
	return pick(random, nil, nil, nil, nil, []string{pick(random, from...)}, []string{pick(random, from...), pick(random, from...)})
}

func rarely(random *rand.Rand, from ...string) string {
	return pick(random, "", "", "", "", "", "", pick(random, from...))
}

func randomFilter(random *rand.Rand) api.Filter {
	return api.Filter{
		Constraints: someOf(random, "owner", "team", "Labels", "Images/owner"), Namespaces: someOf(random, "a", "ab", "shop"),
		Kinds: someOf(random, "Pod", "Namespace"), Actions: someOf(random, finding.Actions()...),
		Workloads:         strings.Fields(rarely(random, "Deployment/web", "Deployment/we", "Pod/x Service/cart")),
		NamespaceSelector: rarely(random, "team=red", "team=blue"), Scope: rarely(random, api.ClusterScope, api.NamespacedScope),
		Error: rarely(random, "true", "false"), OlderThan: rarely(random, "7d"), NewerThan: rarely(random, "7d"),
		Search: pick(random, "", rarely(random, "absent"), "über", "LABEL cart", "a/cart", "service web", "images lines"),
	}
}

// naiveSelects is a slow and obvious implementation of a filter, as docs/api.md describes it.
func naiveSelects(f api.Filter, found finding.Finding) bool {
	c, o := found.Constraint, found.Object
	anyOf := func(wanted []string, has ...string) bool {
		return len(wanted) == 0 || slices.ContainsFunc(wanted, func(value string) bool { return slices.Contains(has, value) })
	}
	is := func(wanted, has string) bool { return wanted == "" || wanted == has }
	namespace, scope := o.Namespace, map[bool]string{true: api.ClusterScope, false: api.NamespacedScope}[o.Namespace == ""]
	if o.Kind == "Namespace" {
		namespace = o.Name
	}
	selected := anyOf(f.Constraints, c.Name, c.Kind, c.String()) && anyOf(f.Namespaces, namespace) && anyOf(f.Kinds, o.Kind) &&
		anyOf(f.Actions, append([]string{found.EnforcementAction}, found.EnforcementActions...)...) &&
		anyOf(f.Workloads, found.WorkloadOrSelf().String()) && is(f.NamespaceSelector, "team="+teams()[namespace]) &&
		is(f.Scope, scope) && is(f.Error, fmt.Sprint(found.Error)) && f.OlderThan == ""
	for word := range strings.FieldsSeq(strings.ToLower(f.Search)) {
		selected = selected && slices.ContainsFunc([]string{c.String(), o.Kind, o.Path(), found.Workload.String(), found.Message},
			func(text string) bool { return strings.Contains(strings.ToLower(text), word) })
	}
	return selected
}

// expected returns what the model has for a filter.
func (f *fixture) expected(filter api.Filter) []finding.Finding {
	all := slices.Concat(slices.Collect(maps.Values(f.model))...)
	return slices.DeleteFunc(all, func(found finding.Finding) bool { return !naiveSelects(filter, found) })
}

func requireSame(t testing.TB, want, got []finding.Finding, context ...any) {
	t.Helper()
	surplus, lacking := finding.Difference(want, got)
	require.Empty(t, surplus, context...)
	require.Empty(t, lacking, context...)
}

func (f *fixture) request(method, target string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	f.mux.ServeHTTP(answer, httptest.NewRequestWithContext(f.t.Context(), method, target, nil))
	return answer
}

// get returns each JSON value in an answer of 200.
func get[Value any](f *fixture, target string) (values []Value) {
	f.t.Helper()
	answer := f.request(http.MethodGet, target)
	require.Equal(f.t, http.StatusOK, answer.Code, answer.Body)
	for decoder := json.NewDecoder(answer.Body); decoder.More(); {
		var value Value
		require.NoError(f.t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}
