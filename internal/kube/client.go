package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"golang.org/x/sync/singleflight"
	"k8s.io/client-go/discovery"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// shortTimeout bounds a request whose response is small.
	shortTimeout = 5 * time.Second
	// longTimeout bounds a request that may wait for admission webhooks or aggregated APIs.
	longTimeout = 30 * time.Second
)

// Config says how to reach an API server.
type Config struct {
	// Kubeconfig is a path. If it is empty, KUBECONFIG, ~/.kube/config and the Pod's service account are tried.
	Kubeconfig, Context string
	// OnlyInCluster skips KUBECONFIG and ~/.kube/config.
	OnlyInCluster bool
	// NoIdentity makes Identity return nothing, instead of reading the kube-system Namespace.
	NoIdentity bool
	// QPS and Burst limit lists and watches. Reviews have a separate limit of the same size.
	QPS       float32
	Burst     int
	UserAgent string
}

// Client is safe for concurrent use.
type Client struct {
	config     *rest.Config
	http       *http.Client
	noIdentity bool
	endpoint   string
	login      *login

	// control has no rate limit, so that a busy Client can still tell whether the server is up.
	control *discovery.DiscoveryClient
	// objects makes lists and watches.
	objects rest.Interface
	// reviews and openID share a rate limit of their own, so that a flood of unknown tokens cannot delay a list.
	reviews client.Client
	openID  rest.Interface

	// pageBuffers holds a *bytes.Buffer for each page of a list that is being read.
	pageBuffers sync.Pool
	// versions merges concurrent calls of currentVersion.
	versions singleflight.Group

	mu sync.Mutex
	// watchVerifiedAt holds when probeWatch last succeeded for each resource.
	watchVerifiedAt map[object.Resource]time.Time
	serving         servingCheck
}

// Connect loads the kubeconfig. It sends no request.
func Connect(config Config) (*Client, error) {
	rules := loadingRules(config.Kubeconfig)
	if config.OnlyInCluster {
		rules.Precedence = nil
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: config.Context}
	loaded, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err) && config.OnlyInCluster:
		return nil, errors.New("no cluster is configured: give --kubeconfig, or run in a Pod that has a service account")
	case clientcmd.IsEmptyConfig(err):
		return nil, errors.New("no cluster is configured: give --kubeconfig, set KUBECONFIG, or run in a Pod")
	case err != nil:
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	c, err := newClient(loaded, config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	return c, nil
}

func newClient(base *rest.Config, config Config) (*Client, error) {
	base.UserAgent = config.UserAgent
	base.WarningHandler = rest.NoWarnings{}
	base.QPS = -1
	withFiles := rest.CopyConfig(base)
	if err := rest.LoadTLSFiles(withFiles); err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(base)
	if err != nil {
		return nil, err
	}
	if !base.DisableCompression {
		// The server compresses large lists, and this decompresses them twice as fast as net/http does.
		transport = gzhttp.Transport(transport, gzhttp.TransportEnableZstd(false))
	}
	login, err := newLogin(base)
	if err != nil {
		return nil, err
	}
	c := &Client{
		login:           login,
		config:          base,
		http:            &http.Client{Transport: login.wrap(&idleTimeoutTransport{next: transport})},
		noIdentity:      config.NoIdentity,
		endpoint:        string(object.Sum(append([]byte(base.Host), withFiles.CAData...))),
		watchVerifiedAt: map[object.Resource]time.Time{},
	}
	limited := rest.CopyConfig(base)
	limited.QPS, limited.Burst = config.QPS, config.Burst
	// A discovery client is the shortest way to a REST client that is tied to no API group. Each gets its own rate limiter.
	control, controlErr := discovery.NewDiscoveryClientForConfigAndClient(base, c.http)
	objects, objectsErr := discovery.NewDiscoveryClientForConfigAndClient(limited, c.http)
	openID, openIDErr := discovery.NewDiscoveryClientForConfigAndClient(limited, c.http)
	if err := cmp.Or(controlErr, objectsErr, openIDErr); err != nil {
		return nil, err
	}
	c.control, c.objects, c.openID = control, objects.RESTClient(), openID.RESTClient()
	limited.RateLimiter = c.openID.GetRateLimiter()
	c.reviews, err = newReviewClient(limited, c.http.Transport)
	return c, err
}

// Leases returns a client with its own connection and no rate limit, so that other traffic cannot delay a renewal.
func (c *Client) Leases(timeout time.Duration) (coordinationv1.LeasesGetter, error) {
	config := rest.CopyConfig(c.config)
	config.Timeout = timeout
	// client-go shares a transport between equal configurations, unless they have a proxy function.
	if config.Proxy == nil {
		config.Proxy = http.ProxyFromEnvironment
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return coordinationv1.NewForConfigAndClient(config, &http.Client{Transport: c.login.wrap(transport), Timeout: timeout})
}

// Endpoint is a digest of the server's address and CA. It tells clusters apart where Identity cannot be read.
func (c *Client) Endpoint() string { return c.endpoint }
