package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/notify"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const webhookSecret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

// receiver stands in for a webhook's endpoint and for Slack. It checks signatures with the standard's own library.
type receiver struct {
	*httptest.Server
	t testing.TB

	mu sync.Mutex
	// failing makes it answer 503, after it has recorded the request in refused.
	failing           bool
	refused, received []notify.Notification
	slack             []string
	// expected is how many of received expect has returned.
	expected int
}

func newReceiver(t testing.TB) *receiver {
	r := &receiver{t: t}
	verifier, err := standardwebhooks.NewWebhook(webhookSecret)
	require.NoError(t, err)
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if strings.HasPrefix(request.URL.Path, "/slack") {
			var message struct{ Text string }
			assert.NoError(t, json.Unmarshal(body, &message))
			r.slack = append(r.slack, message.Text)
			return
		}
		var n notify.Notification
		assert.NoError(t, verifier.Verify(body, request.Header))
		assert.NoError(t, json.Unmarshal(body, &n))
		assert.Equal(t, n.ID, request.Header.Get("Webhook-Id"))
		if r.failing {
			r.refused = append(r.refused, n)
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if !slices.ContainsFunc(r.received, func(other notify.Notification) bool { return other.ID == n.ID }) {
			r.received = append(r.received, n)
		}
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) setFailing(failing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failing = failing
}

// describe returns a line like "findings.opened shop ConfigMap/cart", or a summary's reasons and totals.
func describe(n notify.Notification) string {
	switch n.Type {
	case notify.Opened, notify.Resolved:
		return fmt.Sprint(n.Type, " ", n.Data.Namespace, " ", n.Data.Workload)
	case notify.Summary:
		return fmt.Sprint(strings.Join(n.Data.Reasons, "; "), " ", n.Data.Open)
	default:
		return string(n.Type)
	}
}

// expect waits for the next notifications, and fails if they are other ones.
func (r *receiver) expect(want ...string) (next []notify.Notification) {
	r.t.Helper()
	testbed.Eventually(r.t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if next = slices.Clone(r.received[r.expected:]); len(next) < len(want) {
			return fmt.Errorf("got %v, want %v", next, want)
		}
		return nil
	})
	next, r.expected = next[:len(want)], r.expected+len(want)
	for i, n := range next {
		require.Equal(r.t, want[i], describe(n))
	}
	return next
}

func (r *receiver) awaitSlack(text string) (all string) {
	r.t.Helper()
	testbed.Eventually(r.t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if all = strings.Join(r.slack, "\n---\n"); !strings.Contains(all, text) {
			return fmt.Errorf("Slack lacks %q: %s", text, all)
		}
		return nil
	})
	return all
}

func (r *receiver) webhook(env *environment) string {
	return fmt.Sprintf("{name: tickets, webhook: {url: %q, secretFile: %q}}", r.URL, env.file("secret", webhookSecret+"\n"))
}

// awaitAlerts waits for lines like "shop ConfigMap/cart high payments", or an alert's name if it is not about a finding.
func awaitAlerts(t testing.TB, alertmanager *testbed.Alertmanager, want ...string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		alerts, err := alertmanager.Alerts()
		var lines []string
		for _, alert := range alerts {
			switch labels := alert.Labels; labels["alertname"] {
			case "ShardkeeperFinding":
				lines = append(lines,
					strings.Join([]string{labels["namespace"], labels["workload"], labels["severity"], labels["owner"]}, " "))
			case "ShardkeeperAuditIncomplete":
				lines = append(lines, labels["alertname"])
			}
		}
		if err != nil {
			return err
		}
		return sameLines(want, lines)
	})
}

// replica returns a marked ConfigMap that the StatefulSet web controls.
func replica(key string) string {
	return strings.Replace(configMap(key, bad), "metadata: {",
		"metadata: {ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: web, uid: u, controller: true}], ", 1)
}

