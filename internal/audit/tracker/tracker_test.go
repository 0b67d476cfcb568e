package tracker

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

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// historyPolicies reads the object, its Namespace and the inventory in every way that a Tracker tells apart.
// Variants differ in one constraint's parameter, in a mutator's selector, and in the namespace that is excluded.
func historyPolicies(variant int) string {
	const match = "match: {kinds: [{kinds: [Thing]}]"
	return audittest.Policy("Own", `violation[{"msg": "own"}] { input.review.object.value == input.parameters.value }`,
		fmt.Sprintf("%s}, parameters: {value: %d}", match, variant)) +
		audittest.Policy("Selected", `violation[{"msg": "selected"}] { true }`, match+", namespaceSelector: {matchLabels: {tier: t1}}}") +
		audittest.Policy("Tier", `violation[{"msg": input.review.namespaceObject.metadata.labels.tier}] {
			input.review.object.value > 0 }`, match+"}") +
		audittest.Policy("Scan", `violation[{"msg": name}] {
			data.inventory.namespace[_][_].Thing[name].value == input.review.object.value; name != input.review.name }`, match+"}") +
		audittest.Policy("Join", `violation[{"msg": name}] {
			other := data.inventory.namespace[_][_].Thing[name]; other.value == input.review.object.value + 1 }`, match+"}") +
		audittest.Policy("Subset", `violation[{"msg": name}] {
			other := data.inventory.namespace[input.review.namespace].v1.Thing[name]
			count({n | n := other.value; n > 0} - {input.review.object.value, 1}) == 0 }`, match+"}") +
		audittest.Policy("Lookup", `violation[{"msg": "alone"}] {
			not data.inventory.namespace[input.review.namespace].v1.Thing.o0 }`, match+"}") +
		audittest.Policy("Branch", `violation[{"msg": "empty"}] { not data.inventory.namespace.n0 }`, match+"}") +
		audittest.Policy("Wide", `violation[{"msg": sprintf("%d", [count(data.inventory.cluster.v1.Namespace)])}] { true }`,
			match+", name: o1}") +
		audittest.Policy("Mutated", `violation[{"msg": "mutated"}] { true }`,
			"match: {kinds: [{kinds: [Part]}], labelSelector: {matchLabels: {added: x}}}") +
		fmt.Sprintf(`
{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: parts},
 spec: {applyTo: [{groups: [""], versions: [v1], kinds: [Thing]}], templateSource: metadata, generatedGVK: {version: v1, kind: Part}}}
---
{apiVersion: mutations.gatekeeper.sh/v1, kind: AssignMetadata, metadata: {name: add},
 spec: {match: {namespaceSelector: {matchLabels: {tier: t%[1]d}}}, location: metadata.labels.added, parameters: {assign: {value: x}}}}
---
{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config},
 spec: {match: [{excludedNamespaces: [n%[1]d], processes: [audit]}]}}`, variant)
}

// policies is one set of policies, compiled with the shortcuts and without.
type policies struct{ set, oracle *policy.Set }

// randomPolicies mixes compiled variants, which costs far less than compiling each mix.
func randomPolicies(random *rand.Rand, variants []policies) policies {
	from := variants[random.IntN(len(variants))]
	set, oracle := *from.set, *from.oracle
	set.Constraints, oracle.Constraints = nil, nil
	for i := range from.set.Constraints {
		if random.IntN(4) > 0 {
			set.Constraints = append(set.Constraints, from.set.Constraints[i])
			oracle.Constraints = append(oracle.Constraints, from.oracle.Constraints[i])
		}
	}
	set.AuditExcluded = nil
	if random.IntN(4) > 0 {
		set.AuditExcluded = variants[random.IntN(len(variants))].set.AuditExcluded
	}
	oracle.AuditExcluded = set.AuditExcluded
	return policies{&set, &oracle}
}

// history plays a cluster, a worker and storage around one Tracker.
type history struct {
	t        *testing.T
	random   *rand.Rand
	executor *Executor
	compiler policy.Compiler

	objects, namespaces map[object.Key]object.Raw
	policies
	evalContext EvalContext
	tracker     *Tracker
	stored      map[object.Key]map[string]finding.Record
	evaluations int
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), executor: NewExecutor(),
		objects: map[object.Key]object.Raw{}, namespaces: map[object.Key]object.Raw{}, stored: map[object.Key]map[string]finding.Record{},
	}
	h.restart()
	return h
}

