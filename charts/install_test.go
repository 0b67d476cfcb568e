package charts

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func exampleFindings() []string {
	return []string{"pods sandbox/trial", "owner shop/cart-0", "ingresses sandbox/trial", "ingresses shop/storefront"}
}

// applyExamples applies a folder of examples/. It waits for any CRD that the files need.
func (c *cluster) applyExamples(folder string) {
	c.t.Helper()
	paths, err := filepath.Glob(inCheckout("examples", folder, "*.yaml"))
	require.NoError(c.t, err)
	for _, path := range paths {
		c.apply(readText(c.t, path))
	}
}

func (c *cluster) startOPA(config string, args ...string) *testbed.OPA {
	c.t.Helper()
	opa, err := c.sandbox.StartOPA(c.t.Context(), config, args...)
	require.NoError(c.t, err)
	logOnFailure(c.t, opa.Process)
	return opa
}

func (c *cluster) awaitInOPA(opa *testbed.OPA, expression, want string) {
	c.t.Helper()
	c.eventually(func() error {
		var got string
		if err := opa.Query(expression, &got); err != nil || got == want {
			return err
		}
		return fmt.Errorf("%s is %q, and not %q", expression, got, want)
	})
}

// may reports whether a component's ServiceAccount is allowed a request such as "list pods", "patch
// deployments.apps" or "get leases.coordination.k8s.io other".
func (c *cluster) may(component, request string) bool {
	c.t.Helper()
	words := append(strings.Fields(request), "")
	resource, group, _ := strings.Cut(words[1], ".")
	review, err := c.client.AuthorizationV1().SubjectAccessReviews().Create(c.t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: fmt.Sprintf("system:serviceaccount:%s:%s-%s", namespace, name, component),
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: words[0], Group: group, Resource: resource, Name: words[2],
			},
		},
	}, metav1.CreateOptions{})
	require.NoError(c.t, err)
	return review.Status.Allowed
}

func TestAnInstallAuditsFeedsAndIsWatched(t *testing.T) {
	c := newCluster(t)
	c.applyExamples("cluster")
	notes := c.install()
	require.Contains(t, notes, "NOTHING IS AUDITED YET")
	require.Contains(t, notes, "has no metrics-server")
	c.checkDefaults()
	token := c.secret("api", "token")
	password := c.secret("redis", "password")
	authority := c.caCertificate()
	ledger := c.kubelet.running(ofComponent("redis"))

	// This is the upgrade that the chart's notes advise, with every optional feature on.
	monitor := c.startPrometheus()
	pushed := c.startOPA("")
	alertmanager := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(alertmanager.Close)
	c.apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: opa}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: hello, labels: {openpolicyagent.org/policy: rego}},
  data: {hello.rego: "package hello\nworld := \"loaded\""}}`)
	notes = c.install(values(t, `
settings: {manage-crds: true, emit-audit-events: true, replicate: [v1/pods],
  namespaces: [shop], opa-url: [`+pushed.URL()+`]}
