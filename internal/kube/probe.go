package kube

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Times between probes.
const (
	probeInterval = 5 * time.Second
	probeRetry    = time.Second
)

// Probe keeps an eye on the API server. A quiet watch cannot tell a quiet cluster
// from a lost connection; a Probe can.
type Probe struct {
	client *Client
	// first is closed after the first answer or failure.
	first chan struct{}

	mu       sync.Mutex
	identity string
	known    bool
	err      error
}

// NewProbe returns a Probe that has not asked yet.
func NewProbe(client *Client) *Probe {
	return &Probe{client: client, first: make(chan struct{}), err: errors.New("the API server has not answered yet")}
}

// Run probes until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	err := p.probe(ctx)
	close(p.first)
	for {
		wait := probeInterval
		if err != nil {
			wait = probeRetry
		}
		if !loop.Sleep(ctx, wait) {
			return
		}
		err = p.probe(ctx)
	}
}

// probe reads the identity again after a failure, since another cluster may answer then,
// and for as long as it is not allowed to.
func (p *Probe) probe(ctx context.Context) (err error) {
	identity := p.identity
	if p.err == nil && identity != "" {
		err = p.client.Ping(ctx)
	} else {
		identity, err = p.client.Identity(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err = err; err == nil {
		p.identity, p.known = cmp.Or(identity, p.identity), true
	}
	return err
}

// Err returns the outcome of the latest probe.
func (p *Probe) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Identity returns the cluster's last known identity. It waits for the first probe,
// and fails if none has succeeded.
func (p *Probe) Identity(ctx context.Context) (string, error) {
	select {
	case <-p.first:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.known {
		return "", p.err
	}
	return p.identity, nil
}
