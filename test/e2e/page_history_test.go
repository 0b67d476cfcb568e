package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

// checkHistoryView expects the history view to be open, and one finding to have been resolved since the first audit.
func checkHistoryView(t *testing.T, env *environment, b *browser, f *pageProxy, policies string) {
	t.Log("a gap shows however many events follow it, and each event is on a page")
	env.createMany(env.parse(configMap("bulk/late", bad))[0], 230)
	b.awaitText(".totals", "^230 opened 1 resolved$")
	b.awaitText("#coverage, #missing", "^Incomplete\nThe history is incomplete: .*the history begins here")
	b.awaitText(".pager", `^1–50 of 23\d `)
	b.press("Next")
	b.awaitText(".pager", `^51–100 `)
	first := b.eval(`document.querySelector("td.object").innerText`)
	env.apply(configMap("bulk/later", bad))
	b.awaitText(".pager", `^52–101 `)
	require.Equal(t, first, b.eval(`document.querySelector("td.object").innerText`))
	b.press("Previous")
	b.awaitText(".pager", `^2–51 `)
	b.typeInto("select[name=event]", "r")
	b.awaitText(".totals, td.object:not(:empty)", "^1 resolved\nConfigMap in bulk copy-0$")

	t.Log("events and gaps leave a window as it moves")
	b.open(f.url + "/#/history?since=8s&search=brief")
	b.awaitText(".totals", "^0 opened")
	env.apply(configMap("bulk/brief", bad))
	b.awaitText(".totals", "^1 opened")
	b.awaitText("#coverage, .totals, .empty", "^Complete\n0 opened 0 resolved\nNo changes in this time.$")

	t.Log("a request without an answer is given up, and repeated")
	states := b.record("#coverage")
	f.stall.Store(new(api.HistoryPath))
	b.await("texts", "Out of date.*Complete$")
	require.Contains(t, states(), "Out of date")

	t.Log("a restart is named as the cause of its gap")
	b.open(f.url + "/#/history?search=brief")
	b.awaitText(".totals", "^1 opened")
	terminate(f.backend.Load())
	f.backend.Store(env.run(policies))
	b.awaitText("#missing", "the process has restarted")
	require.NotContains(t, b.eval("document.body.innerText"), "Redis")
}
