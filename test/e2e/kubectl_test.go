package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// publishedPool returns the ConfigMap with which the chart publishes a pool's Service.
func publishedPool(name, service string) string {
	return objectYAML("v1", "ConfigMap", "kube-public/"+name, `shardkeeper.io/pool: "true"`, "data: {service: "+service+"}")
}

// roleFor returns a Role with one rule, and its binding to a user. The key is NAMESPACE/NAME.
func roleFor(user, key, rule string) string {
	const rbac = "rbac.authorization.k8s.io"
	_, name, _ := strings.Cut(key, "/")
	return objectYAML(rbac+"/v1", "Role", key, good, "rules: ["+rule+"]") + "\n---\n" +
		objectYAML(rbac+"/v1", "RoleBinding", key, good, "roleRef: {apiGroup: "+rbac+", kind: Role, name: "+name+"}",
			fmt.Sprintf("subjects: [{apiGroup: %s, kind: User, name: %q}]", rbac, user))
}

// poolInCluster is a pool behind the Service pool/audit. It grants access to the ServiceAccounts shop/dev and pool/audit-cli.
type poolInCluster struct {
	*environment
	network *testbed.PodNetwork
	pool    *member
	// certFile and keyFile serve the pool, and also log in to the API server as the user localhost.
	certFile, keyFile string
	// token and developer are the token and a kubeconfig of shop/dev, who has only what the chart gives its access.subjects.
	token, developer string
	kubectl          func(kubeconfig string, args ...string) (string, int)
}

const proxyRule = `{apiGroups: [""], resources: [services/proxy], resourceNames: ["https:audit:api"], verbs: [get, create]}`

