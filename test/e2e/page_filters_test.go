package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

const quotingMessage = `container "web" has no limit: ["cpu", "memory"] and then some more words, 1 2 3 4 5 6 7 8 9 10` + "\nin two lines"

// ownedBy is a bad ConfigMap that a StatefulSet controls.
func ownedBy(key, owner string) string {
	reference := fmt.Sprintf("ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: %s, uid: %[1]s, controller: true}], ", owner)
	return strings.Replace(configMap(key, bad), "labels:", reference+"labels:", 1)
}

// The subtests share a pool, and only the last two change it.
func TestThePagesFiltersAndHistory(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	objects, _ := teams(30)
	env.apply(append(objects, namespace("bulk", "tier: low"), namespace("shop", bad),
		ownedBy("shop/api-0", "api"), ownedBy("shop/api-gateway-0", "api-gateway"),
		configMapWith("shop/odd", good, "note", quotingMessage))...)
	env.createMany(env.parse(configMap("bulk/copy", bad))[0], 100)
	const scoped = `enforcementAction: scoped, scopedEnforcementActions: [
		{action: deny, enforcementPoints: [{name: "*"}]}, {action: warn, enforcementPoints: [{name: "*"}]}]`
	policies := env.policies(marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace]}]`),
		template("Quoted", `violation[{"msg": input.review.object.data.note}] { true }`),
		withSpec(constraint("Quoted", "notes", onConfigMaps), scoped))
	proxy := newPageProxy(t, env.run(policies))
	at := newBrowser(t, program).subtestsAt(t, proxy.url)

	at("a tile has the number that its link shows", "overview", func(_ *testing.T, b *browser) {
		b.awaitText("#coverage, .tile", `^Complete\nFindings 134 .*\nDeny 134\nWarn 1\nDryrun 0\nScoped 1 `)
		b.awaitText(".ranking li", `\nshop 4\n`)
		b.click(".tile.deny")
		b.awaitText(".totals", "^134 findings 134 deny 1 warn$")
		b.open(proxy.url + "/#/findings?namespace=shop")
		b.awaitText(".totals", "^4 findings")
	})
	at("Back restores the scroll position", "overview", func(_ *testing.T, b *browser) {
		b.press("22 more")
		top := b.eval(`(document.querySelector('a[title="team-9"]').scrollIntoView(), scrollY)`)
		b.press("team-9")
		b.awaitText(objectCells, "^ConfigMap in team-9 cm$")
		b.eval("history.back()")
		b.await(`[scrollY > 200, scrollY]`, "^true,"+top+"$")
	})
	at("the controls follow the address", "findings", func(t *testing.T, b *browser) {
		b.awaitText(".totals", "^134 ")
		b.typeInto("select[name=action]", "w")
		b.awaitText(".totals", "^1 finding ")
		b.eval("history.back()")
		b.awaitText(".totals", "^134 ")
		b.await(`[document.activeElement.name, document.activeElement.value]`, "^action,$")
		b.press("JSON Lines")
		require.Equal(t, 134, strings.Count(b.downloaded("findings*.jsonl"), "\n"))
		b.typeInto("[name=search]", "odd")
		b.eval(`location.hash = "#/findings?search=gateway"`)
		b.await(`document.activeElement.value`, "^gateway$")
	})
	at("what has just been typed counts", "findings", func(t *testing.T, b *browser) {
		b.awaitText(".totals", "^134 ")
		// This runs as one JavaScript task, so that no timer can fire between the typing and the click.
		b.eval(`(document.querySelector("[name=search]").focus(), document.execCommand("insertText", false, "team-2"),
			document.querySelector(".exports button").focus(), document.activeElement.click())`)
		require.Equal(t, 1+11, strings.Count(b.downloaded("findings*.csv"), "\n"))
		b.awaitText(".totals", "^11 ")
		b.await(`document.querySelector("[name=search]").value`, "^team-2$")
	})
	at("pasted and quoted messages are found", "findings", func(t *testing.T, b *browser) {
		for _, text := range []string{quotingMessage, `"has no limit"`} {
			b.awaitText(".totals", "^134 ")
			b.typeInto("[name=search]", "")
			_, err := chromedp.Call(b.tab, input.InsertText, input.InsertTextParams{Text: strings.ReplaceAll(text, "\n", " ")})
			require.NoError(t, err)
			b.awaitText(objectCells, "^ConfigMap in shop odd$")
			b.press("Clear")
		}
	})
	at("a workload's link shows that workload alone", "findings?namespace=shop", func(_ *testing.T, b *browser) {
		b.awaitText(".totals", "^4 ")
		b.click(`td a[href$="StatefulSet%2Fapi"]`)
		b.awaitText(objectCells, "^ConfigMap in shop api-0 of StatefulSet/api$")
		b.awaitText(".filters summary", "Workload: StatefulSet/api$")
	})
	at("a filter takes several values", "findings?namespace=team-1&namespace=team-2", func(_ *testing.T, b *browser) {
		b.awaitText(".totals", "^2 ")
		b.click(`[aria-label="Add another namespace"]`)
		b.do(chromedp.KeyEvent("sho"))
		b.await("location.hash", "namespace=sho$")
		b.await(`[...document.querySelectorAll("#namespaces option")].map((option) => option.value)`, "^bulk,shop,team-0,")
		b.do(chromedp.KeyEvent("p"))
		b.awaitText(".totals", "^6 ")
		b.click(`[aria-label="Remove this namespace"]`)
		b.await("location.hash", `\?namespace=team-1&namespace=shop$`)
		b.awaitText(".totals", "^5 ")
	})
	at("the other filters reach the API", "findings", func(_ *testing.T, b *browser) {
		b.press("More filters")
		b.typeInto("select[name=scope]", "c")
		b.awaitText(objectCells, "^Namespace shop$")
		b.typeInto("[name=newerThan]", "7d")
		b.typeInto("[name=olderThan]", "7x")
		b.awaitText("#refusal, .empty", `^OlderThan: "7x" is not a duration[^\n]*$`)
		b.do(chromedp.KeyEvent("\bd"))
		b.awaitText(".empty", "^No findings match.$")
		b.await("location.hash", `\?scope=Cluster&olderThan=7d&newerThan=7d$`)
	})
	at("a mistyped filter is no all-clear", "findings?constraint=makred", func(_ *testing.T, b *browser) {
		b.awaitText("#unknown h2, .totals, .empty", "^No such constraint: makred$")
		b.open(proxy.url + "/#/findings?constraint=makred&constraint=notes")
		b.awaitText("#unknown h2, .totals", "^1 finding .*\nNo such constraint: makred$")
		b.open(proxy.url + "/#/findings?namespace=shpo")
		b.awaitText("#unknown h2, .totals, .empty", "^No such namespace: shpo$")
		b.open(proxy.url + "/#/history?kind=Pdo")
		b.awaitText("#unknown h2, .totals, .empty", "^No such kind is audited: Pdo$")
		b.open(proxy.url + "/#/findings?namespce=shop")
		b.awaitText("#refusal, .totals", `^The address has the parameter "namespce"[^\n]*$`)
	})
	at("the pager stays true while findings go", "findings", func(_ *testing.T, b *browser) {
		b.press("Next")
		b.awaitText(".pager", "^51–100 of 134 ")
		env.delete(configMap("bulk/copy-0", bad))
		b.awaitText(".pager", "^50 of 133 ")
		b.press("Next")
		b.awaitText(".pager", "^100–133 of 133 ")
		b.press("First")
		b.awaitText(".pager", "^1–50 of 133 ")
	})
	at("history", "history", func(t *testing.T, b *browser) { checkHistoryView(t, env, b, proxy, policies) })
}
