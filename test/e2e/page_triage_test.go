package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestADeveloperWorksThroughTheirTeamsFindingsOnThePage(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	env.apply(namespace("shop", "team: payments"), namespace("other", good), configMap("other/cm", bad),
		replica("shop/web-0"), replica("shop/web-1"), configMapWith("shop/notes.v1", good, "note", markup),
		roleFor(testbed.Limited, "shop/reader", allow("list", "", "configmaps")))
	policies := []string{
		annotated(marked(onConfigMaps), "shardkeeper.io/severity: low, shardkeeper.io/remediation: Remove <b>it</b>."),
		annotated(rule("Noted", `violation[{"msg": input.review.object.data.note}] { true }`, onConfigMaps),
			"shardkeeper.io/severity: critical"),
	}
	pool := env.run(env.policies(policies...), "--grant=api=rbac", "--owner-key=team")
	pool.awaitAs(env.tokenOf(testbed.Admin), api.StatusPath, `"complete":true`)
	b := newBrowser(t, program)
	b.open(pool.url)
	b.await("document.activeElement.id", "^token$")
	b.do(chromedp.KeyEvent(env.tokenOf(testbed.Limited) + "\r"))

	t.Log("the page opens on what to fix first")
	const priorities = `[data-key="Fix first"] tbody tr`
	b.awaitText(priorities, `^critical ConfigMap in shop notes.v1 owner: payments noted: <img .* 1 finding .*\n`+
		`low StatefulSet in shop web owner: payments marked: it is marked Remove <b>it</b>\. 2 findings [^\n]*$`)
	b.awaitText(".masthead nav a", "^Overview\nFindings\nExemptions\nHistory\nPod Security$")
	b.awaitText(".notice", "only findings on kinds and namespaces that limited may list")

	t.Log("the offered Exemption needs a reason, and then covers the workload")
	b.open(pool.url + "/#/findings?owner=payments&severity=low")
	b.press("Exempt it for a while")
	b.awaitText(".offer[open] pre", `name: "web-\*"`)
	offered := b.eval(`document.querySelector(".offer[open] pre").textContent`)
	env.policies(append(policies, offered)...)
	pool.awaitAs(env.tokenOf(testbed.Admin), api.ExemptionsPath, `"state":"invalid"`)
	env.policies(append(policies, strings.Replace(offered, `reason: ""`, "reason: it is <i>moving</i>", 1),
		exemption("old", "name: web-0", time.Now().Add(-time.Hour)))...)
	b.awaitText(".empty", "^No findings match")
	b.press("Include them")
	b.awaitText(".exemption", `^(exempt ?marked-shop-web, ends in \d+ d: it is <i>moving</i>\n?){2}$`)
	b.press("Exemptions")
	b.awaitText("tbody tr", `^expired old marked it is moving 1 finding.*\nactive marked-shop-web marked it is <i>moving</i> 2 findings `)

	t.Log("a fix shows, with the time that it took")
	env.apply(configMap("shop/notes.v1", good))
	b.press("Overview")
	b.awaitText(".tile", `^Findings 0 (?s:.*)\nExempt 2 .*\nTime to fix \d+ (s|min) the mean of 1 fixed$`)

	t.Log("a namespace of another team does not read as clean")
	b.open(pool.url + "/#/findings?namespace=other")
	b.awaitText("#coverage, .alarm, .empty, td", `^Incomplete\n.*limited may not list these kinds there: ConfigMap$`)

	b.open(pool.url + "/#/constraint/Noted/noted")
	b.awaitText(".notice", "only findings on kinds and namespaces that limited may list")

	b.resize(390, 700)
	for _, view := range []string{"overview?owner=payments", "exemptions", "findings?exempt=any", "constraint/Marked/marked"} {
		b.open(pool.url + "/#/" + view)
		b.awaitText(".panel", ".")
		require.Empty(t, b.eval(offScreen), view)
		require.Equal(t, "0", b.eval(`document.querySelectorAll("main img, main b, main i").length`), view)
	}
}

func TestThePageOffersTheCommandThatExplainsAFinding(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	const rbac = "rbac.authorization.k8s.io"
	env.apply(configMap("default/cm", bad), objectYAML(rbac+"/v1", "ClusterRole", "team:reader", bad),
		fmt.Sprintf(`{apiVersion: %s/v1, kind: Role, metadata: {namespace: default, name: "a; b", labels: {%s}}}`, rbac, bad))
	policies := env.policies(marked(`kinds: [{apiGroups: ["*"], kinds: [ConfigMap, ClusterRole, Role]}]`))
	pool := env.run(policies)
	pool.awaitRoute(api.StatusPath, http.StatusOK, `"complete":true`)
	b := newBrowser(t, program)
	for _, kind := range []string{"ConfigMap", "ClusterRole"} {
		b.open(pool.url + "/#/findings?kind=" + kind)
		b.awaitText("tbody tr", "^[^\n]* "+kind+" [^\n]*$")
		b.press("Find out why")
		b.awaitText(".offer[open] pre", "^shardkeeper explain "+kind)
		words := strings.Fields(b.eval(`document.querySelector(".offer[open] pre").textContent`))
		_, verdicts, done := env.explain(append(words[2:], policies)...)
		require.Equal(t, map[string]audit.Verdict{"marked": audit.Fail}, verdicts, done.stderr)
	}

	t.Log("a name that a shell would interpret gets no command")
	b.open(pool.url + "/#/findings?kind=Role")
	b.awaitText("tbody tr", "a; b")
	b.awaitText(".offer summary", "^Exempt it for a while$")
}
