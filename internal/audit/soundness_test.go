package audit

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var (
	firstSeed = flag.Uint64("seed", 0, "the seed of the first generated template")
	templates = flag.Uint64("templates", 150, "how many templates to generate in Rego; CEL gets a third as many")
)

func templateCount() uint64 {
	if testing.Short() {
		return min(*templates, 30)
	}
	return *templates
}

// document is a JSON template, and the current value of each of its placeholders.
type document struct {
	dice
	fillings []string
}

func (d dice) anyValue() string {
	if d.IntN(5) > 0 {
		return d.scalar()
	}
	return fill(pick(d, "[]", "{}", "[$c]", "[$c, $c]", `{"a": $c}`, `{"b": $c}`, `{"a": $c, "b": $c}`, "1.5"),
		map[byte]func() string{'c': d.scalar})
}

// next changes a place or two, so that most objects agree with an earlier one on what a template reads.
func (o *document) next() string {
	const spec = `{"a": $v, "b": $v, "m": {"a": $v, "b": $v}, "l": [{"a": $v, "b": $v, "m": {"a": $v}}, {"a": $v, "b": $v}, $v]}`
	for len(o.fillings) < 10 {
		o.fillings = append(o.fillings, o.anyValue())
	}
	for range 1 + o.IntN(2) {
		o.fillings[o.IntN(len(o.fillings))] = o.anyValue()
	}
	i := -1
	var decoded map[string]any
	_ = json.Unmarshal([]byte(fill(spec, map[byte]func() string{'v': func() string { i++; return o.fillings[i] }})), &decoded)
	switch name := pick(o.dice, "a", "b", "m", "l"); o.IntN(12) {
	case 0:
		delete(decoded, name)
	case 1:
		decoded[name] = json.RawMessage(o.anyValue())
	case 2:
		decoded["l"] = decoded["l"].([]any)[:o.IntN(3)]
	case 3:
		slices.Reverse(decoded["l"].([]any))
	case 4:
		delete(decoded["m"].(map[string]any), name)
	}
	encoded, _ := json.Marshal(decoded)
	return string(encoded)
}

func randomCluster(d dice, size int) map[object.Kind][]object.Raw {
	cluster, spec := map[object.Kind][]object.Raw{}, &document{dice: d}
	for _, name := range []string{"x", "y"} {
		cluster[object.NamespaceKind()] = append(cluster[object.NamespaceKind()], object.NewRaw(object.Key{Name: name},
			fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q,"annotations":{"a":%q}}}`,
				name, pick(d, "x", "y"))))
	}
	for i := range size {
		key := object.Key{Namespace: pick(d, "x", "y"), Name: fmt.Sprint(pick(d, "x", "y"), i)}
		cluster[audittest.Things().Kind] = append(cluster[audittest.Things().Kind], object.NewRaw(key,
			fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Thing","metadata":{"namespace":%q,"name":%q},"spec":%s}`,
				key.Namespace, key.Name, spec.next())))
	}
	return cluster
}

// auditOf lists as a worker does, pruning to the scope's masks, unless unpruned is set.
func auditOf(t *testing.T, set *policy.Set, cluster map[object.Kind][]object.Raw, unpruned bool) (found []finding.Finding) {
	scope := NewScope(set, object.Catalog{Resources: []object.Resource{audittest.Things(), object.Namespaces()}}, nil)
	list := func(_ context.Context, resource object.Resource, page func([]object.Raw) error) error {
		objects := slices.Clone(cluster[resource.Kind])
		if mask := scope.Mask(resource.Kind); mask != nil && !unpruned {
			for i, raw := range objects {
				objects[i] = object.NewRaw(raw.Key, mask.AppendPruned(nil, raw.Body))
			}
		}
		return page(objects)
	}
	_, err := Cluster(t.Context(), set, scope, list, func(findings []finding.Finding, _ Coverage) error {
		found = append(found, findings...)
		return nil
	})
	require.NoError(t, err)
	return found
}

// evidence counts the templates by what they exercised, to show that a run has tested the shortcuts.
type evidence struct {
	compiled, mixed, failed, remembered, indexed int
	// compiler is only forked, so that all templates are tried in one child process.
	compiler policy.Compiler
}

func (e *evidence) String() string {
	return fmt.Sprintf("compiled %d, mixed %d, failed %d, remembered %d, indexed %d", e.compiled, e.mixed, e.failed, e.remembered,
		e.indexed)
}

