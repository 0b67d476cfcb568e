package audit

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func things() object.Resource {
	return object.Resource{Kind: object.Kind{Version: "v1", Kind: "Thing"}, Plural: "things", Namespaced: true, Preferred: true}
}

func rule(kind, rego, spec string) string {
	return fmt.Sprintf(`
{apiVersion: templates.gatekeeper.sh/v1beta1, kind: ConstraintTemplate, metadata: {name: %[1]s},
 spec: {crd: {spec: {names: {kind: %[2]s}}}, targets: [{target: admission.k8s.gatekeeper.sh, rego: %[3]q}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %[2]s, metadata: {name: %[1]s}, spec: {%[4]s}}
---`, strings.ToLower(kind), kind, "package test\n"+rego, spec)
}

func documents(t *testing.T, text string) []manifest.Document {
	t.Helper()
	content := manifest.Read("test", strings.NewReader("---"+text))
	require.NoError(t, content.Err())
	return content.Documents
}

func compile(t *testing.T, compiler *policy.Compiler, text string, options policy.Options) *policy.Set {
	t.Helper()
	set, err := compiler.Compile(t.Context(), documents(t, text), options)
	require.NoError(t, err)
	return set
}

// randomPolicies reads the object, its Namespace and the inventory in every way that a Tracker tells apart.
func randomPolicies(random *rand.Rand) string {
	const kinds = "kinds: [{kinds: [Thing]}]"
	var text string
	for _, candidate := range []string{
		rule("Own", `violation[{"msg": "own"}] { input.review.object.value == input.parameters.value }`,
			fmt.Sprintf("match: {%s}, parameters: {value: %d}", kinds, random.IntN(3))),
		rule("Selected", `violation[{"msg": "selected"}] { true }`, "match: {"+kinds+", namespaceSelector: {matchLabels: {tier: t1}}}"),
		rule("Tier", `violation[{"msg": input.review.namespaceObject.metadata.labels.tier}] { input.review.object.value > 0 }`, "match: {"+kinds+"}"),
		rule("Scan", `violation[{"msg": name}] { data.inventory.namespace[_][_].Thing[name].value == input.review.object.value; name != input.review.name }`,
			"match: {"+kinds+"}"),
		rule("Join", `violation[{"msg": name}] { other := data.inventory.namespace[_][_].Thing[name]; other.value == input.review.object.value + 1 }`, "match: {"+kinds+"}"),
		rule("Subset", `violation[{"msg": name}] {
			other := data.inventory.namespace[input.review.namespace].v1.Thing[name]
			count({n | n := other.value; n > 0} - {input.review.object.value, 1}) == 0 }`, "match: {"+kinds+"}"),
		rule("Lookup", `violation[{"msg": "alone"}] { not data.inventory.namespace[input.review.namespace].v1.Thing.o0 }`, "match: {"+kinds+"}"),
		rule("Branch", `violation[{"msg": "empty"}] { not data.inventory.namespace.n0 }`, "match: {"+kinds+"}"),
		rule("Wide", `violation[{"msg": sprintf("%d", [count(data.inventory.cluster.v1.Namespace)])}] { true }`, "match: {"+kinds+", name: o1}"),
		fmt.Sprintf(`
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config}, spec: {match: [{excludedNamespaces: [n%d], processes: [audit]}]}}
---`, random.IntN(3)),
	} {
		if random.IntN(4) > 0 {
			text += candidate
		}
	}
	return text
}

// history plays a cluster, a worker and storage around one Tracker.
type history struct {
	t        *testing.T
	random   *rand.Rand
	bench    *Executor
	compiler *policy.Compiler
	plain    *policy.Compiler

	objects, namespaces map[object.Key]object.Raw
	set, oracle         *policy.Set
	situation           EvalContext
	tracker             *Tracker
	stored              map[object.Key]map[string]finding.Record
	evaluations         int
}

