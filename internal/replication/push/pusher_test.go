package push

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication/replicationtest"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// fixture is a real OPA, and a Store to push to it. Tests run the pushers' rounds themselves, on a fake clock.
type fixture struct {
	*replicationtest.Store
	t     *testing.T
	opa   *testbed.OPA
	url   *url.URL
	clock *clocktesting.FakePassiveClock
	// afterWrite is called after OPA has handled a pusher's write. If it returns false, the pusher gets a 502.
	afterWrite atomic.Pointer[func(*http.Request) bool]
}

func newFixture(t *testing.T, opaConfig string, opaArgs ...string) *fixture {
	opa, err := testbed.For(t).StartOPA(t.Context(), opaConfig, opaArgs...)
	require.NoError(t, err)
	f := &fixture{Store: replicationtest.NewStore(t), t: t, opa: opa, clock: clocktesting.NewFakePassiveClock(time.Now())}
	proxy := opa.Proxy(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		response := httptest.NewRecorder()
		opa.ServeHTTP(response, r)
		if hook := f.afterWrite.Load(); hook != nil && r.Method != http.MethodGet && r.Method != http.MethodPost && !(*hook)(r) {
			response.Code = http.StatusBadGateway
		}
		w.WriteHeader(response.Code)
		_, _ = response.Body.WriteTo(w)
	})
	t.Cleanup(proxy.Close)
	f.url, err = ParseURL(proxy.URL)
	require.NoError(t, err)
	return f
}

func noToken() (string, error) { return "", nil }

func (f *fixture) newPusher(store *replicationtest.Store) *pusher {
	p := newPusher(f.url, ClientConfig{Token: noToken}, store, loop.NewNotifier(), slog.New(slog.DiscardHandler))
	p.clock = f.clock
	return p
}

func (f *fixture) advance(d time.Duration) { f.clock.SetTime(f.clock.Now().Add(d)) }

func (f *fixture) round(p *pusher) error {
	_, err := p.round(f.t.Context())
	return err
}

func (f *fixture) push(p *pusher) {
	f.t.Helper()
	require.NoError(f.t, f.round(p))
}

func (f *fixture) query(expression string) string {
	var value json.RawMessage
	require.NoError(f.t, f.opa.Query(expression, &value))
	return string(value)
}

// data returns the JSON of all but our record and the rules of a History.
func (f *fixture) data() string { return f.query(`object.remove(data, ["shardkeeper", "lib"])`) }

func (f *fixture) ready() bool { return f.query("data.shardkeeper._push.ready") == "true" }

func (f *fixture) policies() map[string]string {
	var listed []struct{ ID, Raw string }
	require.NoError(f.t, f.opa.Do(http.MethodGet, "/policies", "", &listed))
	texts := map[string]string{}
	for _, policy := range listed {
		texts[policy.ID] = policy.Raw
	}
	return texts
}

func (f *fixture) restartOPA() {
	require.NoError(f.t, f.opa.Restart(f.t.Context()))
	f.advance(pollInterval)
}

func pod(n int) object.Raw { return replicationtest.Object("ns", "pod", n) }

const podN = "data.kubernetes.pods.ns.pod.n"

func TestAfterAnyHistoryAPushedOPAHasWhatAFreshLoadWouldGive(t *testing.T) {
	f := newFixture(t, "")
	history := replicationtest.NewHistory(1)
	random := rand.New(rand.NewPCG(2, 0))
	p := f.newPusher(f.Store)
	for step := range 120 {
		for range 1 + random.IntN(4) {
			history.Step(f.Store)
		}
		switch event := random.IntN(8); {
		case step == 60:
			f.restartOPA()
		case event == 0:
			p = f.newPusher(f.Store)
		case event == 1:
			f.advance(resyncInterval)
		case event == 2:
			// OPA applies a patch and the response is lost. More changes come before the retry.
			f.afterWrite.Store(new(func(r *http.Request) bool { return r.Method != http.MethodPatch }))
			_ = f.round(p)
			f.afterWrite.Store(nil)
			history.Step(f.Store)
		}
		f.push(p)
		require.JSONEq(t, history.Data(), f.data(), "step %d", step)
		require.Equal(t, history.Policies, f.policies(), "step %d", step)
		require.True(t, f.ready() && p.status().Loaded)
	}
}

