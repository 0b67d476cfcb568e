package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestViolationsKeepsEveryFilterThatItIsGiven(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("a", bad+", team: red"), namespace("b", "team: red"), namespace("c", good), namespace("empty", good),
		configMap("a/cm1", bad), configMap("b/cm1", bad), configMap("b/torn", good), configMap("c/cm1", bad),
		configMap("c/cm2", bad), configMap("c/cm3", bad))
	pool := env.run(env.policies(
		marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace, Statefulset]}]`),
		rule("Torn", `f = 1 { true } f = 2 { true } violation[{"msg": f}] { true }`, onConfigMaps+", name: torn")))
	all := []string{"marked a", "marked a/cm1", "marked b/cm1", "torn b/torn error", "marked c/cm1", "marked c/cm2", "marked c/cm3"}
	pool.expect(all...)
	pool.awaitNote(`Statefulset in the API groups [""] can never match: did you mean StatefulSet in the API group "apps"?`)
	violations := func(args string, code int) (done commandResult) {
		testbed.Eventually(t, func() error {
			done = runCommand(t, plainBuild, append([]string{"violations", "--server", pool.url}, strings.Fields(args)...)...)
			if done.ExitCode() != code {
				return fmt.Errorf("%s: %v: %s", args, done.ProcessState, done.stderr)
			}
			return nil
		})
		return done
	}

	for args, want := range map[string][]string{
		"-n a -n b": all[:4], "-n a,c --kind namespaces": all[:1], "--namespace-selector team=red": all[:4], "-n empty": nil,
		"--constraint torn --constraint marked": all, "--cluster-scoped": all[:1], "--errors": all[3:4],
		"--newer-than 7d": all, "--older-than 7d": nil, "--workload configmaps/cm2": all[5:6],
	} {
		require.NoError(t, sameLines(want, summarize(decodeLines(t, violations(args+" -o jsonl", 0).stdout))), args)
	}
	for _, args := range []string{"-n a -n shpo", "-n shpo", "-n shpo --search marked"} {
		done := violations(args, 2)
		require.Contains(t, done.stderr, "no such namespace: shpo")
		require.NotContains(t, done.stderr, "; complete")
	}
	grouped := violations("--group-by namespace --limit 1", 0)
	require.Regexp(t, `^NAMESPACE.*\nc +deny +3 +3 .*\n$`, grouped.stdout)
	require.Contains(t, grouped.stderr, "the first 1 of 4 groups")

	proposal, err := env.sandbox.Write("torn.yaml", []byte("---\n"+constraint("Torn", "more", onConfigMaps+", namespaces: [c]")))
	require.NoError(t, err)
	require.Contains(t, runCommand(t, plainBuild, "preview", "--server", pool.url, "-f", proposal).stderr, "(3 deny; 3 failed evaluations)")
}
