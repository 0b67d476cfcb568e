package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

// The users of a Kube. Requests returns what Auditor and Limited have asked for.
const (
	// Admin is the test itself.
	Admin = "admin"
	// Auditor may do anything.
	Auditor = "auditor"
	// Limited may do only what a test grants it.
	Limited = "limited"
)

const requestLogPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
"rules": [{"level": "Metadata", "users": ["` + Auditor + `", "` + Limited + `"]}]}`

// Kube is a kube-apiserver on its own etcd, with no controllers and no nodes.
type Kube struct {
	Server *Process
	Port   string
	// Token is Admin's bearer token.
	Token string

	sandbox   *Sandbox
	etcd      *Process
	dir       string
	args      []string
	discovery *discovery.DiscoveryClient
	dynamic   *dynamic.DynamicClient
	mapper    *restmapper.DeferredDiscoveryRESTMapper

	etcdPort, etcdPeerPort string
	// logOffset and logSince hide the requests of earlier tests, once a KubePool has reset the server.
	logOffset int64
	logSince  time.Time
	// usedAdmission is set once a test has worked on an admission policy or a webhook configuration.
	usedAdmission atomic.Bool
}

// StartKube returns once the API server is ready. The arguments are added to its own.
func (s *Sandbox) StartKube(ctx context.Context, args ...string) (*Kube, error) {
	return s.startKube(ctx, "", args)
}

func (s *Sandbox) startKube(ctx context.Context, snapshot string, args []string) (*Kube, error) {
	ports, err := s.Ports(3)
	if err != nil {
		return nil, err
	}
	k := &Kube{sandbox: s, Port: ports[0], Token: rand.Text(), dir: "kube-" + ports[0]}
	if snapshot != "" {
		if err := os.CopyFS(k.path("etcd"), os.DirFS(snapshot)); err != nil {
			return nil, err
		}
	}
	k.etcdPort, k.etcdPeerPort = ports[1], ports[2]
	if err := k.startEtcd(ctx); err != nil {
		return nil, err
	}
	if err := k.writeFiles(); err != nil {
		return nil, err
	}
	k.args = []string{
		"--etcd-servers", "http://" + Loopback(k.etcdPort),
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", k.Port,
		"--tls-cert-file", k.path("server.crt"), "--tls-private-key-file", k.path("server.key"),
		"--token-auth-file", k.path("tokens.csv"), "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://localhost", "--service-account-key-file", k.path("accounts.key"),
		"--service-account-signing-key-file", k.path("accounts.key"), "--service-cluster-ip-range", "10.96.0.0/12",
		"--endpoint-reconciler-type", "none", "--allow-privileged", "--disable-admission-plugins", "ServiceAccount",
		"--audit-policy-file", k.path("requests.json"), "--audit-log-path", k.path("requests.log"),
	}
	k.args = append(k.args, args...)
	if err := k.connect(); err != nil {
		return nil, err
	}
	return k, k.Restart(ctx)
}

func (k *Kube) startEtcd(ctx context.Context) (err error) {
	client := "http://" + Loopback(k.etcdPort)
	peer := "http://" + Loopback(k.etcdPeerPort)
	k.etcd, err = k.sandbox.startServer(ctx, "etcd", k.sandbox.ServerEnv, portAccepts(k.etcdPort),
		"--data-dir", k.path("etcd"), "--unsafe-no-fsync", "--log-level", "warn",
		"--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	return err
}

func (k *Kube) path(name string) string { return filepath.Join(k.sandbox.Dir, k.dir, name) }

func (k *Kube) writeFiles() error {
	if _, _, err := k.sandbox.Certificate(filepath.Join(k.dir, "server")); err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	errs := []error{err}
	var tokens []byte
	for user, group := range map[string]string{Admin: "system:masters", Auditor: "system:masters", Limited: "nobody"} {
		token := k.Token
		if user != Admin {
			token = rand.Text()
		}
		tokens = fmt.Appendf(tokens, "%s,%s,%s,%s\n", token, user, user, group)
		cluster := &clientcmdapi.Cluster{Server: "https://" + Loopback(k.Port), CertificateAuthority: k.path("server.crt")}
		errs = append(errs, WriteKubeconfig(k.Kubeconfig(user), cluster, token))
	}
	return errors.Join(append(errs,
		os.WriteFile(k.path("accounts.key"), accountKey, 0o600),
		os.WriteFile(k.path("tokens.csv"), tokens, 0o600),
		os.WriteFile(k.path("requests.json"), []byte(requestLogPolicy), 0o600))...)
}

// WriteKubeconfig writes a kubeconfig with one cluster and one bearer token, which may be empty.
func WriteKubeconfig(path string, cluster *clientcmdapi.Cluster, token string) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path)
}

// RESTConfig returns a user's client configuration, with no rate limit and with warnings discarded.
func (k *Kube) RESTConfig(user string) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", k.Kubeconfig(user))
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

func (k *Kube) connect() error {
	config, err := k.RESTConfig(Admin)
	if err != nil {
		return err
	}
	if k.discovery, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return err
	}
	k.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(k.discovery))
	k.dynamic, err = dynamic.NewForConfig(config)
	return err
}

// Restart kills the API server if it runs, and starts it on the same data and port.
func (k *Kube) Restart(ctx context.Context) (err error) {
	if k.Server != nil {
		k.Server.Kill()
	}
	get := func(path string) error {
		return k.discovery.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error()
	}
	ready := func() error {
		if err := get("/readyz"); err != nil {
			return err
		}
		// The server creates these in the background, and may be ready before it has.
		return errors.Join(get("/api/v1/namespaces/kube-node-lease"), get("/api/v1/namespaces/default/services/kubernetes"))
	}
	k.Server, err = k.sandbox.startServer(ctx, "kube-apiserver", k.sandbox.ServerEnv, ready, k.args...)
	return err
}

// Kubeconfig is the path of a user's kubeconfig.
func (k *Kube) Kubeconfig(user string) string { return k.path(user + ".kubeconfig") }
