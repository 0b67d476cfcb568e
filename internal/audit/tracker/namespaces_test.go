package tracker

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const tiered = `{"metadata":{"name":"n","labels":{"tier":"t1"}}}`

func newSelectingHistory(t *testing.T) *history {
	h := newHistory(t, 0)
	h.setPolicies(audittest.Policy("Selected", `violation[{"msg": "selected"}] { true }`,
		"match: {namespaceSelector: {matchLabels: {tier: t1}}}"))
	return h
}

func TestANamespaceThatTheReferenceDataLacksIsFetched(t *testing.T) {
	h, key := newHistory(t, 0), object.Key{Name: "n"}
	h.namespaces[key] = object.NewRaw(key, []byte(`{"metadata":{"labels":{"tier":"new"}}}`))
	h.setPolicies(audittest.Policy("Tier", `violation[{"msg": input.review.namespaceObject.metadata.labels.tier}] { true }`, ""))
	h.tracker.Observe(h.putThing("n", "a", 0), time.Now())
	h.drain()
	require.Equal(t, []string{"tier n/a new"}, h.storedLines())
}

func TestAFetchedNamespaceIsMatchedBySelectors(t *testing.T) {
	h, key := newSelectingHistory(t), object.Key{Name: "n"}
	h.namespaces[key] = object.NewRaw(key, []byte(tiered))
	h.tracker.Observe(h.putThing("n", "a", 0), time.Now())
	h.drain()
	require.Equal(t, []string{"selected n/a selected"}, h.storedLines())
}

func TestOnlyAnObjectThatHasOutlivedItsNamespaceIsEvaluatedWithoutIt(t *testing.T) {
	h := newSelectingHistory(t)
	h.put(object.Namespaces(), object.Key{Name: "n"}, tiered)
	h.tracker.Observe(h.putThing("n", "deleted", 0), time.Now())
	h.tracker.Observe(h.putThing("n", "orphan", 0), time.Now())
	h.drain()

	deletion := h.put(audittest.Things(), object.Key{Namespace: "n", Name: "deleted"}, "")
	h.put(object.Namespaces(), object.Key{Name: "n"}, "")
	for h.tracker.Busy() {
		h.step()
	}
	orphan := "selected n/orphan unable to match constraints: error matching the requested object: " +
		"orphan :failed to run Match criteria: namespace selector for namespace-scoped object but missing Namespace"
	require.ElementsMatch(t, []string{"selected n/deleted selected", orphan}, h.storedLines())
	require.False(t, h.tracker.Oldest().IsZero(), "the stream is known to be behind")

	h.tracker.Observe(deletion, time.Now())
	h.drain()
	require.Equal(t, []string{orphan}, h.storedLines())
	require.True(t, h.tracker.Oldest().IsZero())
}

// recreating creates the Namespace just before its objects are listed.
type recreating struct{ *history }

func (r recreating) Objects(ctx context.Context, namespace string) (map[object.Key]bool, error) {
	key := object.Key{Name: namespace}
	r.namespaces[key] = object.NewRaw(key, []byte(tiered))
	return r.history.Objects(ctx, namespace)
}

func TestAnObjectInANamespaceThatIsCreatedAgainIsNoOrphan(t *testing.T) {
	h := newSelectingHistory(t)
	h.tracker.live = recreating{h}
	h.tracker.Observe(h.putThing("n", "a", 0), time.Now())
	h.drain()
	require.Equal(t, []string{"selected n/a selected"}, h.storedLines())
}
