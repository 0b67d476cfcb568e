package tracker

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// providerPolicies has constraints that ask about a Thing's value: one directly, and one in two steps, with the inventory.
func providerPolicies(p *testbed.Provider) string {
	const (
		match = "match: {kinds: [{kinds: [Thing]}]}"
		ask   = `ask(value) = answer { answer := external_data({"provider": "p", "keys": [sprintf("%v", [value])]}) }
		`
	)
	return audittest.Policy("Direct", ask+`violation[{"msg": ask(input.review.object.value).errors[_][1]}] { true }`, match) +
		audittest.Policy("Chained", ask+`violation[{"msg": name}] {
			ask(input.review.object.value).responses[_]
			other := data.inventory.namespace[_][_].Thing[name]; other.value == input.review.object.value + 1
			ask(other.value).errors[_] }`, match) +
		audittest.Policy("Own", `violation[{"msg": "own"}] { input.review.object.value == 1 }`, match) + "\n" + p.Manifest("p", 60)
}

func newProviderCompiler(t *testing.T, base *policy.Compiler, p *testbed.Provider) *policy.Compiler {
	compiler := base.Fork()
	var err error
	compiler.Providers, err = externaldata.NewClient(p.CertDir)
	require.NoError(t, err)
	return compiler
}

// settle steps until no call waits. Its clock stands still, so nothing is renewed or retried.
func (h *history) settle(ready loop.Notifier) {
	testbed.Eventually(h.t, func() error {
		for range 20 {
			h.tracker.Renew(time.Time{}, time.Hour, ready)
			h.drain()
			if !slices.ContainsFunc(slices.Collect(maps.Values(h.tracker.external.all)),
				func(l *providerVerdict) bool { return l.session != nil }) {
				return nil
			}
			ready.Wait(h.t.Context(), 100*time.Millisecond)
		}
		return fmt.Errorf("calls still wait: %v", h.tracker.ProviderGaps())
	})
}

func failing(w http.ResponseWriter, _ *http.Request, _ []string) {
	testbed.WriteProviderResponse(w, "down")
}

func TestAnyHistoryWithProvidersEndsInTheFindingsOfAFreshAudit(t *testing.T) {
	var base policy.Compiler
	var variants []policies
	for _, handler := range []testbed.ProviderHandler{testbed.Rejecting("1"), testbed.Rejecting("0", "2"), failing} {
		p := testbed.StartProvider(t, handler)
		variants = append(variants, policies{
			set:    audittest.Compile(t, newProviderCompiler(t, &base, p), providerPolicies(p), false),
			oracle: audittest.Compile(t, newProviderCompiler(t, &base, p), providerPolicies(p), true),
		})
	}
	found, ready := 0, loop.NewNotifier()
	for seed := range uint64(40) {
		h := newHistory(t, seed)
		h.policies = variants[seed%3]
		for range 60 {
			h.tracker.Renew(time.Now().Add(time.Duration(h.random.IntN(2))*time.Hour), time.Hour, ready)
			h.act(variants)
		}
		h.policies = variants[seed%2]
		h.setRules(notHeld)
		h.list()
		h.settle(ready)
		require.ElementsMatch(t, h.freshLines(), h.storedLines(), "seed %d", seed)
		require.Empty(t, h.tracker.ProviderGaps(), "seed %d", seed)
		found += len(h.storedLines())

		for key := range h.objects {
			h.tracker.Observe(h.put(audittest.Things(), key, ""), time.Now())
		}
		h.drain()
		require.Empty(t, h.tracker.external.all, "seed %d", seed)
		require.Zero(t, h.tracker.RenewAt())
	}
	require.Greater(t, found, 50)
}

func TestAVerdictIsRenewedAndSurvivesAFailure(t *testing.T) {
	p, h, ready := testbed.StartProvider(t, testbed.Rejecting("7")), newHistory(t, 0), loop.NewNotifier()
	options := policy.DefaultOptions()
	options.ExternalDataTTL = 0
	var err error
	h.set, err = newProviderCompiler(t, &h.compiler, p).Compile(t.Context(), audittest.Documents(t, providerPolicies(p)), options)
	require.NoError(t, err)
	h.setRules(notHeld)
	direct := h.set.Constraints[1].Key
	renew := func() {
		h.tracker.Renew(h.tracker.RenewAt().Add(time.Minute), time.Hour, ready)
		h.drain()
	}

	h.tracker.Observe(h.putThing("n", "a", 7), time.Now())
	h.drain()
	require.Equal(t, finding.InProgress, h.tracker.ProviderGaps()[direct].Code)
	require.True(t, h.tracker.Evaluated(), "other constraints do not wait")
	h.settle(ready)
	require.Equal(t, []string{"direct n/a unsigned"}, h.storedLines())

	p.Handle(failing)
	renew()
	require.Empty(t, h.tracker.ProviderGaps(), "a renewal is no gap")
	h.settle(ready)
	require.Equal(t, finding.ProviderFailed, h.tracker.ProviderGaps()[direct].Code)
	require.Equal(t, []string{"direct n/a unsigned"}, h.storedLines())

	p.Handle(testbed.Rejecting())
	testbed.Eventually(t, func() error {
		renew()
		if h.settle(ready); len(h.tracker.ProviderGaps()) > 0 {
			return fmt.Errorf("the gaps are %v", h.tracker.ProviderGaps())
		}
		return nil
	})
	require.Empty(t, h.stored[object.Key{Namespace: "n", Name: "a"}])
}
