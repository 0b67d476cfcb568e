package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	probeInterval      = 5 * time.Second
	probeRetryInterval = time.Second
)

var errNotReady = errors.New("the API server is not ready (see its /readyz)")

// getOnce makes exactly one attempt. controller-runtime's client always retries a GET after a lost connection, which
// would hide that the server was down, and that another cluster may answer now.
func (c *Client) getOnce(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	return c.control.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Raw()
}

func unreachable(cause error) error { return fmt.Errorf("the API server does not answer: %w", cause) }

// Ping returns an error unless the server answers.
func (c *Client) Ping(ctx context.Context) error {
	if _, err := c.getOnce(ctx, "/version"); err != nil && !apierrors.IsForbidden(err) {
		return unreachable(err)
	}
	return nil
}

// ready checks /readyz. A server that forbids or lacks that path counts as ready.
func (c *Client) ready(ctx context.Context) error {
	switch _, err := c.getOnce(ctx, "/readyz"); {
	case err == nil, apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return nil
	case apierrors.IsInternalError(err):
		return errNotReady
	default:
		return unreachable(err)
	}
}

// Identity returns the UID of the kube-system Namespace, which tells clusters apart. It is empty if that is forbidden or missing.
func (c *Client) Identity(ctx context.Context) (string, error) {
	if c.noIdentity {
		return "", c.Ping(ctx)
	}
	body, err := c.getOnce(ctx, "/api/v1/namespaces/kube-system")
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", unreachable(err)
	}
	var namespace metav1.PartialObjectMetadata
	err = json.Unmarshal(body, &namespace)
	return string(namespace.UID), err
}

// Probe checks every few seconds that the API server answers. A quiet watch takes a minute to notice a lost connection.
type Probe struct {
	client *Client
	// firstDone is closed after the first probe, whatever its result.
	firstDone chan struct{}

	mu        sync.Mutex
	identity  string
	succeeded bool
	err       error
}

// NewProbe returns a Probe that reports an error until Run has reached the server.
func NewProbe(client *Client) *Probe {
	return &Probe{client: client, firstDone: make(chan struct{}), err: errors.New("the API server has not answered yet")}
}

// Run probes until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	wait := p.probe(ctx)
	close(p.firstDone)
	for loop.Sleep(ctx, wait) {
		wait = p.probe(ctx)
	}
}

// probe returns the time until the next one. It reads the identity again after a failure, because another cluster may
// answer then, and while the identity is unknown, because the permission to read it may have been granted.
func (p *Probe) probe(ctx context.Context) time.Duration {
	var identity string
	var err error
	if p.err == nil && p.identity != "" {
		err = p.client.Ping(ctx)
	} else {
		identity, err = p.client.Identity(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
	if err != nil {
		return probeRetryInterval
	}
	p.identity = cmp.Or(identity, p.identity)
	p.succeeded = true
	return probeInterval
}

// Err returns the result of the latest probe.
func (p *Probe) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Identity returns the cluster's last known identity. It waits for the first probe, and fails if none has succeeded.
func (p *Probe) Identity(ctx context.Context) (string, error) {
	select {
	case <-p.firstDone:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.succeeded {
		return "", p.err
	}
	return p.identity, nil
}
