package replication

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

func noData([]string) (bool, error) { return false, nil }

// serve sets the policies, given as IDs and texts in turn. It returns the IDs in order, each with a
// suffix unless its current version is served.
func serve(t *testing.T, s *moduleStore, idsAndTexts ...string) string {
	texts := map[string]string{}
	for i := 0; i < len(idsAndTexts); i += 2 {
		texts[idsAndTexts[i]] = idsAndTexts[i+1]
	}
	s.update(t.Context(), texts)
	s.selectVersions(t.Context(), noData, func(string) bool { return true })
	var served []string
	for _, policy := range s.set.All {
		switch {
		case policy.Served == nil:
			served = append(served, policy.ID+":none")
		case policy.Served != policy.Current:
			served = append(served, policy.ID+":old")
		case policy.SelfContained != policy.Served:
			served = append(served, policy.ID+":unverified")
		default:
			served = append(served, policy.ID)
		}
	}
	return strings.Join(served, " ")
}

func TestACompileErrorIsBlamedOnThePolicyThatChanged(t *testing.T) {
	const lib, caller, allow = "package lib\nf(x) := x", "package a\nimport data.lib\nx := lib.f(1)", "package lib\ndefault allow := false"
	const deprecated = "package f\nimport future.keywords.if\nx if re_match(`a`, `a`)"
	inChild := tryInChild()
	for want, next := range map[string][]string{
		"z a d":               {"z", "package lib\nf(x, y) := x", "a", "package a\nx := data.lib.f(1, 2)", "d", allow},
		"z:old a d":           {"z", "package lib\nf(x, y) := x", "a", caller, "d", allow},
		"z:old a d e":         {"z", "package lib\ng(x) := x", "a", caller, "d", allow, "e", "package e"},
		"z a:old d":           {"z", lib, "a", "package a\nx := data.lib.misspelt(1)", "d", allow},
		"a:unverified d z":    {"z", lib, "a", "package a\nx := data.elsewhere.f(1)", "d", allow},
		"z a b:none d":        {"z", lib, "a", caller, "d", allow, "b", allow},
		"z:old a":             {"a", caller},
		"z:old a d f":         {"z", "package renamed\nf(x) := x", "a", caller, "d", allow, "f", deprecated},
		"y a":                 {"y", lib, "a", caller},
		"z a d e:none f:none": {"z", lib, "a", caller, "d", allow, "e", "", "f", "not Rego"},
	} {
		s := newModuleStore(inChild, slog.New(slog.DiscardHandler))
		require.Equal(t, "z a d", serve(t, s, "z", lib, "a", caller, "d", allow))
		require.Equal(t, want, serve(t, s, next...))
	}
}

func TestARuleWithoutANameIsAnErrorOnItsLine(t *testing.T) {
	loadErr := newModule("ns/cm/key", "package a\n\nf(0).x contains 0").loadErr
	require.Equal(t, 3, loadErr.Line)
	require.Equal(t, "a rule must start with a name, not f(0)", loadErr.Errors[0].Message)
}

func TestACrashOfTheCompilerLeavesTheLastGoodVersion(t *testing.T) {
	s := newModuleStore(nil, nil)
	require.Equal(t, "a b", serve(t, s, "a", "package a\nx := 1", "b", "package b"))
	s.update(t.Context(), map[string]string{"a": "package a\nx := 2", "b": "package b"})
	s.current["a"].parsed.Rules[0].Head.Reference = ast.Ref{ast.IntNumberTerm(0)}
	s.selectVersions(t.Context(), noData, func(string) bool { return true })
	require.Equal(t, "package a\nx := 1", s.set.All[0].Served.Text)
	require.Contains(t, s.set.All[0].LoadError.Errors[0].Message, "the compiler crashed")
	require.Nil(t, s.set.All[1].LoadError)
}

// The oracle is OPA's compiler.
func TestTheSelfContainedVersionsAlwaysCompileTogether(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	s := newModuleStore(nil, nil)
	bodies := []string{
		"f(x) := x", "f(x, y) := x", "f(x) := data.p%d.f(x)", "r := data.p%d.f(1)", "r := data.p%d.r",
		"default r := 1", "r { true }", "r := unsafe", "r :=",
	}
	current, fallbacks := map[string]string{}, 0
	for range 300 {
		id := fmt.Sprintf("ns/cm/%d", random.IntN(6))
		delete(current, id)
		if random.IntN(5) > 0 {
			current[id] = fmt.Sprintf("package p%d\n", random.IntN(4)) +
				strings.ReplaceAll(bodies[random.IntN(len(bodies))], "%d", fmt.Sprint(random.IntN(4)))
		}
		s.update(t.Context(), current)
		s.selectVersions(t.Context(), noData, func(string) bool { return true })
		selfContained := modules{}
		for _, policy := range s.set.All {
			if policy.SelfContained != nil {
				selfContained[policy.ID] = policy.SelfContained
			}
			if policy.Current != nil && policy.Served != policy.Current {
				require.NotNil(t, policy.LoadError, "%s is not served, and nothing says why", policy.ID)
				fallbacks++
			}
		}
		require.Empty(t, selfContained.compile(noData), "%v", current)
	}
	require.Greater(t, fallbacks, 50)
}

func TestAPolicyThatIsTooCostlyToCompileIsBlamedAlone(t *testing.T) {
	nested := strings.Repeat("[1|", 40) + "true" + strings.Repeat("]", 40)
	// Each rule's type is twice as large as that of the last. The second package is costly only beside the first.
	doubling := func(name, first string) string {
		text := "package " + name + "\nr0 := " + first
		for i := range 14 {
			text += fmt.Sprintf("\nr%d := {\"a\": r%d, \"b\": r%[2]d}", i+1, i)
		}
		return text
	}
	// The costly inputs would exceed any limit, so every check gets the lowest one, which saves the wait.
	inChild := tryInChild()
	s := newModuleStore(func(ctx context.Context, input []byte, limit time.Duration) (*subprocess.Failure, error) {
		require.GreaterOrEqual(t, limit, perModuleCPULimit)
		return inChild(ctx, input, perModuleCPULimit)
	}, slog.New(slog.DiscardHandler))

	const user = "package user\nx := data.second.r0"
	first := doubling("first", "1")
	require.Equal(t, "first second user", serve(t, s, "first", first, "second", "package second\nr0 := 1", "user", user))
	require.Equal(t, "first nested:none other second:old user", serve(t, s, "first", first, "user", user, "other", "package other",
		"nested", "package nested\nimport data.elsewhere\ny if elsewhere.f(elsewhere.g(1))\nx := "+nested,
		"second", doubling("second", "data.first.r14")+"\nwrong := r14 + 1"))
	for _, policy := range s.set.All {
		if policy.ID == "nested" || policy.ID == "second" {
			require.True(t, policy.LoadError.CrashesOPA(), "it must not be pushed")
			require.Contains(t, fmt.Sprint(policy.LoadError), "compiling it takes more than the limit")
		}
	}
}