func TestAFindingIsNotifiedExemptedExpiredAndFixed(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("shop", "team: payments"), namespace("lab", good))
	env.createMany(env.parse(configMap("lab/old", bad))[0], 30)
	const rego = `violation[{"msg": sprintf("%s is <!channel>\nmarked", [input.review.name])}] { input.review.object.metadata.labels.bad }`
	policies := []string{annotated(rule("Marked", rego, onConfigMaps),
		"shardkeeper.io/severity: high, shardkeeper.io/remediation: Unmark it.")}
	hook := newReceiver(t)
	alertmanager, err := env.sandbox.StartAlertmanager(t.Context())
	require.NoError(t, err)
	deadPort, err := env.sandbox.Port()
	require.NoError(t, err)
	settings := []string{env.policies(policies...), "--owner-key=team", "--notifications", env.file("notifications.yaml", fmt.Sprintf(
		`{groupWait: 100ms, gapAfter: 1h, pageURL: "https://audit.example.com/",
		targets: [{name: dead, slack: {url: "http://%s/T0KEN"}}, %s,
		{name: payments, match: {owners: [payments]}, slack: {url: "%s/slack"}}, {name: alerts, alertmanager: {url: %q}}]}`,
		testbed.Loopback(deadPort), hook.webhook(env), hook.URL, alertmanager.URL))}
	leader, _ := env.pool(1, settings...)
	hook.expect("the first audit has finished map[high:30]")

	t.Log("a workload is notified once, however its objects come and go")
	env.apply(replica("shop/web-0"))
	opened := hook.expect("findings.opened shop StatefulSet/web")[0]
	require.Equal(t, "https://audit.example.com/#/findings?namespace=shop&workload=StatefulSet%2Fweb", opened.Data.URL)
	hook.awaitSlack("New findings on StatefulSet shop/web (owner: payments)\n" +
		"• [high] Marked/marked: web-0 is &lt;!channel&gt; marked\n↳ To fix it: Unmark it.\n")
	const firing = "shop StatefulSet/web high payments"
	awaitAlerts(t, alertmanager, firing)
	env.apply(replica("shop/web-1"))
	env.delete(replica("shop/web-0"))
	env.delete(configMap("lab/old-0", bad))
	hook.expect("findings.resolved lab ConfigMap/old-0")
	leader.awaitNote("notifications to dead: they are being retried: it cannot be reached")
	status := runCommand(t, plainBuild, "status", "--server", leader.url).stdout
	require.Regexp(t, `\ndead +slack +[1-3] +- +it cannot be reached`, status)
	require.NotContains(t, status+leader.Log(), "T0KEN")

	t.Log("an Exemption ends the alert, and the next leader tells of its end")
	env.policies(append(policies, exemption("web", "namespaces: [shop]", time.Now().Add(time.Hour)))...)
	awaitAlerts(t, alertmanager)
	hook.setFailing(true)
	env.apply(configMap("shop/exempt", bad), configMap("lab/new", bad))
	env.delete(configMap("shop/exempt", bad))
	leader.awaitNote("notifications to tickets: they are being retried: it answers 503")
	leader.Kill()
	hook.setFailing(false)
	require.NoError(t, alertmanager.Restart(t.Context()))
	env.policies(append(policies, exemption("web", "namespaces: [shop]", time.Now().Add(-time.Second)))...)
	env.coordinator("c2", settings...)
	resent := hook.expect("findings.opened lab ConfigMap/new", "findings.opened shop StatefulSet/web")
	hook.mu.Lock()
	require.Equal(t, hook.refused[0], resent[0], "the next leader sends the same, under the same ID")
	hook.mu.Unlock()
	require.True(t, resent[1].Data.Violations[0].ExemptionEnded)
	awaitAlerts(t, alertmanager, firing, "lab ConfigMap/new high ")

	env.delete(replica("shop/web-1"))
	hook.expect("findings.resolved shop StatefulSet/web")
	awaitAlerts(t, alertmanager, "lab ConfigMap/new high ")
	require.NotContains(t, hook.awaitSlack("Resolved on StatefulSet shop/web"), "lab/", "a team is told only of its own")

	t.Log("a new constraint, a large edit and a rebuilt ledger each give one summary")
	env.policies(append(policies, constraint("Marked", "again", onConfigMaps))...)
	hook.expect("new, and audited for the first time: Marked/again map[high:60]")
	env.policies(append(policies, constraint("Marked", "again", onConfigMaps+", namespaces: [shop]"))...)
	hook.expect("too many changes to list: 0 workloads have new findings, and 30 have resolved ones map[high:30]")
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	hook.expect("the ledger has been rebuilt, so what changed meanwhile is not known map[high:30]")
	env.apply(configMap("lab/new", good))
	hook.expect("findings.resolved lab ConfigMap/new")
	awaitAlerts(t, alertmanager)
}