func startPoolInCluster(t *testing.T) *poolInCluster {
	t.Parallel()
	p := &poolInCluster{kubectl: testbed.Kubectl(t, binary(t, raceBuild))}
	sandbox := testbed.For(t)
	var err error
	p.certFile, p.keyFile, err = sandbox.Certificate("pool")
	require.NoError(t, err)
	p.network = sandbox.StartPodNetwork(t)
	kube, err := sandbox.StartKube(t.Context(), p.network.Flag, "--client-ca-file", p.certFile)
	require.NoError(t, err)
	p.environment = newEnvironmentOn(t, kube)
	const developer = "system:serviceaccount:shop:dev"
	p.apply(namespace("pool", good), namespace("shop", good), configMap("shop/cm", bad),
		objectYAML("v1", "ServiceAccount", "shop/dev", good), objectYAML("v1", "ServiceAccount", "pool/audit-cli", good),
		objectYAML("v1", "Service", "pool/audit", good, "spec: {ports: [{name: api, port: 8080}]}"),
		objectYAML("v1", "Pod", "pool/coordinator", good, "spec: {containers: [{name: main, image: shardkeeper}]}"),
		roleFor(developer, "pool/developer", proxyRule), roleFor(developer, "kube-public/developer", allow("list", "", "configmaps")),
		publishedPool("audit", "pool/audit"))
	require.NoError(t, kube.AddEndpoint(t.Context(), "pool", "audit", "coordinator"))

	config, err := kube.RESTConfig(testbed.Admin)
	require.NoError(t, err)
	issued, err := corev1client.NewForConfigOrDie(config).ServiceAccounts("shop").
		CreateToken(t.Context(), "dev", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	p.token = issued.Status.Token
	p.developer = p.as(clientcmdapi.AuthInfo{Token: p.token})

	p.pool = p.run(p.policies(marked(onConfigMaps)), "--pod-security=restricted", "--tls-cert-file", p.certFile, "--tls-key-file",
		p.keyFile,
		"--grant=api=serviceaccount:shop/dev", "--grant=preview=serviceaccount:shop/dev", "--grant=api=serviceaccount:pool/audit-cli")
	p.network.LeadTo(p.address())
	p.eventually(p.developer, 0, "it is marked", "violations")
	return p
}

func (p *poolInCluster) address() string {
	_, address, _ := strings.Cut(p.pool.url, "://")
	return address
}

func (p *poolInCluster) as(user clientcmdapi.AuthInfo) (kubeconfig string) {
	return p.editKubeconfig(func(_ *clientcmdapi.Cluster, old *clientcmdapi.AuthInfo) { *old = user })
}

// eventually waits until kubectl shardkeeper exits with a code, and prints a text.
func (p *poolInCluster) eventually(kubeconfig string, wantCode int, want string, args ...string) {
	p.t.Helper()
	testbed.Eventually(p.t, func() error {
		output, code := p.kubectl(kubeconfig, append([]string{"shardkeeper"}, args...)...)
		require.NotContains(p.t, output, p.token)
		if code != wantCode || !strings.Contains(output, want) {
			return fmt.Errorf("%v: got exit code %d, want %d and %q:\n%s", args, code, wantCode, want, output)
		}
		return nil
	})
}

func TestKubectlReachesThePoolThroughTheAPIServer(t *testing.T) {
	p := startPoolInCluster(t)
	p.checkCommands()
	p.checkLogins()
	p.checkFindingThePool()
	p.checkWatch()
	require.NotContains(t, p.pool.Log(), p.token)
	terminate(p.pool)
	p.eventually(p.developer, 2, "no NetworkPolicy or firewall keeps the API server from it", "status")
	p.checkOwnFindings()
	p.checkRedirects()
}

// checkOwnFindings asks as a person who is no ServiceAccount, and who may list ConfigMaps in one namespace.
func (p *poolInCluster) checkOwnFindings() {
	p.apply(configMap("default/others", bad), roleFor(testbed.Limited, "pool/person", proxyRule),
		roleFor(testbed.Limited, "shop/person", allow("list", "", "configmaps")))
	p.pool = p.run(p.policies(marked(onConfigMaps)), "--tls-cert-file", p.certFile, "--tls-key-file", p.keyFile, "--grant=api=rbac")
	p.network.LeadTo(p.address())
	person := p.kube.Kubeconfig(testbed.Limited)
	p.eventually(p.kube.Kubeconfig(testbed.Admin), 0, "others", "violations")
	p.eventually(person, 0, "before-the-cut", "violations", "--service=pool/audit")
	output, _ := p.kubectl(person, "shardkeeper", "violations", "--service=pool/audit", "-o=jsonl")
	require.NotContains(p.t, output, `"name":"others"`)
	p.eventually(person, 2, "--grant preview=WHO for\n", "preview", "--service=pool/audit", "--delete=Marked/marked")
	terminate(p.pool)
}

func (p *poolInCluster) checkCommands() {
	p.eventually(p.developer, 0, "Audit:", "status")
	p.eventually(p.developer, 0, "could enforce restricted", "pod-security", "--service=auto")
	proposal, err := p.sandbox.Write("proposal.yaml", []byte("---\n"+constraint("Marked", "second", onConfigMaps)))
	require.NoError(p.t, err)
	p.eventually(p.developer, 1, "would add 1 violation", "preview", "-f", proposal)
	p.eventually(p.developer, 0, "and remove 1,", "preview", "--delete=ConstraintTemplate/marked")
	p.eventually(p.developer, 1, "it runs, and its audit is complete", "doctor", "--service=pool/audit", "--listen=127.0.0.1:0")

	p.eventually(p.developer, 0, "  kubectl shardkeeper violations --namespace shop", "violations", "--help")
	p.eventually(p.developer, 2, `kubectl shardkeeper: unknown command "statuss" for "kubectl shardkeeper"`, "statuss")
	for words, want := range map[string]string{"stat": "status\t", "status --output j": "jsonl\n", "status --context t": "test\n"} {
		output, _ := p.kubectl(p.developer, strings.Fields("__complete shardkeeper "+words)...)
		require.Contains(p.t, output, want, words)
	}
	// Without kubectl, naming a kubeconfig chooses the cluster's pool.
	require.Contains(p.t, runCommand(p.t, raceBuild, "violations", "--kubeconfig", p.developer).stdout, "it is marked")
}

func (p *poolInCluster) checkLogins() {
	const version = "client.authentication.k8s.io/v1"
	// The login takes longer than a request may.
	script := fmt.Sprintf(`sleep 3; echo '{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}'`, version, p.token)
	p.eventually(p.as(clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: version, Command: "sh", Args: []string{"-c", script}, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}}), 0, "Audit:", "status", "--request-timeout=2s")
	p.eventually(p.as(clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
		"idp-issuer-url": "https://localhost", "client-id": "kubectl", "id-token": p.token,
	}}}), 0, "Audit:", "status")
	p.eventually(p.as(clientcmdapi.AuthInfo{Token: "expired"}), 2, "log in again", "status", "--service=pool/audit")
	admin := p.kube.Kubeconfig(testbed.Admin)
	p.eventually(admin, 2, "your Kubernetes identity needs a --grant", "status")
	tokenFile, err := p.sandbox.Write("token", []byte(p.token))
	require.NoError(p.t, err)
	p.eventually(admin, 0, "Audit:", "status", "--token-file", tokenFile)

	certificate := p.as(clientcmdapi.AuthInfo{ClientCertificate: p.certFile, ClientKey: p.keyFile})
	p.eventually(certificate, 2, "has no token of its own, as with a client certificate", "status", "--service=pool/audit")
	p.apply(roleFor("localhost", "pool/administrator", allow(`"*"`, "", `"*"`)))
	p.eventually(certificate, 0, "Audit:", "status", "--service=pool/audit")
	// The impersonator's own token would have no grant.
	p.eventually(p.as(clientcmdapi.AuthInfo{Token: p.kube.Token, Impersonate: "localhost"}), 0, "Audit:", "status", "--service=pool/audit")

	direct := []string{"status", "--server=https://" + p.address(), "--ca-file", p.certFile}
	p.eventually(p.developer, 2, "a valid bearer token is required", direct...)
	p.eventually(p.developer, 0, "Audit:", append(direct, "--use-kube-token")...)
	p.eventually(certificate, 2, "--use-kube-token: the kubeconfig's user has no token", append(direct, "--use-kube-token")...)
}