auth: {grants: ["bundle:*=serviceaccount:shop/opa"]}
notifications: {config: {targets: [{name: alerts, alertmanager: {url: "`+alertmanager.URL+`"}}]}}
networkPolicy: {enabled: true}
monitoring: {serviceMonitor: {enabled: true}, prometheusRule: {enabled: true}, dashboards: {enabled: true}}`))
	require.Equal(t, token, c.secret("api", "token"))
	require.Equal(t, password, c.secret("redis", "password"))
	require.Equal(t, authority, c.caCertificate())
	require.Equal(t, ledger, c.kubelet.running(ofComponent("redis")), "an upgrade must not empty Redis")
	require.Len(t, c.kubelet.running(ofComponent("worker")), 2, "an upgrade must leave the replicas to the HPA")

	c.applyExamples("policies")
	c.awaitFindings(exampleFindings()...)
	for _, opa := range []*testbed.OPA{pushed, c.startOPA(c.pollingConfig(c.tokenOf("opa")))} {
		c.awaitInOPA(opa, `data.kubernetes.pods.shop["cart-0"].spec.containers[0].image`, "example.com/cart:2.4.1")
		c.awaitInOPA(opa, "data.hello.world", "loaded")
	}
	c.awaitTotalInStatus()
	c.awaitAuditEvent()
	require.NotContains(t, c.awaitDoctor(), "may not")
	commands := regexp.MustCompile(`exec deployment/`+name+`-coordinator -- (.*)`).FindAllStringSubmatch(notes, -1)
	require.Len(t, commands, 3)
	for _, command := range commands {
		c.eventually(func() error {
			_, err := c.exec(strings.Fields(command[1])...)
			return err
		})
	}
	c.checkDashboards(monitor)
	c.checkAlerts(monitor, pushed)
	for _, secret := range []string{token, password} {
		require.NotContains(t, c.kubelet.logs()+notes, secret)
	}
}

func (c *cluster) checkDefaults() {
	t := c.t
	c.eventually(func() error {
		status, err := c.api().status()
		if err == nil && (status.Leader == "" || len(status.Workers) != 2) {
			err = fmt.Errorf("the leader is %q, and the workers %v", status.Leader, status.Workers)
		}
		return err
	})
	c.awaitRollouts()
	require.Len(t, c.kubelet.running(ofComponent("coordinator")), 2)
	c.eventually(func() error {
		for _, component := range []string{"coordinator", "worker"} {
			budget, err := c.client.PolicyV1().PodDisruptionBudgets(namespace).Get(t.Context(), name+"-"+component, metav1.GetOptions{})
			if err != nil || budget.Status.ExpectedPods != 2 || budget.Status.DisruptionsAllowed != 1 {
				return fmt.Errorf("the budget of %ss is %v: %w", component, budget.Status, err)
			}
		}
		return nil
	})

	anonymous := c.api()
	anonymous.token = ""
	_, err := anonymous.status()
	require.ErrorContains(t, err, "401")
	anonymous.url = strings.Replace(anonymous.url, "https", "http", 1)
	_, err = anonymous.status()
	require.Error(t, err)
	require.NotContains(t, err.Error(), "401", "the API must not be served in the clear")
	require.ErrorContains(t, c.redis("").Ping(t.Context()).Err(), "NOAUTH")
	_, err = c.exec("shardkeeper", "doctor")
	require.ErrorContains(t, err, "no constraint can be evaluated")

	require.True(t, c.may("worker", "watch deployments.apps"))
	require.True(t, c.may("coordinator", "update leases.coordination.k8s.io "+name))
	require.False(t, c.may("worker", "update leases.coordination.k8s.io "+name))
	for _, request := range []string{
		"list secrets", "get secrets", "create pods", "patch configmaps", "create events", "update leases.coordination.k8s.io other",
	} {
		require.False(t, c.may("worker", request) || c.may("coordinator", request), request)
	}
}

// redis returns a client for the Redis that the chart has installed.
func (c *cluster) redis(password string) *redis.Client {
	client := redis.NewClient(&redis.Options{
		Addr: c.kubelet.serviceAddress(name+"-redis", 6379), Password: password, TLSConfig: c.tlsConfig(c.secret("redis-tls", "ca.crt")),
	})
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// tokenOf returns a token for a ServiceAccount in the namespace shop.
func (c *cluster) tokenOf(account string, audiences ...string) string {
	c.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	request, err := c.client.CoreV1().ServiceAccounts("shop").CreateToken(c.t.Context(), account, request, metav1.CreateOptions{})
	require.NoError(c.t, err)
	return request.Status.Token
}

// pollingConfig makes an OPA fetch its bundle from the pool.
func (c *cluster) pollingConfig(token string) string {
	c.t.Helper()
	authority, err := c.sandbox.Write("pool-ca.crt", []byte(c.caCertificate()))
	require.NoError(c.t, err)
	return fmt.Sprintf(`
