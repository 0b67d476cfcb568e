package kube

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// NamespaceCache follows the metadata of Namespaces, from the first time that someone asks. It is safe for concurrent use.
type NamespaceCache struct {
	client    *Client
	requested loop.Notifier
	// ready is closed once latest is set.
	ready  chan struct{}
	latest atomic.Pointer[Snapshot]
}

// NewNamespaceCache returns a cache that needs Run.
func NewNamespaceCache(client *Client) *NamespaceCache {
	return &NamespaceCache{client: client, requested: loop.NewNotifier(), ready: make(chan struct{})}
}

// Run keeps the cache current until ctx ends.
func (c *NamespaceCache) Run(ctx context.Context) {
	select {
	case <-c.requested:
	case <-ctx.Done():
		return
	}
	changed := loop.NewNotifier()
	mirror := c.client.NewInformer(ctx, Target{Resource: object.Namespaces(), MetadataOnly: true}, changed)
	defer mirror.Close()
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		if seen := mirror.Snapshot(); (seen.Synced || seen.Err != nil) && c.latest.Swap(&seen) == nil {
			close(c.ready)
		}
	}
}

// Get returns the Namespaces, which must not be changed. With an error, it returns the last that it knew, or nil.
func (c *NamespaceCache) Get(ctx context.Context) (map[object.Key]object.Raw, error) {
	c.requested.Notify()
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	select {
	case <-c.ready:
		seen := c.latest.Load()
		return seen.Objects, seen.Err
	case <-ctx.Done():
		return nil, errors.New("the API server has not listed them yet")
	}
}
