package audit

import (
	"context"
	"errors"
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

// readerOf prunes lists as the command does. Unless everywhere is set, it refuses all but the objects in one namespace.
func readerOf(cluster map[object.Kind][]object.Raw, scope Scope, namespace string, everywhere bool) Reader {
	return func(_ context.Context, resource object.Resource, key object.Key) (found []object.Raw, _ error) {
		if !everywhere && key.Namespace != namespace {
			return nil, errors.New("forbidden")
		}
		for _, raw := range cluster[resource.Kind] {
			if mask := scope.Mask(resource.Kind); mask != nil && key.Name == "" {
				raw = object.NewRaw(raw.Key, mask.AppendPruned(nil, raw.Body))
			}
			if raw.Key == key || (key.Name == "" && (key.Namespace == "" || key.Namespace == raw.Namespace)) {
				found = append(found, raw)
			}
		}
		return found, nil
	}
}

// Whatever the caller may read, an explanation has either the findings of a whole audit without shortcuts, or a gap.
func TestAnExplanationOfGeneratedCodeIsRightOrUnknown(t *testing.T) {
	t.Parallel()
	var compiler policy.Compiler
	catalog, seen := object.Catalog{Resources: []object.Resource{audittest.Things(), object.Namespaces()}}, map[Verdict]int{}
	for seed := *firstSeed; seed < *firstSeed+templateCount()/2; seed++ {
		d := dice{rand.New(rand.NewPCG(seed, 1))}
		target := fmt.Sprintf("rego: %q", "package test\n"+randomRego(d))
		if seed%4 == 0 {
			target = "code: [{engine: K8sNativeValidation, source: " + randomCEL(d) + "}]"
		}
		text := randomPolicies(d, target)
		set, cluster := audittest.Compile(t, compiler.Fork(), text, false), randomCluster(d, 6)
		if set.Constraints[0].Err != nil {
			continue
		}
		set.Lint(nil)
		audited, scope := auditOf(t, audittest.Compile(t, compiler.Fork(), text, true), cluster, true), NewScope(set, catalog, nil)
		for i, raw := range cluster[audittest.Things().Kind] {
			o, err := raw.Decode()
			require.NoError(t, err)
			everywhere := i%2 == 0
			e, err := ExplainInCluster(t.Context(), Question{Set: set, Constraints: set.Constraints, Object: o}, audittest.Things(),
				catalog,
				scope, readerOf(cluster, scope, raw.Namespace, everywhere))
			require.NoError(t, err)
			explained := e.Constraints[0]
			seen[explained.Verdict]++
			require.Equal(t, explained.Verdict != Unknown, e.Complete, "seed %d", seed)
			require.True(t, e.Complete || !everywhere, "seed %d: %v", seed, e.Problems)
			if e.Complete {
				want := slices.DeleteFunc(slices.Clone(audited), func(f finding.Finding) bool { return f.Object != e.Object })
				require.ElementsMatch(t, want, explained.Findings, "seed %d\n%s", seed, text)
			}
		}
	}
	require.Positive(t, min(seen[Fail], seen[Error], seen[Pass], seen[Unknown]), "%v", seen)
}
