package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

func TestTheAPIAndItsCommands(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("shop", bad), namespace("shop-2", good), configMap("shop/a", bad),
		configMap("shop/b", bad), configMap("shop-2/c", bad))
	const everywhere = `kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace]}, {apiGroups: [coordination.k8s.io], kinds: [Lease]}]`
	acting := func(name, spec string) string {
		return strings.Replace(constraint("Thrice", name, onConfigMaps+", name: a"), "spec: {", "spec: {"+spec+", ", 1)
	}
	leader, workers := env.pool(1, env.policies(
		rule("Marked", markedRego+"\n"+`violation[{"msg": "our own Lease"}] { input.review.name == "shardkeeper" }`, everywhere),
		template("Thrice", `violation[{"msg": msg}] { msg := ["one", "two\u001b[2J", "three"][_] }`),
		acting("warned", "enforcementAction: warn"),
		acting("scoped", `enforcementAction: scoped, scopedEnforcementActions: [{action: dryrun, enforcementPoints: [{name: "*"}]}]`)))
	thrice := func(line string) []string { return []string{line, line, line} }
	all := append(append(thrice("warned shop/a"), thrice("scoped shop/a")...), "marked shop",
		"marked shop/a", "marked shop/b", "marked shop-2/c")
	leader.expect(all...)

	t.Run("filters", func(t *testing.T) {
		for query, want := range map[string][]string{
			"constraint=warned":                                thrice("warned shop/a"),
			"constraint=Thrice/scoped":                         thrice("scoped shop/a"),
			"constraint=marked&namespace=shop":                 {"marked shop", "marked shop/a", "marked shop/b"},
			"namespace=shop-2":                                 {"marked shop-2/c"},
			"kind=Namespace":                                   {"marked shop"},
			"kind=configmaps&action=deny":                      {"marked shop/a", "marked shop/b", "marked shop-2/c"},
			"action=dryrun":                                    thrice("scoped shop/a"),
			"action=dryrun&action=warn":                        all[:6],
			"action=scoped&namespace=shop-2":                   nil,
			"namespace=*":                                      nil,
			"namespace=" + url.QueryEscape(`'] error("x") --`): nil,
		} {
			page, err := remote.Decode[api.Page](remote.URL(leader.url), api.ViolationsPath+"?"+query)
			require.NoError(t, err)
			require.NoError(t, sameLines(want, summarize(page.Items)), query)
		}
		_, problems, err := leader.findings(api.Filter{Constraints: []string{"markde"}})
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(problems), "markde: no such constraint")
	})

	t.Run("pages of every size hold each finding once", func(t *testing.T) {
		for limit := 1; limit <= len(all); limit++ {
			var lines []string
			for token, more := "", true; more; {
				page, err := remote.Decode[api.Page](remote.URL(leader.url),
					fmt.Sprintf("%s?limit=%d&continue=%s", api.ViolationsPath, limit, token))
				require.NoError(t, err)
				require.NotEmpty(t, page.Items)
				require.LessOrEqual(t, len(page.Items), limit)
				lines = append(lines, summarize(page.Items)...)
				token = page.Continue
				more = page.Continue != ""
			}
			require.NoError(t, sameLines(all, lines))
		}
	})

	t.Run("bad queries", func(*testing.T) {
		for query, text := range map[string]string{
			"limit=1001": "from 1 to 1000", "limit=0": "from 1 to 1000", "continue=x": "token of an earlier answer",
			"action=block": "must be one of deny", "namespce=shop": "unknown parameter", "limit=1&limit=2": "more than once",
		} {
			leader.awaitRoute(api.ViolationsPath+"?"+query, http.StatusBadRequest, text)
		}
	})

	t.Run("commands", func(t *testing.T) {
		complete := func(args ...string) (done commandResult) {
			testbed.Eventually(t, func() error {
				if done = runCommand(t, raceBuild, append(args, "--server", leader.url)...); !done.Success() {
					return fmt.Errorf("%v: %s", done.ProcessState, done.stderr)
				}
				return nil
			})
			return done
		}
		require.Regexp(t, `(?s)Audit: +complete\nViolations: +10\nLeader: +c1\n.*w1 +128 .*Thrice/warned +3`, complete("status").stdout)
		require.Contains(t, complete("status", "-o", "json").stdout, `"violations": 10`)
		require.NoError(t, sameLines(all, summarize(decodeLines(t, complete("violations", "-o", "jsonl").stdout))))
		require.Len(t, decodeLines(t, complete("violations", "-o", "jsonl", "--limit", "4").stdout), 4)
		table := complete("violations", "--action", "warn").stdout
		require.Regexp(t, `warn +Thrice/warned +ConfigMap +shop +a +two\\x1b\[2J\n`, table)
		require.NotContains(t, table, "\x1b")
		require.Contains(t, runCommand(t, raceBuild, "status", "--server", workers[0].url).stderr, "coordinators serve it, workers do not")
	})

	t.Run("metrics", func(t *testing.T) {
		status := leader.expect(all...)
		objects := workers[0].series("shardkeeper_shard_objects")
		require.Len(t, objects, 3, "one series for each shard in use")
		require.EqualValues(t, status.Workers[0].Objects, metric("shardkeeper_shard_objects", workers...))
		for _, name := range []string{
			"lag_seconds", "slices", "evaluations_total", "evaluation_seconds_total", "writes_total", "lists_total",
		} {
			for labels := range objects {
				require.Contains(t, workers[0].series("shardkeeper_shard_"+name), labels)
			}
		}
		require.EqualValues(t, 4, leader.series("shardkeeper_violations")[`{enforcement_action="deny"}`])
		require.EqualValues(t, 3, leader.series("shardkeeper_constraint_violations")[`{kind="Thrice",name="warned"}`])
		require.EqualValues(t, 1, metric("shardkeeper_leader", leader))
		leader.awaitRoute("/readyz", http.StatusOK, "ledger: ok")
	})
}