func (h *history) restart() {
	if h.tracker != nil {
		h.tracker.Close()
	}
	h.tracker = New(audittest.Things().Kind, h.executor, h)
	for key, records := range h.stored {
		for _, record := range records {
			h.tracker.Restore(key, record.Constraint, record.Digest)
		}
	}
	h.tracker.Update(h.evalContext, nil, time.Now())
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

func compareKeys(a, b object.Key) int { return strings.Compare(a.String(), b.String()) }

func (h *history) list() {
	h.tracker.BeginList()
	for _, key := range slices.SortedFunc(maps.Keys(h.objects), compareKeys) {
		h.tracker.Observe(h.objects[key], time.Now())
	}
	h.tracker.EndList(time.Now())
}

// put changes the cluster and the reference data. An empty body deletes.
func (h *history) put(resource object.Resource, key object.Key, body string) object.Raw {
	raw, all := object.Raw{Key: key}, h.objects
	if body != "" {
		raw = object.NewRaw(key, []byte(body))
	}
	var err error
	if resource.Kind == object.NamespaceKind() {
		all = h.namespaces
		h.evalContext.Data, err = h.evalContext.Data.WithNamespaces([]object.Raw{raw})
		require.NoError(h.t, err)
	}
	all[key] = raw
	if raw.Deleted() {
		delete(all, key)
	}
	var invalidations []audit.Invalidation
	h.evalContext.Data, invalidations, err = h.evalContext.Data.WithInventory(resource, fieldmask.Everything(), []object.Raw{raw}, nil)
	require.NoError(h.t, err)
	h.tracker.Update(h.evalContext, invalidations, time.Now())
	return raw
}

func (h *history) putThing(namespace, name string, value int) object.Raw {
	raw := audittest.Thing(namespace, name, value)
	return h.put(audittest.Things(), raw.Key, string(raw.Body))
}

func (h *history) setPolicies(text string) {
	h.set = audittest.Compile(h.t, &h.compiler, text, false)
	require.Empty(h.t, h.set.Problems)
	h.setRules(notHeld)
}

func (h *history) setRules(hold func() Hold) {
	h.evalContext.Data = h.evalContext.Data.WithIndexes(h.set.Constraints, []object.Resource{audittest.Things()})
	h.evalContext.Excluded = h.set.AuditExcluded
	h.evalContext.Rules = nil
	for _, c := range h.set.Constraints {
		h.evalContext.Rules = append(h.evalContext.Rules, Rule{Constraint: c, Hold: hold()})
	}
	h.tracker.Update(h.evalContext, nil, time.Now())
}

func notHeld() Hold { return NotHeld }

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
			h.stored[change.Key][record.Constraint] = record
			if len(record.Results) == 0 {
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
		require.True(h.t, h.tracker.Busy(), "supplied objects must be evaluated")
		h.step()
	}
}

