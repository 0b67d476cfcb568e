package kube

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// NamespaceCache holds the metadata of all Namespaces. It lists nothing before the first Get, and is safe for concurrent use.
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
	if !c.requested.WaitForever(ctx) {
		return
	}
	changed := loop.NewNotifier()
	informer := c.client.NewInformer(ctx, Target{Resource: object.Namespaces(), MetadataOnly: true}, changed)
	defer informer.Close()
	for changed.WaitForever(ctx) {
		if snapshot := informer.Snapshot(); !snapshot.Pending() && c.latest.Swap(&snapshot) == nil {
			close(c.ready)
		}
	}
}

// Get returns the Namespaces, which must not be changed. With an error, it returns the last known ones, or nil.
func (c *NamespaceCache) Get(ctx context.Context) (map[object.Key]object.Raw, error) {
	c.requested.Notify()
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	select {
	case <-c.ready:
		snapshot := c.latest.Load()
		return snapshot.Objects, snapshot.Err
	case <-ctx.Done():
		return nil, errors.New("the API server has not listed them yet")
	}
}