services: {pool: {url: %q, tls: {ca_cert: %q}, credentials: {bearer: {token: %q}}}}
status: {service: pool}
bundles:
  kubernetes:
    service: pool
    polling: {long_polling_timeout_seconds: 10, min_delay_seconds: 1, max_delay_seconds: 2}`, c.api().url, authority, token)
}

func (c *cluster) awaitTotalInStatus() {
	c.t.Helper()
	c.eventually(func() error {
		for _, constraint := range c.awaitComplete().Constraints {
			if constraint.InStatus == nil {
				return fmt.Errorf("%s has no total in its status", constraint.Name)
			}
		}
		return nil
	})
}

// awaitAuditEvent looks in the release's namespace, since the cluster has none of Gatekeeper's.
func (c *cluster) awaitAuditEvent() {
	c.t.Helper()
	c.eventually(func() error {
		events, err := c.client.CoreV1().Events(namespace).List(c.t.Context(), metav1.ListOptions{FieldSelector: "reason=AuditViolation"})
		if err == nil && len(events.Items) == 0 {
			err = fmt.Errorf("the namespace %s has no audit Event", namespace)
		}
		return err
	})
}

func TestANarrowInstallOnYourOwnRedisWithTLS(t *testing.T) {
	c := newCluster(t)
	c.applyExamples("cluster")
	own, err := c.sandbox.StartRedis(t.Context(), `requirepass "p@ss word"`)
	require.NoError(t, err)
	certFile, keyFile, err := c.sandbox.Certificate("api")
	require.NoError(t, err)
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: mine},
		stringData: {word: "p@ss word\n", token: chosen-by-the-user, tls.crt: %[2]q, ca.crt: %[2]q, tls.key: %q}}`,
		namespace, readText(t, certFile), readText(t, keyFile)))
	c.install(values(t, `
redis: {url: "`+own.URL()+`", existingSecret: mine, existingSecretKey: word}
auth: {existingSecret: mine}
tls: {existingSecret: mine}
coordinator: {replicas: 1}
worker: {replicas: 1}
autoscaling: {mode: none}
rbac: {read: [{apiGroups: [""], resources: [pods]}]}`),
		`--set-file=policies.files.labels\.yaml=../examples/policies/required-labels.yaml`,
		`--set-file=policies.files.hosts\.yaml=../examples/policies/unique-hosts.yaml`)
	require.Len(t, c.kubelet.running(nil), 2)
	require.False(t, c.may("worker", "list configmaps"))

	// A kind that cannot be listed is a gap, and doctor prints the RBAC rule that fixes it.
	c.eventually(func() error {
		_, err := c.exec("shardkeeper", "violations")
		if err == nil || !regexp.MustCompile(`(?s)cart-0.*ingresses.*INCOMPLETE`).MatchString(err.Error()) {
			return fmt.Errorf("no gap names Ingresses: %w", err)
		}
		return nil
	})
	output, err := c.exec("shardkeeper", "doctor")
	require.Error(t, err)
	require.Contains(t, output, `{"verbs":["list","watch"],"apiGroups":["networking.k8s.io"],"resources":["ingresses"]}`)
	c.install("--reuse-values", values(t, `rbac: {extraRead: [{apiGroups: [networking.k8s.io], resources: [ingresses]}]}`))
	require.Contains(t, c.awaitDoctor(), "its audit is complete")

	output, err = helm(t, "uninstall", release, c.kubeconfig())
	require.NoError(t, err, output)
	roles, err := c.client.RbacV1().ClusterRoles().List(t.Context(),
		metav1.ListOptions{LabelSelector: "app.kubernetes.io/instance=" + release})
	require.NoError(t, err)
	require.Empty(t, roles.Items)
}

func TestAnUpgradeToTLSDoesNotRestartARedisThatRunsWithout(t *testing.T) {
	c := newCluster(t)
	small := values(t, smallPool)
	c.install(small, "--set=tls.enabled=false")
	ledger := c.kubelet.running(ofComponent("redis"))
	require.NotContains(t, ledger[0].command, "--tls-port")
	c.install(small)
	c.awaitComplete()
	require.Equal(t, ledger, c.kubelet.running(ofComponent("redis")))
}