func (p *poolInCluster) checkFindingThePool() {
	limited, admin := p.kube.Kubeconfig(testbed.Limited), p.kube.Kubeconfig(testbed.Admin)
	p.eventually(limited, 2, "ask to be among the chart's access.subjects", "status")
	p.eventually(limited, 2, `resources: ["services/proxy"], resourceNames: ["https:audit:api"]`, "status", "--service=pool/audit")
	p.eventually(admin, 2, "check --service and --context", "status", "--service=pool/absent")
	p.eventually(admin, 2, "the Service has the port web", "status", "--service=pool/audit:web")
	p.eventually(admin, 2, "leave out http://", "status", "--service=http://pool/audit")

	p.apply(publishedPool("other", "other/audit"))
	p.eventually(p.developer, 2, "choose one with --service: other/audit, pool/audit", "status")
	// What a tenant can create is not looked at.
	p.delete(publishedPool("other", "other/audit"), publishedPool("audit", "pool/audit"))
	p.apply(namespace("shardkeeper", good), strings.Replace(publishedPool("audit", "pool/audit"), "kube-public", "shardkeeper", 1),
		objectYAML("v1", "Service", "shardkeeper/shardkeeper", "app.kubernetes.io/name: shardkeeper",
			"spec: {ports: [{name: api, port: 8080}]}"))
	p.eventually(admin, 2, "no pool is published in this cluster", "status")
	p.apply(publishedPool("audit", "pool/audit"))
}

// checkWatch expects each event as it happens, and a watch that survives the loss of its connection to the API server.
func (p *poolInCluster) checkWatch() {
	relay := p.relay()
	relayed, err := clientcmd.BuildConfigFromFlags("", relay.Kubeconfig)
	require.NoError(p.t, err)
	kubeconfig := p.editKubeconfig(func(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		cluster.Server, user.Token = relayed.Host, p.token
	})
	watch := p.launch("watch", "violations", "--watch", "--since=1h", "--kubeconfig", kubeconfig)
	for _, name := range []string{"before-the-cut", "after-the-cut"} {
		p.apply(configMap("shop/"+name, bad))
		testbed.Eventually(p.t, func() error {
			if !strings.Contains(watch.Log(), name) {
				return fmt.Errorf("the watch has not printed %s:\n%s", name, watch.Log())
			}
			return nil
		})
		relay.Cut()
	}
	watch.Kill()
}

func (p *poolInCluster) checkRedirects() {
	var followed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Store(true) }))
	defer elsewhere.Close()
	redirect := http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect)
	secure, plain := httptest.NewTLSServer(redirect), httptest.NewServer(redirect)
	defer secure.Close()
	defer plain.Close()
	p.network.LeadTo(plain.Listener.Addr().String())
	p.eventually(p.developer, 2, "the pool serves no TLS", "status")
	p.network.LeadTo(secure.Listener.Addr().String())
	p.eventually(p.developer, 2, "answered 307", "status")
	p.eventually(p.developer, 2, "answered 307", "status", "--server", plain.URL, "--use-kube-token")
	require.False(p.t, followed.Load(), "a redirect has taken the token to another server")
}