func newHistory(t *testing.T, seed uint64, compiler *policy.Compiler) *history {
	h := &history{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), bench: NewExecutor(), compiler: compiler, plain: compiler.Fork(),
		set: &policy.Set{}, oracle: &policy.Set{},
		objects: map[object.Key]object.Raw{}, namespaces: map[object.Key]object.Raw{}, stored: map[object.Key]map[string]finding.Record{},
	}
	h.restart()
	return h
}

func (h *history) restart() {
	if h.tracker != nil {
		h.tracker.Close()
	}
	h.tracker = NewTracker(things().Kind, h.bench, h)
	for key, records := range h.stored {
		for _, record := range records {
			h.tracker.Restore(key, record.Constraint, record.Digest)
		}
	}
	h.tracker.Update(h.situation, nil, time.Now())
	h.list()
}

func (h *history) Namespace(_ context.Context, name string) (object.Raw, error) {
	namespace := h.namespaces[object.Key{Name: name}]
	namespace.Name = name
	return namespace, nil
}

func (h *history) Objects(_ context.Context, namespace string) (map[object.Key]bool, error) {
	found := map[object.Key]bool{}
	for key := range h.objects {
		if key.Namespace == namespace {
			found[key] = true
		}
	}
	return found, nil
}

func (h *history) list() {
	h.tracker.BeginList()
	for _, key := range slices.SortedFunc(maps.Keys(h.objects), func(a, b object.Key) int { return strings.Compare(a.String(), b.String()) }) {
		h.tracker.Observe(h.objects[key], time.Now())
	}
	h.tracker.EndList(time.Now())
}

// put changes the cluster and the World. An empty body deletes.
func (h *history) put(resource object.Resource, key object.Key, body string) object.Raw {
	raw, all := object.Raw{Key: key}, h.objects
	if body != "" {
		raw = object.NewRaw(key, []byte(body))
	}
	var err error
	if resource.Kind == object.NamespaceKind() {
		all = h.namespaces
		h.situation.Data, err = h.situation.Data.WithNamespaces([]object.Raw{raw})
		require.NoError(h.t, err)
	}
	if all[key] = raw; raw.Deleted() {
		delete(all, key)
	}
	var invalidations []Invalidation
	h.situation.Data, invalidations, err = h.situation.Data.WithInventory(resource, fieldmask.Everything(), []object.Raw{raw}, nil)
	require.NoError(h.t, err)
	h.tracker.Update(h.situation, invalidations, time.Now())
	return raw
}

func (h *history) putThing(namespace, name string, value int) object.Raw {
	return h.put(things(), object.Key{Namespace: namespace, Name: name},
		fmt.Sprintf(`{"apiVersion":"v1","kind":"Thing","metadata":{"namespace":%q,"name":%q},"value":%d}`, namespace, name, value))
}

func (h *history) adopt(policies string, hold func() Hold) {
	if policies != "" {
		h.set = compile(h.t, h.compiler, policies, policy.DefaultOptions())
		h.oracle = compile(h.t, h.plain, policies, withoutShortcuts())
		require.Empty(h.t, h.set.Problems)
	}
	h.situation.Data = h.situation.Data.WithIndexes(h.set.Constraints, []object.Resource{things()})
	h.situation.Rules, h.situation.Excluded = nil, h.set.AuditExcluded
	for _, c := range h.set.Constraints {
		h.situation.Rules = append(h.situation.Rules, Rule{Constraint: c, Hold: hold()})
	}
	h.tracker.Update(h.situation, nil, time.Now())
}

func never() Hold { return NotHeld }

func (h *history) step() {
	batch, err := h.tracker.Step(h.t.Context())
	require.NoError(h.t, err)
	h.evaluations += batch.Evaluations
	for _, change := range batch.Changes {
		if h.stored[change.Key] == nil {
			h.stored[change.Key] = map[string]finding.Record{}
		}
		for _, record := range change.Records {
			require.NotEqual(h.t, h.stored[change.Key][record.Constraint].Digest, record.Digest, "a write must change something")
			if h.stored[change.Key][record.Constraint] = record; len(record.Results) == 0 {
				delete(h.stored[change.Key], record.Constraint)
			}
		}
	}
}