func TestADeletedPolicyThatALateWriteBringsBackIsRemovedAgain(t *testing.T) {
	f := newFixture(t, "")
	p := f.newPusher(f.Store)
	configMap := replicationtest.ConfigMap("ns", "cm", "k", "package a")
	f.Change(replicationtest.Policies, configMap)
	f.push(p)
	f.Change(replicationtest.Policies, object.Raw{Key: configMap.Key})
	f.push(p)
	require.Empty(t, f.policies())

	for _, next := range []*pusher{p, f.newPusher(f.Store)} {
		require.NoError(t, f.opa.Do(http.MethodPut, "/policies/ns/cm/k", "package a", nil))
		f.advance(resyncInterval)
		f.push(next)
		require.Empty(t, f.policies())
		p = next
	}
	f.advance(claimRetention)
	f.push(p)
	require.JSONEq(t, "{}", f.query("data.shardkeeper._push.policies"))
}

func TestAPusherThatWasReplacedWritesNothing(t *testing.T) {
	f := newFixture(t, "")
	old := f.newPusher(f.Store)
	f.push(old)
	newer := replicationtest.NewStore(t)
	newer.Change(replicationtest.Pods, pod(2))
	f.push(f.newPusher(newer))

	f.Change(replicationtest.Pods, pod(1))
	require.ErrorIs(t, f.round(old), errMarkerChanged)
	require.ErrorIs(t, f.round(old), errOtherWriter)
	f.advance(takeoverDelay)
	f.OnRefresh = func() { f.Build(t.Context(), true) }
	require.ErrorIs(t, f.round(old), errStale)
	require.Equal(t, "2", f.query(podN))

	f.OnRefresh = func() { f.Change(replicationtest.Pods, pod(3)) }
	f.push(old)
	require.Equal(t, "3", f.query(podN), "it takes over once the other is silent and it has caught up")

	f.push(f.newPusher(newer))
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "k", "package stale"))
	require.ErrorIs(t, f.round(old), errMarkerChanged)
	require.Empty(t, f.policies())
}

// Pushers of two releases take over from each other during an upgrade.
func TestTheRecordIsThatOfEarlierReleases(t *testing.T) {
	f := newFixture(t, "")
	f.Change(replicationtest.Pods, pod(1))
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "k", "package a"))
	p := f.newPusher(f.Store)
	f.push(p)
	require.JSONEq(t, `{"format": 1, "marker": {"`+p.marker+`": true}, "policies": {"ns/cm/k": true}, "ready": true,
		"parts": {"objects:/kubernetes/nodes/": "Zmh6rfhivXdsj8GLjp-O", "objects:/kubernetes/pods/": "2jMlFphfOKm9UvRbGzA0"}}`,
		f.query("data.shardkeeper._push"))

	require.NoError(t, f.opa.Do(http.MethodPut, "/data/shardkeeper/_push/format", "2", nil))
	require.ErrorContains(t, f.round(f.newPusher(f.Store)), "from a later release (format 2)")
}

func TestWhatHasNotBeenReadIsNotRemovedAndKeepsANewOPAUnready(t *testing.T) {
	f := newFixture(t, "")
	f.Change(replicationtest.Pods, pod(1))
	f.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm", "k", "1"))
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "k", "package lib"))
	f.push(f.newPusher(f.Store))
	data := f.data()

	p := f.newPusher(replicationtest.NewStore(t, replicationtest.Pods, replicationtest.Data, replicationtest.Policies))
	f.push(p)
	require.JSONEq(t, data, f.data())
	require.Len(t, f.policies(), 1)
	require.True(t, f.ready())

	f.restartOPA()
	f.push(p)
	require.False(t, f.ready())
}

