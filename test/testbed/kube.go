package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Users of a Kube. The requests of all but Admin are logged.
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
	// Token is Admin's.
	Token string

	sandbox   *Sandbox
	etcd      *Process
	dir       string
	args      []string
	discovery *discovery.DiscoveryClient
	dynamic   *dynamic.DynamicClient
	mapper    *restmapper.DeferredDiscoveryRESTMapper

	etcdPort, etcdPeerPort string
}

// Certificate writes a self-signed certificate for loopback, and its key.
func (s *Sandbox) Certificate(name string) (certFile, keyFile string, err error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return "", "", err
	}
	certFile, certErr := s.Write(name+".crt", certificate)
	keyFile, keyErr := s.Write(name+".key", key)
	return certFile, keyFile, errors.Join(certErr, keyErr)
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
		"--etcd-servers", "http://" + Loopback(k.etcdPort), "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", k.Port,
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
	client, peer := "http://"+Loopback(k.etcdPort), "http://"+Loopback(k.etcdPeerPort)
	k.etcd, err = k.sandbox.startServer(ctx, "etcd", portAccepts(k.etcdPort), "--data-dir", k.path("etcd"), "--unsafe-no-fsync", "--log-level", "warn",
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
		errs = append(errs, clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: "https://" + Loopback(k.Port), CertificateAuthority: k.path("server.crt")}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
			Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: user}},
			CurrentContext: "test",
		}, k.Kubeconfig(user)))
	}
	for name, content := range map[string][]byte{"accounts.key": accountKey, "tokens.csv": tokens, "requests.json": []byte(requestLogPolicy)} {
		errs = append(errs, os.WriteFile(k.path(name), content, 0o600))
	}
	return errors.Join(errs...)
}

func (k *Kube) connect() error {
	config, err := clientcmd.BuildConfigFromFlags("", k.Kubeconfig(Admin))
	if err != nil {
		return err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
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
	k.Server, err = k.sandbox.startServer(ctx, "kube-apiserver", func() error {
		return errors.Join(get("/readyz"), get("/api/v1/namespaces/default/services/kubernetes"))
	}, k.args...)
	return err
}

// Kubeconfig is the path of a user's kubeconfig.
func (k *Kube) Kubeconfig(user string) string { return k.path(user + ".kubeconfig") }