// randomPolicies returns a template with the code of a target, and a constraint with random parameters.
func randomPolicies(d dice, target string) string {
	return fmt.Sprintf(`
{apiVersion: templates.gatekeeper.sh/v1beta1, kind: ConstraintTemplate, metadata: {name: rule},
 spec: {crd: {spec: {names: {kind: Rule}}}, targets: [{target: admission.k8s.gatekeeper.sh, %s}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Rule, metadata: {name: one},
 spec: {match: {kinds: [{kinds: [Thing]}]}, parameters: {a: %s, l: %s}}}
---
{apiVersion: syncset.gatekeeper.sh/v1alpha1, kind: SyncSet, metadata: {name: all}, spec: {gvks: [{version: v1, kind: Thing}]}}`,
		target, d.scalar(), pick(d, "[]", "[x]", "[m, a]", "[l, 0, a]", "[{a: x}, {b: 1}]"))
}

func (e *evidence) compare(t *testing.T, seed uint64, target string, d dice) {
	text := randomPolicies(d, target)
	oracle := audittest.Compile(t, e.compiler.Fork(), text, true)
	if oracle.Constraints[0].Err != nil {
		return
	}
	size, set := 60, audittest.Compile(t, e.compiler.Fork(), text, false)
	if len(set.Constraints[0].Needs.Inventory) > 0 {
		size = 16
	}
	cluster := randomCluster(d, size)
	want := auditOf(t, oracle, cluster, true)
	for _, unpruned := range []bool{false, true} {
		got := auditOf(t, set, cluster, unpruned)
		for i := range max(len(want), len(got)) {
			if i >= len(want) || i >= len(got) || finding.Compare(want[i], got[i]) != 0 ||
				string(want[i].Details) != string(got[i].Details) {
				t.Fatalf("replay with -seed %d -templates 3\n%s\nwant %+v\ngot  %+v\n%+v",
					seed, text, want[i:min(i+1, len(want))], got[i:min(i+1, len(got))], set.Constraints[0].Explain())
			}
		}
	}

	count := func(counter *int, holds bool) {
		if holds {
			*counter++
		}
	}
	offenders := slices.CompactFunc(slices.Clone(want), func(a, b finding.Finding) bool { return a.Object == b.Object })
	e.compiled++
	count(&e.mixed, len(offenders) > 0 && len(offenders) < size)
	count(&e.failed, slices.ContainsFunc(want, func(f finding.Finding) bool { return f.Error }))
	count(&e.remembered, set.Constraints[0].Cost().Evaluations < int64(size))
	count(&e.indexed, set.Constraints[0].Explain().Indexes > 0)
}

func TestShortcutsChangeNoVerdictOfGeneratedRego(t *testing.T) {
	t.Parallel()
	var e evidence
	for seed := *firstSeed; seed < *firstSeed+templateCount(); seed++ {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		e.compare(t, seed, fmt.Sprintf("rego: %q", "package test\n"+randomRego(d)), d)
	}
	t.Logf("%v", &e)
	require.Positive(t, min(e.mixed, e.failed, e.remembered, e.indexed), "%v", &e)
}

func TestShortcutsChangeNoVerdictOfGeneratedCEL(t *testing.T) {
	t.Parallel()
	var e evidence
	for seed := *firstSeed; seed < *firstSeed+templateCount()/3; seed++ {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		e.compare(t, seed, "code: [{engine: K8sNativeValidation, source: "+randomCEL(d)+"}]", d)
	}
	t.Logf("%v", &e)
	require.Positive(t, min(e.mixed, e.failed, e.remembered), "%v", &e)
}

// In each of these the evaluator runs code that a plain reading would rule out.
func TestShortcutsFollowTheEvaluatorsQuirks(t *testing.T) {
	var e evidence
	for _, target := range []string{
		`code: [{engine: K8sNativeValidation, source: {validations: [{expression:
			"object.metadata.?labels[variables.params.none] == optional.none() ? object.spec.a == 'x' : true"}]}}]`,
		fmt.Sprintf("rego: %q", `package test
			f(x) = y { y := x[_] }
			rules = [{"kind": "b"}]
			violation[{"msg": "m"}] { k := "a"; count([v | rules[_].kind = k; v := f(input.review.object.spec.m)]) > 0 }`),
	} {
		e.mixed = 0
		for seed := range uint64(3) {
			e.compare(t, seed, target, dice{rand.New(rand.NewPCG(seed, 0))})
		}
		require.Positive(t, e.mixed, target)
	}
}