func TestAnOPAKeepsItsOwnVersionOfABrokenKey(t *testing.T) {
	f := newFixture(t, "")
	f.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm", "007", "1", "other", "1"))
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "rules", "k", "package a"))
	f.push(f.newPusher(f.Store))

	restarted := replicationtest.NewStore(t)
	restarted.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm", "007", "a: b: c", "other", "2"))
	restarted.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "rules", "k", "package a\nx := unsafe"))
	p := f.newPusher(restarted)
	f.push(p)
	require.JSONEq(t, `{"007": 1, "other": 2}`, f.query("data.ns.cm"))
	require.Equal(t, map[string]string{"ns/rules/k": "package a"}, f.policies())
	loadErrs, sent := p.result.Load().loadErrors(restarted.Current().ConfigMaps[1])
	require.True(t, sent)
	require.Contains(t, loadErrs[0].String(), "line 2: rego_unsafe_var_error")

	f.restartOPA()
	p = f.newPusher(restarted)
	f.push(p)
	require.False(t, f.ready())
	require.Contains(t, p.status().Error, "it has no version of the data key ns/cm/007 and 1 more")
}

func TestAResourceThatIsTooLargeHoldsUpNothingElse(t *testing.T) {
	f := newFixture(t, "server: {decoding: {max_length: 2000}}")
	for i := range 100 {
		f.Change(replicationtest.Nodes, replicationtest.Object("", fmt.Sprint("node", i), i))
	}
	f.Change(replicationtest.Pods, pod(1))
	p := f.newPusher(f.Store)
	f.push(p)
	require.Equal(t, "1", f.query(podN))
	require.False(t, f.ready())
	require.True(t, p.status().Gap)
	require.Contains(t, p.status().Error, "past OPA's request limit of 2000")

	for i := range 99 {
		f.Change(replicationtest.Nodes, object.Raw{Key: object.Key{Name: fmt.Sprint("node", i)}})
	}
	f.advance(resyncInterval + time.Second)
	f.push(p)
	require.True(t, f.ready())
	require.Empty(t, p.status().Error)
}

func TestWhatSomeoneRemovesFromAnOPAIsLoadedAgain(t *testing.T) {
	f := newFixture(t, "")
	f.Change(replicationtest.Pods, pod(1))
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "k", "package a"))
	p := f.newPusher(f.Store)
	f.push(p)
	for _, path := range []string{"/data/kubernetes", "/policies/ns/cm/k"} {
		require.NoError(t, f.opa.Do(http.MethodDelete, path, "", nil))
	}
	f.advance(resyncInterval)
	f.push(p)
	require.Equal(t, "1", f.query(podN))
	require.Len(t, f.policies(), 1)

	require.NoError(t, f.opa.Do(http.MethodDelete, "/data/kubernetes", "", nil))
	f.Change(replicationtest.Pods, pod(2))
	require.ErrorIs(t, f.round(p), errDataRemoved)
	f.push(p)
	require.JSONEq(t, `{"nodes": {}, "pods": {"ns": {"pod": {"kind": "K", "n": 2}}}}`, f.query("data.kubernetes"))
}

func TestRenamingAKeyNeverChangesADecision(t *testing.T) {
	f := newFixture(t, "")
	// This is Rego v0, so it also has to be converted.
	const text = "package a\ndefault allow = false\nallow { input.ok }"
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "old", text))
	p := f.newPusher(f.Store)
	f.push(p)

	var decisions []string
	f.afterWrite.Store(new(func(*http.Request) bool {
		var decision json.RawMessage
		_ = f.opa.Query("data.a.allow", &decision)
		decisions = append(decisions, string(decision))
		return true
	}))
	f.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "new", text))
	f.push(p)
	require.Equal(t, []string{"false"}, slices.Compact(decisions))
	require.Equal(t, []string{"ns/cm/new"}, slices.Collect(maps.Keys(f.policies())))
}

func TestAProbeChangesNothing(t *testing.T) {
	f := newFixture(t, "")
	probe := Probe{Paths: [][]string{{"kubernetes", "pods"}}, Policies: true}
	require.NoError(t, probe.Run(t.Context(), f.url, ClientConfig{Token: noToken}))
	require.JSONEq(t, "{}", f.query("data"))
	require.Empty(t, f.policies())

	f.afterWrite.Store(new(func(*http.Request) bool { return false }))
	require.ErrorContains(t, probe.Run(t.Context(), f.url, ClientConfig{Token: noToken}), "writing data: OPA answered 502")
}