func (h *history) drain() {
	for h.tracker.Busy() || len(h.tracker.Missing()) > 0 {
		for _, raw := range h.objects {
			h.tracker.Supply(raw, time.Now())
		}
		require.True(h.t, h.tracker.Busy(), "supplied objects must be judged")
		h.step()
	}
}

func (h *history) act() {
	namespace, name := fmt.Sprintf("n%d", h.random.IntN(3)), fmt.Sprintf("o%d", h.random.IntN(3))
	switch h.random.IntN(17) {
	case 0, 1, 2, 3:
		h.tracker.Observe(h.putThing(namespace, name, h.random.IntN(3)), time.Now())
	case 4, 5:
		h.tracker.Observe(h.put(things(), object.Key{Namespace: namespace, Name: name}, ""), time.Now())
	case 6, 7:
		h.put(object.Namespaces(), object.Key{Name: namespace},
			fmt.Sprintf(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q,"labels":{"tier":"t%d"}}}`, namespace, h.random.IntN(2)))
	case 8:
		h.put(object.Namespaces(), object.Key{Name: namespace}, "")
	case 9:
		h.adopt(randomPolicies(h.random), never)
	case 10:
		h.adopt("", func() Hold { return Hold(h.random.IntN(3)) })
	case 11:
		// The watch has lost its place, and missed a deletion.
		h.put(things(), object.Key{Namespace: namespace, Name: name}, "")
		h.list()
	case 12:
		h.restart()
	case 13:
		// The watch is late with a deletion, and may never see that the object was away.
		h.put(things(), object.Key{Namespace: namespace, Name: name}, "")
		h.put(object.Namespaces(), object.Key{Name: namespace}, "")
		h.step()
		h.step()
		if h.random.IntN(2) == 0 {
			h.putThing(namespace, name, h.random.IntN(3))
		}
		h.list()
	default:
		h.step()
	}
}

func (h *history) storedLines() []string {
	names := map[string]string{}
	for _, c := range h.set.Constraints {
		names[c.Key] = c.Name
	}
	var lines []string
	for key, records := range h.stored {
		for _, record := range records {
			for _, result := range record.Results {
				lines = append(lines, fmt.Sprint(names[record.Constraint], " ", key, " ", result.Message))
			}
		}
	}
	return lines
}

func (h *history) freshLines() (lines []string) {
	var documents []manifest.Document
	for _, raw := range slices.Concat(slices.Collect(maps.Values(h.objects)), slices.Collect(maps.Values(h.namespaces))) {
		decoded, err := raw.Decode()
		require.NoError(h.t, err)
		documents = append(documents, manifest.Document{Object: decoded})
	}
	_, err := Files(h.t.Context(), h.oracle, documents, nil, func(findings []finding.Finding, _ Coverage) error {
		for _, f := range findings {
			lines = append(lines, fmt.Sprint(f.Constraint.Name, " ", f.Object.Namespace, "/", f.Object.Name, " ", f.Message))
		}
		return nil
	})
	require.NoError(h.t, err)
	return lines
}

func (h *history) freshMatches() [2]map[string]int {
	matched, failing := map[string]int{}, map[string]int{}
	for key, raw := range h.objects {
		decoded, err := raw.Decode()
		require.NoError(h.t, err)
		for _, c := range h.set.Constraints {
			found := c.Evaluate(h.t.Context(), h.situation.Data.Attach(policy.NewReview(decoded)))
			if h.set.AuditExcluded.MatchNamespaceOf(things().GroupKind(), key) || !found.Matched {
				continue
			}
			if matched[c.Key]++; len(found.Results) > 0 {
				failing[c.Key]++
			}
		}
	}
	return [2]map[string]int{matched, failing}
}

func TestAfterAnyHistoryATrackerHoldsWhatAFreshAuditFinds(t *testing.T) {
	compiler, findings := &policy.Compiler{}, 0
	for seed := range uint64(60) {
		h := newHistory(t, seed, compiler)
		room := []int64{0, 300, bodyCacheBytes}[seed%3]
		h.bench.freeBytes.Store(room)
		h.adopt(randomPolicies(h.random), never)
		for range 20 {
			for range 1 + h.random.IntN(8) {
				h.act()
			}
			h.adopt("", never)
			h.drain()
			require.True(t, h.tracker.Evaluated(), "seed %d", seed)
			require.True(t, h.tracker.Oldest().IsZero(), "seed %d", seed)
			require.Equal(t, len(h.objects), h.tracker.Objects(), "seed %d", seed)
			fresh := h.freshLines()
			require.ElementsMatch(t, fresh, h.storedLines(), "seed %d", seed)
			matched, failing := h.bench.MatchCounts()
			require.Equal(t, h.freshMatches(), [2]map[string]int{matched, failing}, "seed %d", seed)
			findings += len(fresh)
		}
		h.tracker.Close()
		require.Equal(t, room, h.bench.freeBytes.Load(), "seed %d: kept bodies must be given back", seed)
	}
	require.Greater(t, findings, 1000)
}

func TestWorkFollowsChange(t *testing.T) {
	h := newHistory(t, 0, &policy.Compiler{})
	lookup := rule("Lookup", `violation[{"msg": "alone"}] { not data.inventory.namespace[input.review.namespace].v1.Thing.key }`, "")
	h.adopt(lookup+rule("Own", `violation[{"msg": "own"}] { input.review.object.value == 1 }`, ""), never)
	cost := func(change func()) int {
		h.evaluations = 0
		change()
		h.drain()
		return h.evaluations
	}
	require.Equal(t, 5, cost(func() {
		for i := range 4 {
			h.tracker.Observe(h.putThing(fmt.Sprintf("n%d", i), "a", 0), time.Now())
		}
	}), "a lookup in each namespace, and one evaluation for objects that are alike")
	require.Zero(t, cost(h.list), "a list that shows nothing new")
	require.Zero(t, cost(func() { h.tracker.Expire(time.Now()) }), "no template reads the clock")
	require.Equal(t, 2, cost(func() {
		for value := range 100 {
			h.tracker.Observe(h.putThing("n0", "a", value), time.Now())
		}
	}), "changes to one object are coalesced")
	require.Equal(t, 1, cost(func() { h.tracker.Observe(h.putThing("n1", "key", 0), time.Now()) }), "the one lookup that the new object answers")
	require.Equal(t, 2, cost(func() { h.adopt(lookup+rule("Own", `violation[{"msg": input.review.name}] { true }`, ""), never) }), "the edited constraint alone, once for each name")
}

func TestAHeldConstraintKeepsItsFindingsUntilTheirObjectsGo(t *testing.T) {
	h := newHistory(t, 0, &policy.Compiler{})
	h.adopt(rule("Own", `violation[{"msg": "own"}] { input.review.object.value == 1 }`, ""), never)
	h.tracker.Observe(h.putThing("n", "a", 1), time.Now())
	h.tracker.Observe(h.putThing("n", "b", 1), time.Now())
	h.drain()

	for hold, settled := range map[Hold]bool{Waiting: false, Blocked: true} {
		h.adopt("", func() Hold { return hold })
		h.tracker.Observe(h.putThing("n", "a", int(hold)+1), time.Now())
		h.tracker.Observe(h.put(things(), object.Key{Namespace: "n", Name: "b"}, ""), time.Now())
		h.drain()
		require.Equal(t, []string{"own n/a own"}, h.storedLines())
		require.Equal(t, settled, h.tracker.Evaluated())
	}
}

func TestAnUnfinishedListDeletesNothing(t *testing.T) {
	h := newHistory(t, 0, &policy.Compiler{})
	h.adopt(rule("All", `violation[{"msg": "all"}] { true }`, ""), never)
	h.tracker.Observe(h.putThing("n", "a", 0), time.Now())
	h.drain()
	h.tracker.BeginList()
	h.drain()
	require.Equal(t, []string{"all n/a all"}, h.storedLines())
}