func TestAGapThatLastsIsNotifiedEvenWithoutRedis(t *testing.T) {
	env := newEnvironment(t)
	const quoting = `violation[{"msg": input.review.object.data.a}] { input.review.object.metadata.labels.bad }`
	policies := []string{rule("Quoting", quoting, `kinds: [{apiGroups: [""], kinds: [Secret]}]`)}
	hook := newReceiver(t)
	alertmanager, err := env.sandbox.StartAlertmanager(t.Context())
	require.NoError(t, err)
	leader, _ := env.pool(1, env.policies(policies...), "--notifications", env.file("notifications.yaml",
		fmt.Sprintf(`{groupWait: 100ms, gapAfter: 2s, targets: [%s, {name: alerts, alertmanager: {url: %q}}]}`, hook.webhook(env),
			alertmanager.URL)))
	// A slow start is a gap too, so this test looks only for the latest notification of a type.
	await := func(event notify.Type, text string) {
		t.Helper()
		testbed.Eventually(t, func() error {
			hook.mu.Lock()
			defer hook.mu.Unlock()
			for i, n := range hook.received[hook.expected:] {
				if encoded, _ := json.Marshal(n); n.Type == event && strings.Contains(string(encoded), text) {
					hook.expected += i + 1
					return nil
				}
			}
			return fmt.Errorf("no %s has %q: %v", event, text, hook.received)
		})
	}
	await(notify.Summary, "the first audit")

	t.Log("a message that may quote a Secret is not sent")
	env.apply(objectYAML("v1", "Secret", "default/s", bad, "data: {a: czNjcmV0}"))
	await(notify.Opened, "it may quote a Secret")
	leader.awaitRoute(api.ViolationsPath, http.StatusOK, "czNjcmV0")

	leader.expect("quoting default/s")
	env.policies(append(policies, template("Broken", "not Rego"), constraint("Broken", "broken", onPods))...)
	awaitAlerts(t, alertmanager, "ShardkeeperAuditIncomplete", "default Secret/s  ")
	await(notify.Incomplete, "")
	env.policies(policies...)
	await(notify.Complete, "")
	awaitAlerts(t, alertmanager, "default Secret/s  ")

	env.redis.Kill()
	await(notify.Incomplete, "LedgerUnavailable")
	awaitAlerts(t, alertmanager, "ShardkeeperAuditIncomplete", "default Secret/s  ")
	_, err = env.sandbox.StartRedisOn(t.Context(), env.redis.Port)
	require.NoError(t, err)
	await(notify.Complete, "")
	awaitAlerts(t, alertmanager, "default Secret/s  ")
}

func TestOnlyARealFixIsResolvedAndCounted(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("shop", "team: payments"), namespace("gone", "team: payments"), replica("shop/web-0"), configMap("gone/cm", bad))
	const rego = `violation[{"msg": input.review.object.metadata.labels.bad}] { f }
		f = true { true } f = false { input.review.object.metadata.labels.torn }`
	policy, hook := rule("Marked", rego, onConfigMaps), newReceiver(t)
	settings := []string{env.policies(policy), "--owner-key=team", "--notifications", env.file("notifications.yaml", fmt.Sprintf(
		`{groupWait: 100ms, targets: [%s]}`, strings.Replace(hook.webhook(env), "{", "{match: {owners: [payments]}, ", 1)))}
	leader, workers := env.pool(1, settings...)
	hook.expect("the first audit has finished map[none:2]")
	leader.awaitTrend("", "map[none:2]")
	began := time.Now()

	t.Log("neither another action, another message nor a failed evaluation is a fix")
	env.policies(strings.Replace(policy, "spec: {match:", "spec: {enforcementAction: warn, match:", 1))
	leader.awaitRoute(api.SearchPath+"?action=warn", http.StatusOK, `"total":2`)
	env.apply(strings.Replace(replica("shop/web-0"), bad, "bad: reworded", 1))
	reworded := hook.expect("findings.opened shop StatefulSet/web", "findings.resolved shop StatefulSet/web")
	require.True(t, reworded[1].Data.Violations[0].OthersRemain)
	env.apply(strings.Replace(replica("shop/web-0"), bad, "bad: reworded, torn: x", 1))
	require.True(t, hook.expect("findings.opened shop StatefulSet/web")[0].Data.Violations[0].Finding.Error)
	env.apply(configMap("shop/barrier", bad))
	hook.expect("findings.opened shop ConfigMap/barrier")
	require.Empty(t, leader.awaitTrend("", "map[none:3]").Fixes)

	t.Log("the time to fix is that of the workload, also under the next leader")
	terminate(leader)
	leader = env.coordinator("c2", settings...)
	lasted := time.Since(began)
	env.delete(replica("shop/web-0"))
	hook.expect("findings.resolved shop StatefulSet/web")
	fixes := leader.awaitTrend("", "map[none:2]").Fixes["none"]
	require.Equal(t, 1, fixes.Count)
	require.GreaterOrEqual(t, fixes.MeanSeconds, lasted.Truncate(time.Second).Seconds())

	t.Log("the owner of a deleted Namespace is told of what went with it")
	workers[0].Signal(syscall.SIGSTOP)
	env.delete(configMap("gone/cm", bad))
	env.removeNamespace("gone")
	leader.awaitRoute(api.SearchPath+"?namespace=gone", http.StatusOK, "no such namespace")
	workers[0].Signal(syscall.SIGCONT)
	hook.expect("findings.resolved gone ConfigMap/cm")
}
