package charts

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// admitAll is the policy of an OPA that is an admission webhook. Without it, OPA answers the API server with an error.
const admitAll = `package system
main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": input.request.uid, "allowed": true}}`

// startWebhookOPA returns an OPA that also listens with TLS, and the webhook that sends every write there.
func (c *cluster) startWebhookOPA(hook, config string) (opa *testbed.OPA, webhook string) {
	c.t.Helper()
	port, err := c.sandbox.Port()
	require.NoError(c.t, err)
	certFile, keyFile, err := c.sandbox.Certificate(hook)
	require.NoError(c.t, err)
	opa = c.startOPA(config, "--addr=https://"+testbed.Loopback(port), "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)
	return opa, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %[1]s},
		webhooks: [{name: %[1]s.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Fail,
		clientConfig: {url: "https://%[2]s", caBundle: %[3]q},
		rules: [{operations: [CREATE, UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]}]}`,
		hook, testbed.Loopback(port), base64.StdEncoding.EncodeToString([]byte(readText(c.t, certFile))))
}

// emptyRedis deletes key by key, since the chart's user may not flush.
func (c *cluster) emptyRedis() {
	c.t.Helper()
	client := c.redis(c.secret("redis", "password"))
	script := `for _, key in ipairs(redis.call('SCAN', 0, 'COUNT', 100000)[2]) do redis.call('DEL', key) end return 1`
	require.NoError(c.t, client.Eval(c.t.Context(), script, nil).Err())
}

func (c *cluster) awaitLog(text string) {
	c.t.Helper()
	c.eventually(func() error {
		if !strings.Contains(c.kubelet.logs(), text) {
			return fmt.Errorf("no Pod has logged %q", text)
		}
		return nil
	})
}

func TestOPAsThatAreFailClosedWebhooksAreReloadedUnaided(t *testing.T) {
	c := newCluster(t)
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: opa}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: gone}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: stranger}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: admit, labels: {openpolicyagent.org/policy: rego}},
  data: {main.rego: %q, loaded.rego: "package loaded\nanswer := \"yes\""}}`, admitAll))
	pushed, pushedHook := c.startWebhookOPA("pushed", "")
	c.install(values(t, `
settings: {namespaces: [shop], opa-url: [`+pushed.URL()+`]}
auth: {grants: ["bundle:*=serviceaccount:shop/opa", api=serviceaccount:shop/opa, api=serviceaccount:shop/gone]}`))
	c.awaitInOPA(pushed, "data.loaded.answer", "yes")

	// The pool has not seen these tokens yet, so it has no cached TokenReview for them.
	valid := c.tokenOf("opa")
	deleted := c.tokenOf("gone")
	stranger := c.tokenOf("stranger")
	otherAudience := c.tokenOf("opa", "elsewhere")
	require.NoError(t, c.client.CoreV1().ServiceAccounts("shop").Delete(t.Context(), "gone", metav1.DeleteOptions{}))
	pollingConfig := c.pollingConfig(c.tokenOf("opa"))
	c.apply(pushedHook)
	pushed.Kill()
	c.awaitLog("lost the Lease")
	// With Redis emptied too, the pool has no plan until a coordinator leads.
	c.emptyRedis()

	statusFor := func(token string) error {
		pool := c.api()
		pool.token = token
		_, err := pool.status()
		return err
	}
	c.eventually(func() error { return statusFor(valid) })
	forged := valid[:strings.LastIndex(valid, ".")] + stranger[strings.LastIndex(stranger, "."):]
	for token, code := range map[string]string{deleted: "401", otherAudience: "401", forged: "401", "nonsense": "401", stranger: "403"} {
		require.ErrorContains(t, statusFor(token), code)
	}

	// Writes to the cluster still fail, so this OPA must get its bundle without a Lease or a TokenReview.
	polling, _ := c.startWebhookOPA("polling", pollingConfig)
	c.awaitInOPA(polling, "data.loaded.answer", "yes")

	require.NoError(t, pushed.Restart(t.Context()))
	c.awaitInOPA(pushed, "data.loaded.answer", "yes")
	c.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: writes-work-again}}`)
	c.awaitLog("the election has recovered")
	c.eventually(func() error {
		if problems := fmt.Sprint(c.awaitComplete().Problems); strings.Contains(problems, "Lease") {
			return fmt.Errorf("the leader has not taken the Lease: %s", problems)
		}
		return nil
	})
	for _, token := range []string{valid, deleted, stranger, otherAudience} {
		require.NotContains(t, c.kubelet.logs(), token)
	}
}