func (h *history) act(variants []policies) {
	namespace, name := fmt.Sprintf("n%d", h.random.IntN(3)), fmt.Sprintf("o%d", h.random.IntN(3))
	switch h.random.IntN(17) {
	case 0, 1, 2, 3:
		h.tracker.Observe(h.putThing(namespace, name, h.random.IntN(3)), time.Now())
	case 4, 5:
		h.tracker.Observe(h.put(audittest.Things(), object.Key{Namespace: namespace, Name: name}, ""), time.Now())
	case 6, 7:
		h.put(object.Namespaces(), object.Key{Name: namespace},
			fmt.Sprintf(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q,"labels":{"tier":"t%d"}}}`,
				namespace, h.random.IntN(2)))
	case 8:
		h.put(object.Namespaces(), object.Key{Name: namespace}, "")
	case 9:
		h.policies = randomPolicies(h.random, variants)
		h.setRules(notHeld)
	case 10:
		h.setRules(func() Hold { return Hold(h.random.IntN(3)) })
	case 11:
		// The watch has lost its place, and missed a deletion.
		h.put(audittest.Things(), object.Key{Namespace: namespace, Name: name}, "")
		h.list()
	case 12:
		h.restart()
	case 13:
		// The watch is late with a deletion, and may never see that the object was away.
		h.put(audittest.Things(), object.Key{Namespace: namespace, Name: name}, "")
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
	_, err := audit.Files(h.t.Context(), h.oracle, documents, nil, func(findings []finding.Finding, _ audit.Coverage) error {
		for _, f := range findings {
			lines = append(lines, fmt.Sprint(f.Constraint.Name, " ", f.Object.Namespace, "/", f.Object.Name, " ", f.Message))
		}
		return nil
	})
	require.NoError(h.t, err)
	return lines
}

// wantMatches takes the lines of a fresh audit. Of historyPolicies, Selected and Mutated fail every object that they match,
// Wide matches one name, and the others match every audited object.
func (h *history) wantMatches(fresh []string) [2]map[string]int {
	matched, failing := map[string]int{}, map[string]int{}
	for key := range h.objects {
		for _, c := range h.set.Constraints {
			prefix := fmt.Sprint(c.Name, " ", key, " ")
			fails := slices.ContainsFunc(fresh, func(line string) bool { return strings.HasPrefix(line, prefix) })
			if fails {
				failing[c.Key]++
			}
			matches := c.Name != "selected" && c.Name != "mutated" && (c.Name != "wide" || key.Name == "o1")
			if fails || (matches && !h.set.AuditExcluded.MatchNamespaceOf(audittest.Things().GroupKind(), key)) {
				matched[c.Key]++
			}
		}
	}
	return [2]map[string]int{matched, failing}
}

func TestAfterAnyHistoryATrackerHoldsWhatAFreshAuditFinds(t *testing.T) {
	var compiler, oracleCompiler policy.Compiler
	variants := make([]policies, 3)
	for i := range variants {
		text := historyPolicies(i)
		variants[i] = policies{audittest.Compile(t, &compiler, text, false), audittest.Compile(t, &oracleCompiler, text, true)}
		require.Empty(t, variants[i].set.Problems)
	}
	seeds, findings := 60, 0
	if testing.Short() {
		seeds = 9
	}
	for seed := range uint64(seeds) {
		h := newHistory(t, seed)
		room := []int64{0, 300, bodyCacheBytes}[seed%3]
		h.executor.bodies.freeBytes.Store(room)
		h.policies = randomPolicies(h.random, variants)
		h.setRules(notHeld)
		for range 20 {
			for range 1 + h.random.IntN(8) {
				h.act(variants)
			}
			h.setRules(notHeld)
			h.drain()
			require.True(t, h.tracker.Evaluated(), "seed %d", seed)
			require.True(t, h.tracker.Oldest().IsZero(), "seed %d", seed)
			require.Equal(t, len(h.objects), h.tracker.Objects(), "seed %d", seed)
			fresh := h.freshLines()
			require.ElementsMatch(t, fresh, h.storedLines(), "seed %d", seed)
			matched, failing := h.executor.MatchCounts()
			require.Equal(t, h.wantMatches(fresh), [2]map[string]int{matched, failing}, "seed %d", seed)
			findings += len(fresh)
		}
		h.tracker.Close()
		require.Equal(t, room, h.executor.bodies.freeBytes.Load(), "seed %d: cached bodies must be released", seed)
	}
	require.Greater(t, findings, 17*seeds)
}

func TestWorkFollowsChange(t *testing.T) {
	h := newHistory(t, 0)
	// On several cores, two objects that are alike may both miss the cache.
	oneCore := make(audit.Semaphore, 1)
	h.executor.urgent, h.executor.failing, h.executor.bulk = oneCore, oneCore, oneCore
	lookup := audittest.Policy("Lookup",
		`violation[{"msg": "alone"}] { not data.inventory.namespace[input.review.namespace].v1.Thing.key }`, "")
	h.setPolicies(lookup + audittest.Policy("Own", `violation[{"msg": "own"}] { input.review.object.value == 1 }`, ""))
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
	require.Equal(t, 1, cost(func() { h.tracker.Observe(h.putThing("n1", "key", 0), time.Now()) }),
		"the one lookup that the new object answers")
	require.Equal(t, 2, cost(func() {
		h.setPolicies(lookup + audittest.Policy("Own", `violation[{"msg": input.review.name}] { true }`, ""))
	}),
		"the edited constraint alone, once for each name")
}

func TestAHeldConstraintKeepsItsFindingsUntilTheirObjectsGo(t *testing.T) {
	h := newHistory(t, 0)
	h.setPolicies(audittest.Policy("Own", `violation[{"msg": "own"}] { input.review.object.value == 1 }`, ""))
	h.tracker.Observe(h.putThing("n", "a", 1), time.Now())
	h.tracker.Observe(h.putThing("n", "b", 1), time.Now())
	h.drain()

	for hold, evaluated := range map[Hold]bool{Waiting: false, Blocked: true} {
		h.setRules(func() Hold { return hold })
		h.tracker.Observe(h.putThing("n", "a", int(hold)+1), time.Now())
		h.tracker.Observe(h.put(audittest.Things(), object.Key{Namespace: "n", Name: "b"}, ""), time.Now())
		h.drain()
		require.Equal(t, []string{"own n/a own"}, h.storedLines())
		require.Equal(t, evaluated, h.tracker.Evaluated())
	}
}

func TestAnUnfinishedListDeletesNothing(t *testing.T) {
	h := newHistory(t, 0)
	h.setPolicies(audittest.Policy("All", `violation[{"msg": "all"}] { true }`, ""))
	h.tracker.Observe(h.putThing("n", "a", 0), time.Now())
	h.drain()
	h.tracker.BeginList()
	h.drain()
	require.Equal(t, []string{"all n/a all"}, h.storedLines())
}
