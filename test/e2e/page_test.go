package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

const (
	objectCells = "td.object"
	markup      = `<img src=x onerror="document.title='run'"><script>document.title='run'</script><a href="#/pool">&amp; =1+1</a>`
)

func TestThePageInABrowser(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	objects, _ := teams(4)
	env.apply(append(objects, namespace("bulk", good), configMap("team-1/fine", good),
		configMapWith("team-2/odd", good, "note", markup+strings.Repeat(" long", 200)+" end\u202e"))...)
	env.createMany(env.parse(configMap("bulk/copy", bad))[0], 60)
	policies := []string{
		strings.Replace(marked(onConfigMaps+", excludedNamespaces: [kube-system]"), "{name: marked}",
			`{name: marked, annotations: {description: "Finds <b>marks</b>."}}`, 1),
		strings.Replace(template("Quoted", `violation[{"msg": note, "details": {"note": note}}] { note := input.review.object.data.note }`),
			"names:", "validation: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}, names:", 1),
		withSpec(constraint("Quoted", "notes", onConfigMaps), "enforcementAction: warn, parameters: {tags: [<i>]}"),
	}
	leader, workers := env.pool(2, env.policies(policies...), env.opa("").flag(), "--replicate-cluster=v1/namespaces")
	leader.awaitWorkers("w1", "w2")
	page, b := newPageProxy(t, leader).url, newBrowser(t, program)

	t.Log("the overview leads to a constraint, and that to its findings")
	b.open(page)
	b.awaitText("#coverage", "^Complete$")
	b.awaitText(".tile", `^Findings 65 .*\nDeny 64\nWarn 1\n`)
	b.awaitText(".ranking li", `^marked Marked 64\nnotes Quoted 1\nbulk 60\nteam-2 2\n`)
	b.await(`document.querySelector(".chart svg").ariaLabel`, "to 65$")
	b.press("marked")
	b.awaitText("h1, .description", `^Marked/marked\nFinds <b>marks</b>\.$`)
	b.awaitText(".tile", `^Objects that fail 64 .*\nObjects that pass 2 .*\nTime spent [\d.,]+ .?s `)
	b.do(chromedp.Click(chromedp.CSS(`.ranking a[title="team-1"]`)))
	b.awaitText(objectCells, "^ConfigMap in team-1 cm$")
	b.await("location.hash", `^#/findings\?constraint=Marked%2Fmarked&namespace=team-1$`)

	t.Log("pages, filters and the export work by keyboard")
	b.press("Clear")
	b.awaitText(".pager", "^1–50 of 65")
	b.press("Next")
	b.awaitText(".pager", "^51–65 of 65")
	// KeyEvent would also type the character, even though the page has handled the key as a shortcut.
	_, err := chromedp.Call(b.tab, input.DispatchKeyEvent,
		input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "/", Text: "/"})
	require.NoError(t, err)
	b.do(chromedp.KeyEvent("TEAM-"))
	b.awaitText(".totals", "^5 findings")
	b.do(chromedp.Focus(chromedp.CSS("select[name=action]")), chromedp.KeyEvent("d"))
	b.awaitText(objectCells, `^(ConfigMap in team-\d cm\n?){4}$`)
	b.press("CSV")
	require.Equal(t, 1+4, strings.Count(b.downloaded("findings*.csv"), "\n"))

	t.Log("an address holds its filters, and a fixed object vanishes")
	address, err := chromedp.Run(b.tab, chromedp.Location())
	require.NoError(t, err)
	b.open(address)
	b.awaitText(objectCells, `^(ConfigMap in team-\d cm\n?){4}$`)
	env.apply(configMap("team-3/cm", good))
	b.awaitText(objectCells, `^(ConfigMap in team-[012] cm\n?){3}$`)
	b.press("History")
	b.awaitText("tbody tr", `^\S+ after \d+ \w+ resolved deny Marked marked ConfigMap in team-3 cm it is marked`)

	t.Log("markup is text")
	b.open(page + "/#/findings?action=warn")
	b.awaitText(".message", "^"+regexp.QuoteMeta(markup)+`( long){200} end\\u202e$`)
	b.press("Details")
	b.awaitText("td pre", regexp.QuoteMeta(strings.TrimSuffix(strconv.Quote(markup), `"`)))
	b.press("notes")
	b.awaitText("pre", `^tags: \["<i>"\]\n`)
	b.await(`document.querySelectorAll("main img, main script, main i, .message a").length + document.title`,
		"^0.*Quoted/notes · Shardkeeper$")
	b.await(`performance.getEntriesByType("resource").every((entry) => entry.name.startsWith(location.origin))`, "true")

	t.Log("the colours follow the system, unless they are switched")
	const background = "getComputedStyle(document.body).backgroundColor"
	b.setScheme("dark")
	b.await(background, `^rgb\(\d\d, `)
	b.press("◐")
	b.await(background, `^rgb\(2\d\d, `)

	t.Log("the pool shows its leader, its OPA and a handover")
	b.press("Pool")
	b.awaitText(".tile", `^Leader c1\nWorkers 2\n`)
	b.awaitText("[data-key=OPAs] tbody tr", `push whole \d+\.\d s$`)
	terminate(workers[0])
	b.awaitText(`[data-key="Recent handovers"] tbody tr`, `w1 w2 \d+`)
	b.await(`[...new Set([...document.querySelectorAll("a.shard")].map((shard) => /held by (\w+)/.exec(shard.title)?.[1]))]`, "^w2$")

	t.Log("a gap comes first, and nothing then reads as all clear")
	env.policies(append(policies, template("Broken", "not Rego"), constraint("Broken", "broken", onConfigMaps))...)
	b.press("Overview")
	b.awaitText("main > :first-child", "^The audit is incomplete.*its template is broken")
	b.awaitText(".ranking li", "broken Broken unknown")
	b.open(page + "/#/findings?constraint=broken")
	b.awaitText(".empty", "there may be some")
	leader.Kill()
	b.awaitText("#coverage, main > :first-child", "^Not connected\n.*may be out of date")
}

