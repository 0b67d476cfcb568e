package e2e

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The subtests share a pool, and each leaves its fault in place for the next.
func TestThePageDuringFaults(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	env.apply(namespace("a", good), namespace("b", good), configMap("a/bad", bad), ingress("a/web", "a.example"))
	env.createMany(env.parse(configMap("a/fine", good))[0], 7)
	env.createMany(env.parse(configMap("b/fine", good))[0], 12)
	// Enough kinds for each worker to hold some objects.
	broad := rule("Broad", `violation[{"msg": "never"}] { false }`,
		`kinds: [{apiGroups: ["*"], kinds: [Namespace, Service, Ingress, ClusterRole, ClusterRoleBinding, Role, RoleBinding]}]`)
	inNamespaces := func(names string) string { return marked(onConfigMaps + ", namespaces: [" + names + "]") }
	engine := env.opa("")
	// The Lease outlasts the pause of the API server, since no OPA is listed between two terms.
	leader, workers := env.pool(2, env.policies(inNamespaces("a, b"), broad), engine.flag(), "--replicate-cluster=v1/namespaces",
		"--leader-elect-lease-duration=20m", "--leader-elect-renew-deadline=10m")
	leader.awaitWorkers("w1", "w2")
	at := newBrowser(t, program).subtestsAt(t, leader.url)

	at("passing objects are right or unknown", "constraint/Marked/marked", func(t *testing.T, b *browser) {
		const passing = `[data-key="Objects that pass"] strong`
		b.awaitText(passing, "^19$")
		counts := b.record(passing)
		env.policies(inNamespaces("a"), broad)
		b.awaitText(passing, "^7$")
		env.createMany(env.parse(configMap("a/worse", bad))[0], 5)
		b.awaitText(".tile strong", "^6\n7\n")
		require.Subset(t, []string{"19", "unknown", "7"}, counts())
	})
	at("a hidden tab's title shows a gap, and a deleted constraint leaves none", "overview", func(_ *testing.T, b *browser) {
		b.await("document.title", "^Overview")
		b.setHidden(true)
		env.policies(inNamespaces("a"), broad, rule("Broken", "not Rego", onConfigMaps))
		b.await("document.title", "^Incomplete · Overview")
		b.setHidden(false)
		b.press("broken Broken")
		b.awaitText("#coverage, .tile strong", "^Incomplete\nunknown\nunknown")
		env.policies(inNamespaces("a"), broad)
		b.awaitText("#coverage, .alarm, .tile", "^Complete\nThe pool has no constraint Broken/broken$")
	})
	at("a dead OPA colours its tile", "pool", func(_ *testing.T, b *browser) {
		b.awaitText(".tile[data-key=OPAs]:not(.failed)", "^OPAs 1 longest lag")
		engine.Kill()
		env.apply(namespace("c", good))
		b.awaitText(".tile.failed", "^OPAs 1 1 failing$")
	})
	at("layout", "pool", func(t *testing.T, b *browser) { checkLayout(t, b, leader.url) })
	at("the count of objects outlasts a worker", "overview", func(t *testing.T, b *browser) {
		const objects = "[data-key=Objects] strong"
		count := func() string {
			status, err := leader.status()
			if err != nil {
				return err.Error()
			}
			sum := 0
			for _, kind := range status.Kinds {
				sum += kind.Objects
			}
			return strconv.Itoa(sum)
		}
		leader.awaitWorkers("w1", "w2")
		before := count()
		b.awaitText(objects, "^"+before+"$")
		shown := b.record(objects)
		answered := watch(t, count)
		workers[0].Kill()
		leader.awaitWorkers("w2")
		b.awaitText("#coverage", "^Complete$")
		require.Equal(t, []string{before}, answered())
		require.Equal(t, []string{before}, shown())
	})
	at("a paused API server is named first", "overview", func(t *testing.T, b *browser) {
		env.kube.Server.Signal(syscall.SIGSTOP)
		defer env.kube.Server.Signal(syscall.SIGCONT)
		b.awaitText("#gaps li", "^worker w2 the API server does not answer")
		b.awaitText("#gaps > ul > li", "it may be out of date: the API server does not answer")
		b.awaitText("[data-key=Objects]", "stale")
		require.NotContains(t, b.eval(`document.querySelector("#gaps").textContent`), "behind")
	})
	at("without Redis the pool is unknown, and not empty", "pool", func(t *testing.T, b *browser) {
		leader.awaitWorkers("w2")
		b.awaitText("#coverage, .tile", `^Complete\nLeader c1\nWorkers 1\n`)
		env.redis.Kill()
		b.awaitText("#gaps", "cannot use Redis")
		b.awaitText(".outdated .tile", `^Leader c1\nWorkers 1\n.*\nOPAs 1 `)
		b.open(leader.url + "/#/pool")
		b.awaitText(".tile", "^Leader unknown\nWorkers unknown\nOPAs unknown$")
		require.NotRegexp(t, "no OPA|No worker", b.eval("document.body.innerText"))
		b.press("Overview")
		b.awaitText(".tile", `^Findings 6 incomplete\nObjects [1-9]\d* stale`)
	})
}
