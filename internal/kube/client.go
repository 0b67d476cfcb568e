// Package kube talks to a Kubernetes API server: what it serves, lists and
// watches of its objects, and the few writes that the pool makes.
//
// A list is one consistent snapshot, read in pages of bounded size, and a failure
// says what to do about it. Objects stay encoded: what they mean, and what a
// missing one implies, is left to callers.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/discovery"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// shortTimeout bounds a request whose answer is small.
const shortTimeout = 5 * time.Second

// Config says how to reach an API server.
type Config struct {
	// Kubeconfig is a file. Without one, KUBECONFIG, ~/.kube/config and the Pod's
	// service account are tried.
	Kubeconfig, Context string
	// OnlyInCluster leaves out KUBECONFIG and ~/.kube/config.
	OnlyInCluster bool
	// NoIdentity spares the request that tells clusters apart.
	NoIdentity bool
	// QPS and Burst bound lists and watches.
	QPS       float32
	Burst     int
	UserAgent string
	// IdleTimeout is how long a request may bring nothing. Zero means the default.
	IdleTimeout time.Duration
}

// Client is safe for concurrent use.
type Client struct {
	config     *rest.Config
	http       *http.Client
	noIdentity bool
	endpoint   string
	// objects and reviews are throttled, each alone, so that strangers' tokens cannot hold
	// up a list. control is not, so that a busy client can still tell whether the server is there.
	objects, reviews rest.Interface
	control          *discovery.DiscoveryClient
	transport        *idleTimeoutTransport
	versions         singleflight.Group
	// watchVerifiedAt holds, by resource, when a watch was last shown to work.
	watchVerifiedAt sync.Map
}

// Connect loads the configuration. It sends no request.
func Connect(config Config) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = config.Kubeconfig
	if rules.MigrationRules = nil; config.OnlyInCluster {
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
	loaded.UserAgent, loaded.WarningHandler, loaded.QPS = config.UserAgent, rest.NoWarnings{}, -1
	c := &Client{config: loaded, noIdentity: config.NoIdentity}
	withFiles := rest.CopyConfig(loaded)
	if err := rest.LoadTLSFiles(withFiles); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	c.endpoint = string(object.Sum(append([]byte(loaded.Host), withFiles.CAData...)))
	if c.http, err = rest.HTTPClientFor(loaded); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	c.transport = &idleTimeoutTransport{next: cmp.Or(c.http.Transport, http.DefaultTransport), timeout: cmp.Or(config.IdleTimeout, defaultIdleTimeout)}
	c.http = &http.Client{Transport: c.transport}
	if c.control, err = discovery.NewDiscoveryClientForConfigAndClient(loaded, c.http); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	throttled := rest.CopyConfig(loaded)
	throttled.QPS, throttled.Burst = config.QPS, config.Burst
	for _, client := range []*rest.Interface{&c.objects, &c.reviews} {
		made, err := discovery.NewDiscoveryClientForConfigAndClient(throttled, c.http)
		if err != nil {
			return nil, fmt.Errorf("kubeconfig: %w", err)
		}
		*client = made.RESTClient()
	}
	return c, nil
}

// Leases returns a client with a connection and a request budget of its own, so
// that other traffic cannot starve a renewal.
func (c *Client) Leases(timeout time.Duration) (coordinationv1.LeasesGetter, error) {
	config := rest.CopyConfig(c.config)
	config.Timeout = timeout
	// client-go shares a transport between equal configurations, unless they have a proxy function.
	if config.Proxy == nil {
		config.Proxy = http.ProxyFromEnvironment
	}
	return coordinationv1.NewForConfig(config)
}

// Ping reports whether the server answers.
func (c *Client) Ping(ctx context.Context) error {
	if _, err := c.get(ctx, "/version"); err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("the API server does not answer: %w", err)
	}
	return nil
}

// ready takes a server that will not say for ready.
func (c *Client) ready(ctx context.Context) error {
	switch _, err := c.get(ctx, "/readyz"); {
	case err == nil, apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return nil
	case apierrors.IsInternalError(err):
		return errors.New("the API server is not ready (see its /readyz)")
	default:
		return fmt.Errorf("the API server does not answer: %w", err)
	}
}

// Identity tells clusters apart, by the UID of kube-system. It is empty when that
// cannot be read.
func (c *Client) Identity(ctx context.Context) (string, error) {
	if c.noIdentity {
		return "", c.Ping(ctx)
	}
	body, err := c.get(ctx, "/api/v1/namespaces/kube-system")
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("the API server does not answer: %w", err)
	}
	var namespace metav1.PartialObjectMetadata
	err = json.Unmarshal(body, &namespace)
	return string(namespace.UID), err
}

// Endpoint tells clusters apart where Identity cannot, by the server's address and its CA.
func (c *Client) Endpoint() string { return c.endpoint }

func (c *Client) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	return c.control.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Raw()
}