func TestThePageAsksForAToken(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	settings := []string{env.policies(marked(onConfigMaps)), "--grant=api=token-file:" + env.file("tokens", "s3cret")}
	certFile, keyFile, err := env.sandbox.Certificate("pool")
	require.NoError(t, err)
	withTLS := env.run(append(settings, "--tls-cert-file", certFile, "--tls-key-file", keyFile)...)
	proxied := newPageProxy(t, env.start("run", "proxied", settings...)).url
	b := newBrowser(t, program)
	signIn := func(token string) {
		b.await("document.activeElement.id", "^token$")
		b.do(chromedp.KeyEvent(fmt.Sprint(token, "\r")))
	}
	const view, listed = "/#/findings?namespace=default", "^ConfigMap in default cm$"
	b.open(strings.Replace(withTLS.url, "http:", "https:", 1) + view)
	signIn("wrong")
	b.awaitText(".refusal", "That token was refused")
	signIn("s3cret")
	b.awaitText(objectCells, listed)
	b.press("JSON Lines")
	require.Contains(t, b.downloaded("findings*.jsonl"), "it is marked")
	b.await("location.href + document.cookie + localStorage.length", `namespace=default0$`)
	b.press("Sign out")
	b.awaitText("h1, td", "^Sign in$")

	t.Log("pools under two prefixes of one host do not get each other's token")
	b.open(proxied + view)
	signIn("s3cret")
	b.awaitText(objectCells, listed)
	b.open(strings.Replace(proxied, pagePrefix, otherPagePrefix, 1) + view)
	b.awaitText("h1, "+objectCells, "Sign in|ConfigMap")
	require.Equal(t, "Sign in", b.eval(`document.querySelector("h1").innerText`))
	b.open(proxied + view)
	b.awaitText(objectCells, listed)
}
